"""Curves, kinks and steps of a source, times a parent, all scored at once from histograms."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from bayesdml.network.groups import Group
from bayesdml.network.keys import Key, Shape, SourceName
from bayesdml.network.search.gains import best, log_bayes_factor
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


class Source(NamedTuple):
    """One standardised activation, and the log prior odds against a shape of it."""

    unit: Unit
    name: SourceName
    inputs: tuple[int, ...]
    cost: float


def to_bins(values: Tensor) -> Tensor:
    return grid_position(values, _BINS).round_().long()


def shape_gains(bins: Tensor, scores: Tensor, spreads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gain, variance and position, each (R, S, shapes), for bins (S, n) and R scores (R, n)."""
    rows = torch.cat([scores, spreads])
    size = (len(rows), *bins.shape)
    counts = scores.new_zeros(len(rows), len(bins), _BINS)
    counts.scatter_add_(2, bins.expand(size), rows[:, None].expand(size))
    score, spread = counts.split(len(scores))
    return _histogram_gains(score, spread, _KINK_ROWS / bins.shape[1])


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
    ones = torch.ones_like(score)[None]
    factors = torch.cat([ones if p is None else activations[p.unit] for p in parents])
    scores, spreads = factors * score, factors.square() * spread
    gain, variance, position = shape_gains(bins, scores, spreads)
    cost = gain.new_tensor([[source.cost] for source in sources]) + gain.new_tensor(_SHAPE_COST)
    found: list[Group] = []
    tries: dict[tuple[int, int], int] = {}
    for flat in best(gain.flatten(), cost.expand_as(gain).flatten(), 6 * _NEW_SHAPES):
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
    return found


def _less_its_line(activations: Activations, unit: Unit, source: Unit) -> Unit:
    """A shape of a fitted sum could otherwise stand in for the sum, and pay for no weight in it."""
    values, line = activations[unit], activations[source][0]
    slopes = (values @ line / (line @ line).clamp(min=1e-150))[:, None]
    weights = torch.cat([torch.eye(len(values)).to(line), -slopes, 0 * slopes], 1)
    return Unit("mix", (unit, source), weights)


def best_step(activations: Activations, source: Unit, score: Tensor, spread: Tensor) -> Unit:
    """A standardised step at the best threshold between two observed values."""
    values, order = activations[source][0].sort(stable=True)
    pull, noise = _step_statistics(score[order], spread[order])
    # Ties differ by rounding when the source is a sum, and must not be split.
    at = int((pull.square() / noise * (values.diff() > 1e-9)).argmax())
    below = (at + 1) / len(values)
    levels = [-math.sqrt((1 - below) / below), math.sqrt(below / (1 - below))]
    return Unit("step", (source,), values.new_tensor([values[at : at + 2].mean(), *levels]))


def _step_statistics(score: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    """Score and variance of a centred step after each position but the last."""
    pull, mass = score.cumsum(-1), spread.cumsum(-1)
    total = mass[..., -1:].clamp(min=1e-150)
    share = mass[..., :-1] / total
    # The added mass keeps a step from isolating a handful of rows.
    return pull[..., :-1] - share * pull[..., -1:], total * (share * (1 - share) + 0.004)


@cache
def _binned_tables(device: torch.device) -> tuple[Tensor, list[int]]:
    tables = [curve_tables()[shape] for shape in _SHAPES[:-1]]
    every = (len(GRID) - 1) // (_BINS - 1)
    return torch.cat(tables)[:, ::every].T.contiguous().to(device), [len(t) for t in tables]


def _histogram_gains(
    score: Tensor, spread: Tensor, least_share: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Gain, variance and position, each (parents, sources, shapes), from histograms over bins."""
    table, sizes = _binned_tables(score.device)
    total = spread.sum(-1, keepdim=True).clamp(min=1e-150)
    centre = spread @ table / total
    pulls = (score @ table - centre * score.sum(-1, keepdim=True)).split(sizes, -1)
    noises = (spread @ table.square() - total * (centre.square() - 1e-6)).split(sizes, -1)
    results = []
    for pull, noise in zip(pulls[:-1], noises[:-1], strict=True):
        gain, variance = log_bayes_factor(pull, noise)
        results.append((gain, variance, torch.zeros_like(gain, dtype=torch.long)))
    below = spread.cumsum(-1)[..., to_bins(KINKS)] / total
    kinks = pulls[-1] * (torch.minimum(below, 1 - below) > least_share)
    for pull, noise in (kinks, noises[-1]), _step_statistics(score, spread):
        gains, _ = log_bayes_factor(pull[..., None], noise[..., None])
        gain, at = gains.max(-1)
        results.append((gain, (2 * gain + 1) / total[..., 0], at))
    gain, variance, at = (torch.stack(each, -1) for each in zip(*results, strict=True))
    return gain, variance, at
