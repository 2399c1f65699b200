"""What weak overlap does to a target: nothing, a wider interval, or a refusal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.debias.influence import Influence
from bayesdml.nuisance import Nuisances

# Shares of H_θ left uncorrected at which the interval widens, and at which the call refuses.
WIDEN_SHARE, REFUSE_SHARE = 0.02, 0.5
# Where overlap fails, θ's error is allowed a spread of so many of one row's standard errors. It
# grows with the share, up to this one, since a larger region lies further from any comparison.
_LEAST_ERROR, _MOST_ERROR, _FAR_SHARE = 0.5, 1.0, 0.15
# Slopes that differ only where nothing tests them may be wholly wrong, so the interval reaches
# somewhat past the answer that the other rows' slopes would give.
_DRIFT_SHARE = 0.7
# Fewer rows than this cannot correct the others that they stand for.
_FEW_COUNTERPARTS = 3.0


@dataclass(frozen=True)
class Overlap:
    """For R terms, the `variance` added and the reason why each is `refused`, or None.

    `share` is how much of the worst answered term rests on extrapolation.
    """

    share: float
    variance: Tensor
    refused: tuple[str | None, ...]


def assess_overlap(
    problem: Problem,
    splits: Sequence[Nuisances],
    found: Sequence[Influence],
    jacobians: Sequence[Tensor],
    target: str,
) -> Overlap:
    """From each split's influence, and its terms' derivatives (R, M) in the moments' means."""
    results = [_one_split(problem, *each) for each in zip(splits, found, jacobians, strict=True)]
    reach, drift, shares, empty = (torch.stack(each).mean(0) for each in zip(*results, strict=True))
    far = ((shares - WIDEN_SHARE) / (_FAR_SHARE - WIDEN_SHARE)).clamp(0, 1)
    if target == "overlap":
        # Its rows without overlap have only the floor's weight, and are not what it asks about.
        far, empty = 0 * far, 0 * empty
    refused = tuple(
        _refusal(problem, target, share) if share > REFUSE_SHARE else None
        for share in torch.maximum(shares, empty).tolist()
    )
    if all(refused):
        raise ValueError(refused[0])
    allowance = reach * (_LEAST_ERROR + (_MOST_ERROR - _LEAST_ERROR) * far)
    worst = max(share for share, why in zip(shares.tolist(), refused, strict=True) if not why)
    variance = allowance.square() + (_DRIFT_SHARE * drift).square()
    return Overlap(worst, variance * (worst > WIDEN_SHARE), refused)


def _refusal(problem: Problem, target: str, share: float) -> str:
    data = problem.data
    two_valued = data.t.ndim == 2 and any(len(np.unique(column)) == 2 for column in data.t.T)
    treated = "'att', the effect on the treated, or for " if two_valued and target != "att" else ""
    return (
        f"Overlap fails for target '{target}': {share:.0%} of it rests on rows where the "
        f"covariates all but determine {', '.join(data.terms)} or the outcome, so no interval "
        f"would be honest. Ask for {treated}'overlap', which weights rows by their information, or "
        "restrict the data to rows where the treatment varies."
    )


def _one_split(
    problem: Problem, split: Nuisances, found: Influence, jacobian: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Four figures for each term, all (R,).

    How far one row's standard error in θ would move it, its drift, its uncorrected share, and its
    share on rows that have no counterparts.
    """
    share, size = problem.weights / problem.n, jacobian.abs()
    uncorrected, exposure = size @ (share @ found.uncorrected), size @ (share @ found.exposure)
    empty = (share * _without_counterparts(split) @ found.exposure @ size.T).amax(0)
    reach, drift = uncorrected * dispersion(problem, split) ** 0.5, jacobian @ found.drift
    return (
        reach,
        drift,
        (uncorrected / exposure).nan_to_num(0.0),
        (empty / exposure).nan_to_num(0.0),
    )


def _without_counterparts(split: Nuisances) -> Tensor:
    """For each of T's two values, the rows among which only a few are expected to take it: (2, n).

    The floor on Λ misses them where that value is rare everywhere, since it follows a typical row.
    """
    law = split.law
    if law is None or split.balancer or not law.discrete or len(law.chances) != 2:
        return torch.zeros_like(split.fold, dtype=torch.bool)[None]
    ordered = law.chances.sort().values
    expected = ordered.cumsum(1)
    few = (expected < (expected[:, -1:] / 10).clamp(max=_FEW_COUNTERPARTS)).sum(1, keepdim=True)
    return law.chances < ordered.gather(1, few)


def dispersion(problem: Problem, split: Nuisances) -> float:
    """The score's variance over the curvature: 1 for a true likelihood, but any size for a loss."""
    if split.curvature is None:
        return 1.0
    whitened = split.score[:, None, problem.wiring.varying] @ split.curvature.whitener.mT
    return float(whitened.square().sum() / split.curvature.eigenvalues.sum())
