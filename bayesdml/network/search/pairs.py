"""Functions of two inputs of which neither need matter alone: a pair of steps, or a surface.

A greedy search reaches an interaction only through a main effect. These scan every pair at once,
as one matrix product of each input's few features.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from bayesdml.network.groups import Group, input_unit
from bayesdml.network.keys import Key, Product, Shape
from bayesdml.network.search.gains import Features, bears_out, best, joint_gain, single_gain
from bayesdml.network.search.screen import Screen
from bayesdml.network.search.shapes import best_step
from bayesdml.network.units import GRID, Activations, Unit, curve_tables, read_curves

# Arbitrary budgets: a scan costs rows × (inputs × features)².
_MAX_INPUTS, _NEW_STEPS = 20, 2
# Log prior odds, besides those for choosing the two inputs. Steps pay for their two positions.
_STEPS_COST, _SURFACE_COST = 8.0, 3.5
# Curves of each input in a smooth surface and in a finer one.
_SURFACE_SIZES = (4, 7)


def propose_steps(
    activations: Activations, screen: Screen, score: Tensor, spread: Tensor, taken: set[Key]
) -> list[Group]:
    """The best products of two centred steps."""
    among, rows = screen.inputs[:_MAX_INPUTS], screen.rows
    pairs, pull, noise = _scan(screen.above[:_MAX_INPUTS], score[rows], spread[rows])
    total = float(spread[rows].sum())
    # The added mass keeps a pair from isolating a handful of rows.
    ratio = (pull * pull / (noise + 0.001 * total)).reshape(-1, len(pairs))
    gain, cell = single_gain(np.sqrt(ratio.max(0)), 1.0)[0], ratio.argmax(0)
    cost, found = _STEPS_COST + math.log(len(pairs)), []
    for pair in best(gain, cost, _NEW_STEPS):
        ends, places = pairs[pair], divmod(int(cell[pair]), len(pull))
        inputs = tuple(among[end] for end in ends)
        shapes = (Shape(None, i, "cut", at) for i, at in zip(inputs, places, strict=True))
        key = Product(frozenset(shapes))
        if key in taken:
            continue
        other = (activations.inputs[inputs[1]] > screen.cuts[ends[1], places[1]]).to(score)
        other, units = other - other.mean(), []
        for i in (*inputs, inputs[0]):
            units.append(best_step(activations, input_unit([i]), score * other, spread * other**2))
            other = activations[units[-1]][0]
        variance = float((2 * gain[pair] + 1) / total)
        found.append(Group(Unit("product", tuple(units[1:])), key, cost, variance, inputs))
    return found


def propose_surfaces(
    activations: Activations,
    curved: Sequence[int],
    rows: slice,
    score: Tensor,
    spread: Tensor,
    taken: set[Key],
) -> list[Group]:
    """The best surface of each size. `curved` holds the inputs, the most promising first."""
    among, basis = curved[:_MAX_INPUTS], _basis()
    if len(among) < 2:
        return []
    lines = activations.lines(among, rows)
    curves = read_curves(basis.to(score.device, torch.float32), lines.flatten().float())
    curves = curves.view(len(basis), *lines.shape).transpose(0, 1).contiguous()
    pairs, *whole = _scan(curves, score[rows], spread[rows])
    cost, found = _SURFACE_COST + math.log(len(pairs)), []
    for size in _SURFACE_SIZES:
        gain, variance = joint_gain(*(each[:size, :size].reshape(size**2, -1) for each in whole))
        for pair in best(gain, cost, 3):
            inputs = tuple(among[end] for end in pairs[pair])
            key = Product(frozenset(Shape(None, i, "surface", size) for i in inputs))
            if key not in taken:
                tables = basis[:size].repeat_interleave(size, 0), basis[:size].repeat(size, 1)
                factors = zip(inputs, tables, strict=True)
                bent = tuple(Unit("curves", (input_unit([i]),), table) for i, table in factors)
                unit = Unit("product", bent)
                found.append(Group(unit, key, cost, float(variance[pair]), inputs))
                break
    return [g for g in found if bears_out(activations[g.unit], score, spread, g.cost)]


def _scan(
    features: Tensor, score: Tensor, spread: Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For features (d, k, n): Q pairs, and their centred products' pulls and noises (k, k, Q)."""
    count, size = features.shape[:2]
    centred = (features - features.mean(-1, keepdim=True)).flatten(0, 1)
    # The last input is the first of no pair, and the first is the second of none.
    tests = Features(centred[size:]).test(score, spread, Features(centred[:-size]))
    first, second = np.tri(count - 1, dtype=bool).T.nonzero()
    pull, noise = (
        each.reshape(count - 1, size, count - 1, size).transpose(1, 3, 0, 2)[..., first, second]
        for each in tests
    )
    return np.stack([first, second + 1], 1), pull, noise


@cache
def _basis() -> Tensor:
    """A line that levels off, and then curves from the smoothest on."""
    curves = curve_tables()["wiggly"].flip(0)[: max(_SURFACE_SIZES) - 1]
    return torch.cat([2 * (GRID[None] / 3).tanh(), curves])
