"""Curves, kinks and steps of a source, times a parent, all scored at once from histograms."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import on_host
from bayesdml.network.groups import Group
from bayesdml.network.keys import Key, Shape, SourceName
from bayesdml.network.search.gains import TINY, bears_out, best, joint_gain, single_gain
from bayesdml.network.units import GRID, KINKS, Activations, Unit, curve_tables, grid_position

# Every second point of GRID: an eighth of a standard deviation, half the finest curve's scale.
_BINS = 73
# An arbitrary budget for one round.
_NEW_SHAPES = 5
# A kink needs this many rows on each side, or its slope there is noise that extrapolates.
_KINK_ROWS = 30
_SHAPES = ("smooth", "wiggly", "fine", "kink", "step")
# Log prior odds against each shape; kinks and steps pay for the search over their position.
_SHAPE_COST = (0.5, 2.5, 4.0, 4.0, 6.5)

_Array = TypeVar("_Array", Tensor, np.ndarray)


class Source(NamedTuple):
    """One standardised activation, and the log prior odds against a shape of it."""

    unit: Unit
    name: SourceName
    inputs: tuple[int, ...]
    cost: float


def to_bins(values: Tensor) -> Tensor:
    return grid_position(values, _BINS).round_().long()


_KINK_BINS = to_bins(KINKS).numpy()


class Histograms:
    """R scores and their variances, each (R, n), summed in the bins (S, n) of S sources."""

    def __init__(self, bins: Tensor, scores: Tensor, spreads: Tensor) -> None:
        rows = torch.cat([scores, spreads])
        size = (len(rows), *bins.shape)
        sums = scores.new_zeros(len(rows), len(bins), _BINS)
        sums.scatter_add_(2, bins.expand(size), rows[:, None].expand(size))
        table, self._spans = _binned_tables(scores.device)
        # From here on the last axis holds the R·S pairs of a score and a source.
        score, spread = sums.view(2, -1, _BINS).mT
        self._pull, mass = on_host(score).cumsum(0), on_host(spread).cumsum(0)
        self._total, self._least_share = np.maximum(mass[-1], TINY), _KINK_ROWS / size[-1]
        self._below = mass[:-1] / self._total
        centre, square = on_host(table @ spread).reshape(2, -1, len(self._total)) / self._total
        self._pulls = on_host(table[: len(centre)] @ score) - centre * self._pull[-1]
        self._noises = self._total * (square - centre * centre + 1e-6)

    def gains(self, shape: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gain, prior variance and grid position of the best such shape, each (R·S,)."""
        if shape == "step":
            ratio = _step_ratio(self._pull, self._below) / self._total
        else:
            pull, noise = self._pulls[self._spans[shape]], self._noises[self._spans[shape]]
            if shape != "kink":
                return *joint_gain(pull, noise), np.zeros(len(self._total))
            wide = abs(self._below[_KINK_BINS] - 0.5) < 0.5 - self._least_share
            ratio = pull * pull * wide / np.maximum(noise, TINY)
        gain = single_gain(np.sqrt(ratio.max(0)), 1.0)[0]
        return gain, (2 * gain + 1) / self._total, ratio.argmax(0)


def propose_shapes(
    activations: Activations,
    parents: Sequence[Group | None],
    sources: Sequence[Source],
    bins: Tensor,
    score: Tensor,
    spread: Tensor,
    taken: set[Key],
) -> list[Group]:
    """The best shapes of the sources, whose `bins` are (S, n), each times one of the parents."""
    if not sources:
        return []
    factors = [torch.ones_like(score)[None] if p is None else activations[p.unit] for p in parents]
    stacked = torch.cat(factors)
    scores, spreads = stacked * score, stacked.square() * spread
    histograms = Histograms(bins, scores, spreads)
    results = np.array([histograms.gains(shape) for shape in _SHAPES]).transpose(1, 2, 0)
    gain, variance, position = results.reshape(3, len(parents), len(sources), -1)
    cost = np.add.outer([source.cost for source in sources], _SHAPE_COST)
    found: list[Group] = []
    tries: dict[tuple[int, int], int] = {}
    for flat in best(gain, cost, 6 * _NEW_SHAPES):
        row, rest = divmod(flat, len(sources) * len(_SHAPES))
        column, kind = divmod(rest, len(_SHAPES))
        parent, (source, name, inputs, _), shape = parents[row], sources[column], _SHAPES[kind]
        at = int(position[row, column, kind])
        key = Shape(parent.key if parent else None, name, shape, at)
        repeated = parent is not None and inputs[0] in parent.inputs
        if key in taken or repeated or tries.get((row, column), 0) >= 2:
            continue
        tries[row, column] = tries.get((row, column), 0) + 1
        if shape == "step":
            unit = best_step(activations, source, scores[row], spreads[row])
        else:
            table = curve_tables()[shape]
            unit = Unit("curves", (source,), table[at : at + 1] if shape == "kink" else table)
        if not inputs:
            unit = _less_its_line(activations, unit, source)
        if parent is not None:
            unit, inputs = Unit("product", (parent.unit, unit)), (*parent.inputs, *inputs)
        scale = float(variance[row, column, kind])
        found.append(Group(unit, key, float(cost[column, kind]), scale, inputs))
        if len(found) == (2 * _NEW_SHAPES if parent is None else _NEW_SHAPES):
            break
    return [g for g in found if bears_out(activations[g.unit], score, spread, g.cost)]


def _less_its_line(activations: Activations, unit: Unit, source: Unit) -> Unit:
    """A shape of a fitted sum could otherwise stand in for the sum, and pay for no weight in it."""
    values, line = activations[unit], activations[source][0]
    slopes = (values @ line / (line @ line).clamp(min=1e-150))[:, None]
    weights = torch.cat([torch.eye(len(values)).to(line), -slopes, 0 * slopes], 1)
    return Unit("mix", (unit, source), weights)


def best_step(activations: Activations, source: Unit, score: Tensor, spread: Tensor) -> Unit:
    """A standardised step at the best threshold between two observed values."""
    values, order = activations[source][0].sort(stable=True)
    pull, mass = score[order].cumsum(0), spread[order].cumsum(0)
    ratio = _step_ratio(pull, mass[:-1] / mass[-1].clamp(min=TINY))
    # Ties differ by rounding when the source is a sum, and must not be split.
    at = int((ratio * (values.diff() > 1e-9)).argmax())
    below = (at + 1) / len(values)
    levels = [-math.sqrt((1 - below) / below), math.sqrt(below / (1 - below))]
    return Unit("step", (source,), values.new_tensor([values[at : at + 2].mean(), *levels]))


def _step_ratio(pull: _Array, share: _Array) -> _Array:
    """The squared t-statistic, times the whole noise, of a centred step after each position.

    `pull` is the running sum of the score. `share` is that of its variance, without the final 1.
    """
    # The added mass keeps a step from isolating a handful of rows.
    return (pull[:-1] - share * pull[-1]) ** 2 / (share * (1 - share) + 0.004)


@cache
def _binned_tables(device: torch.device) -> tuple[Tensor, dict[str, slice]]:
    """All curves at the bins, then their squares, (2k, bins); and each shape's span of the k."""
    tables = {shape: curve_tables()[shape] for shape in _SHAPES[:-1]}
    edges = pairwise(accumulate(map(len, tables.values()), initial=0))
    table = torch.cat(list(tables.values()))[:, :: (len(GRID) - 1) // (_BINS - 1)].to(device)
    return torch.cat([table, table.square()]), dict(zip(tables, starmap(slice, edges), strict=True))
