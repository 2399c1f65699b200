"""Train a network on some of a problem's rows: for the posterior, or for one fold."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from bayesdml import families
from bayesdml.absorption import AbsorbedLoss, within
from bayesdml.core.assignment import learning_objective
from bayesdml.core.problem import Problem
from bayesdml.families import Likelihood, Rows
from bayesdml.network import (
    Activations,
    Architecture,
    Group,
    Network,
    Shared,
    WeightedLoss,
    Wiring,
    deep_groups,
    input_unit,
    train,
)

# A collapse needs many ties, and makes their density over e⁴ times that of the starting fit.
_TIED_SHARE, _COLLAPSE_GAIN = 0.1, 4.0
# Where most rows are tied the likelihood has no maximum, so it is enough that one has begun.
_BEGUN_GAIN = 0.5
# A unit's effect costs one of its rows, so a sample that leaves it fewer than this is wasteful.
_SAMPLED_UNIT_ROWS = 10
# A prior variance, in one row's sampling variances, as wide as any unit's may be.
_FREE = 25.0


def training_cap(n: int) -> int:
    """Rows on which a network is grown. Past it, what it misses is far below the standard error."""
    return max(25_000, n // 16)


def fit_network(
    problem: Problem, rows: Tensor, architecture: Architecture | None
) -> tuple[Network, list[Group]]:
    """Train θ's network on the given rows alone."""
    rowwise, inputs = learning_objective(problem).take(rows), problem.inputs[:, rows]
    objective, given = absorbing(problem, rowwise, rows), _controls(problem, len(rows))
    if architecture is not None:
        plain = _with_offsets(objective, inputs, problem.wiring)
        for p, groups in deep_groups(architecture, plain, inputs, problem.wiring).items():
            given[p] = [*given.get(p, ()), *groups]
    network, groups = train(objective, Activations(inputs), problem.wiring, given)
    _refuse_collapse(problem, rowwise, network, inputs)
    return network, groups


def constant_fit(problem: Problem, rows: Tensor) -> Tensor:
    """φ (P,) on some rows, with every parameter held constant."""
    flat = replace(problem.wiring, allowed=((),) * len(problem.wiring.allowed))
    network, _ = train(objective_on(problem, rows), Activations(problem.inputs[:0, rows]), flat)
    return network.weights


@cache
def mean_criterion(family: str, slopes: int, device: torch.device) -> Likelihood:
    """A built-in family as the loss of an inner regression, which any rows may be put to.

    The trainer estimates the dispersion, so the family's own global is held at 1.
    """
    y = torch.tensor([0.0, 1.0] if family == "logit" else [1.0, 2.0], dtype=torch.float64)
    rows = Rows(y.to(device), y.new_ones(2, slopes, device=device))
    fixed = {"normal": {"scale": 1.0}, "gamma": {"shape": 1.0}}.get(family)
    terms = [f"t{j}" for j in range(slopes)]
    return families.bind(families.resolve(family), rows, outcome="y", terms=terms, fixed=fixed)


def grow_treatment(
    problem: Problem,
    rows: slice | Tensor,
    t: Tensor,
    activations: Activations,
    allowed: tuple[int, ...],
) -> Network:
    """A network for the mean of one treatment column, grown by least squares."""
    data = Rows(t, t.new_zeros(len(t), 0))
    likelihood = mean_criterion("normal", 0, t.device)
    objective = replace(problem.objective.take(rows), likelihood=likelihood, rows=data)
    wiring = replace(problem.wiring, allowed=(allowed,), fixed={})
    return train(absorbing(problem, objective, rows), activations, wiring)[0]


def absorbing(
    problem: Problem, rowwise: WeightedLoss, rows: slice | Tensor
) -> WeightedLoss | AbsorbedLoss:
    """An objective on some of the problem's rows, with their units' effects if it removes any."""
    absorbed = problem.absorbed
    return rowwise if absorbed is None else AbsorbedLoss(rowwise, absorbed.units.take(rows))


def objective_on(problem: Problem, rows: slice | Tensor) -> WeightedLoss | AbsorbedLoss:
    """The problem's own objective on some rows."""
    return absorbing(problem, problem.objective.take(rows), rows)


def net_of_units(problem: Problem, values: Tensor, rows: slice | Tensor) -> Tensor:
    """Some rows' values (rows,), less any absorbed units' least-squares effects."""
    if problem.absorbed is None:
        return values
    return within(problem.absorbed.units.take(rows), values[:, None], problem.weights[rows])[:, 0]


def _controls(problem: Problem, rows: int) -> dict[int, list[Group]]:
    """Lines in the units' controls, which stay unshrunk: one may be all but collinear with T."""
    lines = problem.input_map.reading(problem.data.controls)
    group = Group(
        input_unit(lines), Shared.CONTROLS, -math.inf, _FREE * rows, (), None, _FREE * rows
    )
    allowed = enumerate(problem.wiring.allowed)
    return {p: [group] for p, inputs in allowed if lines and lines[0] in inputs}


def _with_offsets(
    objective: WeightedLoss | AbsorbedLoss, inputs: Tensor, wiring: Wiring
) -> WeightedLoss:
    """Batches of rows cannot estimate effects, so they get those of a grown network as offsets."""
    if isinstance(objective, WeightedLoss):
        return objective
    bare = train(objective, Activations(inputs), wiring, thorough=False)[0](inputs)
    offset, rows = (objective.solve(bare).phi - bare)[:, 0], objective.rowwise.rows
    offset = offset if rows.offset is None else offset + rows.offset
    return replace(objective.rowwise, rows=replace(rows, offset=offset))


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
    rows = np.flatnonzero(among)
    if problem.wiring.varying:
        rows = some_rows(problem, rows, training_cap(problem.n), rng)
    return torch.tensor(rows, device=problem.device)


def some_rows(
    problem: Problem, rows: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    """About `most` of the rows at random, in order. Small absorbed units stay whole."""
    if len(rows) <= most:
        return rows
    if problem.absorbed is not None and problem.data.units is not None:
        unit = problem.data.units[rows, 0]
        if most < _SAMPLED_UNIT_ROWS * np.count_nonzero(np.bincount(unit)):
            turn = rng.permutation(unit.max() + 1)[unit]
            return np.sort(rows[np.argsort(turn, kind="stable")[:most]])
    return np.sort(rng.choice(rows, most, replace=False))
