"""What weak overlap does to a target: nothing, a wider interval, or a refusal."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.debias.influence import Influence
from bayesdml.nuisance import Nuisances

# Shares of H_θ left uncorrected at which the interval widens, and at which the call refuses.
WIDEN_SHARE, REFUSE_SHARE = 0.02, 0.5
# Where overlap fails, θ's error is allowed a spread of this many of one row's standard errors.
_EXTRAPOLATION_ERROR = 0.5


@dataclass(frozen=True)
class Overlap:
    """The `share` of the worst term that rests on extrapolation, and the `variance` (R,) added."""

    share: float
    variance: Tensor


def assess_overlap(
    problem: Problem,
    splits: Sequence[Nuisances],
    found: Sequence[Influence],
    jacobians: Sequence[Tensor],
    target: str,
) -> Overlap:
    """From each split's influence, and its terms' derivatives (R, M) in the moments' means."""
    results = [_one_split(problem, *each) for each in zip(splits, found, jacobians, strict=True)]
    allowance, share = (torch.stack(each).mean(0) for each in zip(*results, strict=True))
    if share > REFUSE_SHARE:
        raise ValueError(
            f"Overlap fails for target '{target}': {share:.0%} of it rests on rows where "
            f"the covariates all but determine {', '.join(problem.data.terms)} or the outcome, so "
            "no interval would be honest. Ask for the target 'overlap', which weights rows by "
            "their information, or restrict the data to rows where the treatment varies."
        )
    return Overlap(float(share), allowance.square() * (share > WIDEN_SHARE))


def _one_split(
    problem: Problem, split: Nuisances, found: Influence, jacobian: Tensor
) -> tuple[Tensor, Tensor]:
    """Each term's allowance (R,), and the worst term's uncorrected share."""
    share = problem.weights / problem.n
    uncorrected = jacobian.abs() @ (share @ found.uncorrected)
    exposure = jacobian.abs() @ (share @ found.exposure)
    allowance = uncorrected
    if split.curvature is not None:
        # One row's noise in whitened units: 1 for a true likelihood, but any size for a loss.
        whitened = split.score[:, problem.wiring.varying] @ split.curvature.whitener.T
        noise = (whitened.square().sum() / split.curvature.eigenvalues.sum()).sqrt()
        allowance = _EXTRAPOLATION_ERROR * noise * uncorrected
    return allowance, (uncorrected / exposure).nan_to_num(0.0).max()
