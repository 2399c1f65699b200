"""Check a treatment's stated law against the treatments that were observed."""

import torch
from torch import Tensor

from bayesdml.core.problem import Problem

# A true law passes this many standard errors in all but one of 10,000 fits with 100 covariates.
_MISFIT_Z = 5.0
# In a large sample a trifle is significant. These are the least that matter: a gap in the mean, in
# T's standard deviations, and one in its variance, as a share.
_MEAN_GAP, _VARIANCE_GAP = 0.05, 0.2


def check_stated(problem: Problem, mean: Tensor, variance: Tensor, discrete: bool) -> None:
    """Refuse a law that the data contradict. `mean` and `variance` (n, D) are of centred T."""
    data, share = problem.data, problem.weights / problem.n
    advice = "Correct it, or leave treatment= out so that the law is learnt."
    for j, term in enumerate(data.terms):
        observed, stated, spread = problem.rows.t[:, j], mean[:, j], variance[:, j]
        residual, typical = observed - stated, float(share @ spread)
        least = _MEAN_GAP * typical**0.5
        if _contradicts(problem, residual, spread, torch.ones_like(stated), least):
            said, seen = (float(share @ each + problem.t_centre[j]) for each in (stated, observed))
            raise ValueError(
                f"treatment= gives '{term}' a mean of {said:.3g}, but in the data it is "
                f"{seen:.3g}. {advice}"
            )
        names = (f"'{data.covariates[column]}'" for column in problem.input_map.columns)
        for name, line in zip(("its stated mean", *names), (stated, *problem.inputs), strict=True):
            line = line - share @ line
            if line.std() > 1e-9 * line.abs().max() and line.abs().max() > 1e-9 * typical**0.5:
                probe = line / line.std()
                if _contradicts(problem, residual, spread, probe, least):
                    raise ValueError(
                        f"treatment= does not describe how '{term}' moves with {name}: what it "
                        f"leaves has a correlation of {_correlation(residual, probe):.2f} with it. "
                        f"{advice}"
                    )
        excess = residual.square() - spread
        noise, ones = 2 * spread.square(), torch.ones_like(stated)
        if not discrete and _contradicts(problem, excess, noise, ones, _VARIANCE_GAP * typical):
            raise ValueError(
                f"treatment= gives '{term}' a standard deviation of {typical**0.5:.3g} around its "
                f"mean, but in the data it is {float(share @ residual.square()) ** 0.5:.3g}. "
                f"{advice}"
            )


def _contradicts(
    problem: Problem, residual: Tensor, variance: Tensor, probe: Tensor, least: float
) -> bool:
    """Whether the mean of residual × probe is beyond both chance and `least`."""
    weights = problem.weights * probe / problem.n
    parts = weights * residual
    sums = parts if problem.cluster is None else torch.bincount(problem.cluster, parts)
    # The stated variance alone would be too small for clusters, and for skewed residuals.
    noise = max(float(weights.square() @ variance), float((sums - sums.mean()).square().sum()))
    return abs(float(parts.sum())) > max(_MISFIT_Z * noise**0.5, least)


def _correlation(first: Tensor, second: Tensor) -> float:
    return float(torch.corrcoef(torch.stack([first, second]))[0, 1])
