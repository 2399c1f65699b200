"""Train θ's network on some of a problem's rows: for the posterior, or for one fold."""

import numpy as np
import torch
from torch import Tensor

from bayesdml.core.assignment import learning_objective
from bayesdml.core.problem import Problem
from bayesdml.network import (
    Activations,
    Architecture,
    Group,
    Network,
    WeightedLoss,
    deep_groups,
    train,
)

# A collapse needs many ties, and makes their density over e⁴ times that of the starting fit.
_TIED_SHARE, _COLLAPSE_GAIN = 0.1, 4.0
# Where most rows are tied the likelihood has no maximum, so it is enough that one has begun.
_BEGUN_GAIN = 0.5


def training_cap(n: int) -> int:
    """Rows on which a network is grown. Past it, what it misses is far below the standard error."""
    return max(25_000, n // 16)


def fit_network(
    problem: Problem, rows: Tensor, architecture: Architecture | None
) -> tuple[Network, list[Group]]:
    """Train θ's network on the given rows alone."""
    objective, inputs = learning_objective(problem).take(rows), problem.inputs[:, rows]
    given = None
    if architecture is not None:
        given = deep_groups(architecture, objective, inputs, problem.wiring)
    network, groups = train(objective, Activations(inputs), problem.wiring, given)
    _refuse_collapse(problem, objective, network, inputs)
    return network, groups


def _refuse_collapse(
    problem: Problem, objective: WeightedLoss, network: Network, inputs: Tensor
) -> None:
    """A heavy-tailed density can shrink onto a common value, and call all the others outliers."""
    likelihood, rows = problem.likelihood, objective.rows
    if likelihood.family.discrete or likelihood.family.mean_only or not likelihood.globals:
        return
    common = rows.outcome.mode().values
    tied = rows.outcome == common
    share = float(tied.double().mean())
    if not _TIED_SHARE < share < 1:
        return
    start = objective.start().expand(len(tied), -1)
    gain = likelihood.loss(start, rows) - likelihood.loss(network(inputs), rows)
    least = _BEGUN_GAIN if share > 0.5 else _COLLAPSE_GAIN
    if gain[tied].median() > least and gain[~tied].median() < -_BEGUN_GAIN:
        raise ValueError(
            f"'{problem.data.outcome}' is exactly {float(common):g} in "
            f"{share:.0%} of rows, so the scale of family "
            f"'{likelihood.family.name}' shrinks to nothing around that value. Use 'normal' or "
            "'poisson', which need only the mean to be right, or 'tobit' for a mass at zero."
        )


def training_rows(problem: Problem, among: np.ndarray, rng: np.random.Generator) -> Tensor:
    """The rows flagged in `among`, or a random `training_cap` of them."""
    rows, cap = np.flatnonzero(among), training_cap(problem.n)
    if len(rows) > cap and problem.wiring.varying:
        rows = np.sort(rng.choice(rows, cap, replace=False))
    return torch.tensor(rows, device=problem.device)
