"""Evaluate a function of each row's parameters over posterior draws, a few rows at a time."""

from collections.abc import Callable, Iterator
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.absorption.predicted import PredictedEffects
from bayesdml.core.problem import Problem
from bayesdml.data import Dataset, NewRows
from bayesdml.estimation import Estimator
from bayesdml.network import Network

# 800 MB of float64.
MAX_KEPT = 100_000_000

RowFunction = Callable[[Tensor, slice], Tensor]


def spaced_draws(estimator: Estimator, count: int | bool) -> Tensor:
    """`count` evenly spaced draws of the weights, (count, M); all of them for True."""
    draws = estimator.posterior.draws.flatten(0, 1)
    if count is True:
        return draws
    if not isinstance(count, Integral) or not 1 <= int(count) <= len(draws):
        raise ValueError(
            f"draws must be True, or a number from 1 to this fit's {len(draws):,}; got {count!r}."
        )
    return draws[np.linspace(0, len(draws) - 1, count).round().astype(int)]


def at_most(estimator: Estimator, count: int) -> Tensor:
    """Evenly spaced draws of the weights: `count`, or all if there are fewer."""
    return spaced_draws(estimator, min(count, estimator.posterior.draws.shape[:2].numel()))


def check_kept(rows: int, draws: int, columns: int, advice: str) -> None:
    if (size := rows * draws * columns) > MAX_KEPT:
        per_row = f" × {columns:,} columns" if columns > 1 else ""
        raise ValueError(
            f"{rows:,} rows × {draws:,} draws{per_row} is {size:,} values "
            f"({size * 8 / 1e9:.1f} GB), and the limit is {MAX_KEPT:,}. {advice}"
        )


def row_parameters(
    network: Network, inputs: Tensor, weights: Tensor
) -> Iterator[tuple[Tensor, slice]]:
    """φ (draws, rows, P) at weights (draws, M), for successive slices of the rows."""
    size = network.n_parameters
    # Features cost a call per unit, so they are built for more rows than fit beside the draws.
    for block in chunks(inputs.shape[1], len(network.weights)):
        features = network.design(inputs[:, block]).features
        owned = [(network.owner == p).nonzero()[:, 0] for p in range(size)]
        pairs = [(weights[:, own], features[own]) for own in owned]
        for part in chunks(features.shape[1], len(weights) * size):
            phi = torch.stack([left @ right[:, part] for left, right in pairs]).movedim(0, -1)
            yield phi, slice(block.start + part.start, block.start + part.stop)


def in_units(
    effects: PredictedEffects | None,
    data: Dataset | NewRows,
    weights: Tensor,
    function: RowFunction,
) -> RowFunction:
    """`function` at a φ that holds the effects of the rows' units, if there are any."""
    if effects is None or data.units is None:
        return function
    units = torch.tensor(data.units, device=weights.device)
    return lambda phi, part: function(effects.added(phi, weights, units[part]), part)


def as_fitted(
    estimator: Estimator, problem: Problem, weights: Tensor, function: RowFunction
) -> np.ndarray:
    """`over_rows` of some fitted rows, with the effects that the likelihood itself has."""
    effects = None if estimator.problem.absorbed is None else estimator.unit_effects
    function = in_units(effects, problem.data, weights, function)
    return over_rows(estimator.posterior.network, problem.inputs, weights, function)


@torch.no_grad()
def over_rows(
    network: Network, inputs: Tensor, weights: Tensor, function: RowFunction
) -> np.ndarray:
    """`function(φ, rows)`, which returns (k, rows, ...), joined over all the rows."""
    joined = None
    for phi, part in row_parameters(network, inputs, weights):
        values = function(phi, part).cpu().numpy()
        if joined is None:
            joined = np.empty((len(values), inputs.shape[1], *values.shape[2:]))
        joined[:, part] = values
    assert joined is not None
    return joined
