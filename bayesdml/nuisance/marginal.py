"""Confounding that is too slight to be found every time, as the folds' disagreement shows it.

ψ's bias is the mean of aᵀ(Λ̂ − Λ)(θ̂ − θ). A unit near the threshold is grown in one fold and not in
the next, by θ's network and the treatment's together, so their gaps between folds have a mean
product that noise alone does not give. The jackknife turns it into the product of their errors
(Quenouille 1956; Efron and Stein 1981). It overstates the variance of a network that selects its
units, and that excess stands for the units that no fold found.
"""

import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.network.factorise import cholesky
from bayesdml.nuisance.shared import SharedError, intercepts_and_slopes


def with_marginal_confounding(
    shared: SharedError | None,
    problem: Problem,
    gap: Tensor,
    expected: tuple[Tensor, Tensor],
    folds: int,
) -> SharedError | None:
    """`shared`, with this bias in its shift of the score.

    Args:
        gap: φ from each row's own fold less that from the next, (n, P).
        expected: Λ's varying rows (n, V, P) at the first φ, under the two folds' laws of T.
    """
    intercepts, slopes = intercepts_and_slopes(problem)
    if not slopes or not intercepts:
        return shared
    varying = problem.wiring.varying
    own, other = (each[:, [varying.index(p) for p in intercepts]] for each in expected)
    # The gap in the index at the row's expected T, which is what a confounder moves.
    pull = own[..., varying] @ gap[:, varying, None]
    error = torch.cholesky_solve(pull, cholesky(own[..., intercepts])).nan_to_num(0.0, 0.0, 0.0)
    shift = (error.mT @ (other - own))[:, 0] * ((folds - 1) / 2)
    if shared is None:
        return SharedError(0.0, torch.zeros_like(shift), shift)
    return SharedError(shared.statistic, shared.error, shared.score_shift + shift)
