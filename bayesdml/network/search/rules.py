"""Rules: units that are 1 where each of two or three inputs is on one side of a threshold.

A rule is one weight, where centred steps and their products need three or seven, each with too
little evidence to stay. A beam search lengthens rules one condition at a time.
"""

import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import on_host, take_rows
from bayesdml.network.groups import Group, input_unit
from bayesdml.network.keys import Key, Product, Shape
from bayesdml.network.search.gains import TINY, best, largest, single_gain
from bayesdml.network.search.screen import Screen
from bayesdml.network.units import Activations, Unit

# Arbitrary budgets: a lengthening costs rows × beam × inputs.
_BEAM, _LONGEST = 32, 3
# Log prior odds against a rule, and against each condition's side and threshold.
_RULE_COST, _CONDITION_COST = 1.0, 2.5
# This share of the whole noise, added to a rule's, keeps it from isolating a handful of rows.
_ADDED_MASS = 0.004
# Main effects that are already fitted leave about this share of a rule's evidence in the gradient.
_UNABSORBED = 0.8

_Array = TypeVar("_Array", Tensor, np.ndarray)


def propose_rules(
    activations: Activations, screen: Screen, score: Tensor, spread: Tensor, taken: set[Key]
) -> list[Group]:
    """The best rule of each length."""
    among, rows = screen.inputs, screen.rows
    # Two-valued inputs repeat a cut, and the repeats would fill the beam.
    distinct = np.diff(screen.cuts, prepend=-np.inf) > 0
    above = take_rows(screen.above.flatten(0, 1), np.flatnonzero(distinct))
    sides = torch.cat([above, 1 - above])
    owner, place = np.tile(distinct.nonzero(), 2)
    total = max(float(spread[rows].sum()), TINY)
    mass = spread[rows] / total
    # Each row's pull and mass where a rule of the beam holds, and zero elsewhere: (beam, 2, rows).
    beam = torch.stack([(score[rows] - mass * score[rows].sum()) / total**0.5, mass]).float()[None]

    found, members = [], np.zeros((1, 0), dtype=int)
    for length in range(1, (longest := min(_LONGEST, len(among))) + 1):
        over = on_host(beam.flatten(0, 1) @ above.T).reshape(len(beam), 2, -1)
        sums = np.concatenate([over, on_host(beam.sum(2, keepdim=True)) - over], 2)
        ratio = _ratio(sums[:, 0], sums[:, 1]) * (owner[members][..., None] != owner).all(1)
        parent, side = np.divmod(largest(ratio, _BEAM), len(sides))
        members, strongest = (
            np.column_stack([members[parent], side]),
            float(ratio[parent[0], side[0]]),
        )
        if length < longest:
            beam = take_rows(beam, parent).mul_(take_rows(sides, side)[:, None])
        gain = single_gain(np.sqrt([strongest]), 1.0)[0]
        cost = _RULE_COST + length * _CONDITION_COST + math.log(math.comb(len(among), length))
        if length == 1 or not best(gain / _UNABSORBED, cost, 1):
            continue
        chosen = members[0]
        inputs, upper = tuple(among[k] for k in owner[chosen]), (chosen < len(above)).tolist()
        named = zip(inputs, upper, place[chosen].tolist(), strict=True)
        key = Product(frozenset(Shape(None, i, "over" if up else "under", p) for i, up, p in named))
        if key not in taken:
            start = score.new_tensor(screen.cuts[owner[chosen], place[chosen]])
            unit = _rule(activations, inputs, upper, start, score, spread)
            found.append(Group(unit, key, cost, strongest / total, inputs))
    return found


def _ratio(pull: _Array, share: _Array) -> _Array:
    """The squared t-statistic of a rule that holds `share` of a total noise of 1."""
    return pull * pull / (share * (1 - share) + _ADDED_MASS)


def _rule(
    activations: Activations,
    inputs: tuple[int, ...],
    upper: list[bool],
    thresholds: Tensor,
    score: Tensor,
    spread: Tensor,
) -> Unit:
    """The rule, after moving each threshold in turn to the best place between two values."""
    signs = score.new_tensor([1.0 if up else -1.0 for up in upper])
    lines = activations.lines(inputs)
    holds = (lines > thresholds[:, None]) == (signs[:, None] > 0)
    mass = spread / spread.sum()
    pull, steps = score - mass * score.sum(), []
    for k, line in enumerate(lines):
        holds[k] = True
        others = holds.all(0)
        values, order = (line * signs[k]).sort(descending=True, stable=True)
        ratio = _ratio(*((each * others)[order].cumsum(0)[:-1] for each in (pull, mass)))
        at = int((ratio * (values.diff() < -1e-9)).argmax())
        threshold = float(values[at : at + 2].mean() * signs[k])
        holds[k] = (line > threshold) == upper[k]
        levels = line.new_tensor([threshold, not upper[k], upper[k]])
        steps.append(Unit("step", (input_unit([inputs[k]]),), levels))
    unit = steps[0]
    for step in steps[1:]:
        unit = Unit("product", (unit, step))
    return activations.standardised((unit,), score.new_ones(1))
