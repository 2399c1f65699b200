"""Functions of two inputs of which neither need matter alone: a pair of steps, or a surface.

A greedy search reaches an interaction only through a main effect. These scan every pair at once,
as one matrix product of each input's few features.
"""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from bayesdml.network.groups import Group, input_unit
from bayesdml.network.keys import Key, Product, Shape
from bayesdml.network.search.gains import best, log_bayes_factor
from bayesdml.network.search.shapes import best_step
from bayesdml.network.units import GRID, Activations, Unit, curve_tables, read_curves

# Arbitrary budgets: a scan costs rows × (inputs × features)².
_MAX_INPUTS, _MAX_ROWS, _NEW_STEPS = 20, 4_000, 2
# A step between these quantiles keeps at least 60% of its evidence at the nearest one.
_CUTS = (1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6)
# Log prior odds, besides those for choosing the two inputs. Steps pay for their two positions.
_STEPS_COST, _SURFACE_COST = 8.0, 3.5
# Curves of each input in a smooth surface and in a finer one.
_SURFACE_SIZES = (4, 7)


def propose_pairs(
    activations: Activations,
    ranked: Sequence[int],
    curved: set[int],
    score: Tensor,
    spread: Tensor,
    taken: set[Key],
) -> list[Group]:
    """The best pairs of steps and the best surfaces of the inputs, the most promising first."""
    among = list(ranked[:_MAX_INPUTS])
    bent = [i for i in ranked if i in curved][:_MAX_INPUTS]
    found = _steps(activations, among, score, spread, taken) if len(among) > 1 else []
    return found + (_surface(activations, bent, score, spread, taken) if len(bent) > 1 else [])


def screened_rows(n: int) -> slice:
    """Evenly spaced rows, few enough for a scan."""
    return slice(None, None, -(-n // _MAX_ROWS))


def quantile_cuts(lines: Tensor) -> Tensor:
    """Thresholds (d, cuts) for inputs (d, n). A few hundred rows place them well enough."""
    ordered = lines[:, :: -(-lines.shape[1] // 300)].sort().values
    cuts = ordered[:, [int(level * ordered.shape[1]) for level in _CUTS]]
    # No row is above the largest value, so a cut there moves to the smallest.
    return torch.where(cuts < ordered[:, -1:], cuts, ordered[:, :1]).sort().values


def _scan(features: Tensor, score: Tensor, spread: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For features (d, k, n): the pairs (2, Q), and their products' pulls and noises (Q, k²)."""
    count, size = features.shape[:2]
    # A screen needs few digits, and single precision halves its time.
    unit = spread.mean().clamp(min=1e-150)
    flat = features.flatten(0, 1).float()
    squares = flat.square()
    pull = (flat * (score / unit.sqrt()).float()) @ flat.T
    noise = (squares * (spread / unit).float()) @ squares.T
    pairs = torch.triu_indices(count, count, 1, device=score.device)

    def by_pair(matrix: Tensor) -> Tensor:
        return matrix.view(count, size, count, size)[pairs[0], :, pairs[1]].flatten(1).to(score)

    return pairs, by_pair(pull) * unit.sqrt(), by_pair(noise) * unit


def _steps(
    activations: Activations, among: list[int], score: Tensor, spread: Tensor, taken: set[Key]
) -> list[Group]:
    rows = screened_rows(len(score))
    lines = activations.inputs[among][:, rows]
    cuts = quantile_cuts(lines)
    steps = (lines[:, None] > cuts[..., None]).float()
    steps -= steps.mean(-1, keepdim=True)
    pairs, pull, noise = _scan(steps, score[rows], spread[rows])
    # The added mass keeps a pair from isolating a handful of rows.
    noise = noise + 0.001 * spread[rows].sum()
    gain = log_bayes_factor(pull[..., None], noise[..., None])[0]
    cost = _STEPS_COST + math.log(pairs.shape[1])
    (gain, cell), found = gain.max(1), []
    for pair in best(gain, cost, _NEW_STEPS):
        ends, places = pairs[:, pair].tolist(), divmod(int(cell[pair]), len(_CUTS))
        inputs = tuple(among[end] for end in ends)
        shapes = (Shape(None, i, "cut", at) for i, at in zip(inputs, places, strict=True))
        key = Product(frozenset(shapes))
        if key in taken:
            continue
        other = (activations.inputs[inputs[1]] > cuts[ends[1], places[1]]).to(score)
        other, units = other - other.mean(), []
        for i in (*inputs, inputs[0]):
            units.append(best_step(activations, input_unit([i]), score * other, spread * other**2))
            other = activations[units[-1]][0]
        variance = float((2 * gain[pair] + 1) / spread[rows].sum())
        found.append(Group(Unit("product", tuple(units[1:])), key, cost, variance, inputs))
    return found


def _surface(
    activations: Activations,
    among: list[int],
    score: Tensor,
    spread: Tensor,
    taken: set[Key],
) -> list[Group]:
    rows, basis = screened_rows(len(score)), _basis()
    lines = activations.inputs[among][:, rows]
    curves = read_curves(basis.to(score.device, torch.float32), lines.flatten().float())
    curves = curves.view(len(basis), *lines.shape).transpose(0, 1)
    pairs, *whole = _scan(curves - curves.mean(-1, keepdim=True), score[rows], spread[rows])
    cost, found = _SURFACE_COST + math.log(pairs.shape[1]), []
    for size in _SURFACE_SIZES:
        pull, noise = (each.view(-1, len(basis), len(basis))[:, :size, :size] for each in whole)
        gain, variance = log_bayes_factor(pull.flatten(1), noise.flatten(1))
        for pair in best(gain, cost, 3):
            inputs = tuple(among[end] for end in pairs[:, pair].tolist())
            key = Product(frozenset(Shape(None, i, "surface", size) for i in inputs))
            if key not in taken:
                tables = basis[:size].repeat_interleave(size, 0), basis[:size].repeat(size, 1)
                factors = zip(inputs, tables, strict=True)
                curved = tuple(Unit("curves", (input_unit([i]),), table) for i, table in factors)
                unit = Unit("product", curved)
                found.append(Group(unit, key, cost, float(variance[pair]), inputs))
                break
    return found


@cache
def _basis() -> Tensor:
    """A line that levels off, and then curves from the smoothest on."""
    curves = curve_tables()["wiggly"].flip(0)[: max(_SURFACE_SIZES) - 1]
    return torch.cat([2 * (GRID[None] / 3).tanh(), curves])
