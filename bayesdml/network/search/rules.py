"""Rules: units that are 1 where each of two or three inputs is on one side of a threshold.

A rule is one weight, where centred steps and their products need three or seven, each with too
little evidence to stay. A beam search lengthens rules one condition at a time.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bayesdml.network.groups import Group, input_unit
from bayesdml.network.keys import Key, Product, Shape
from bayesdml.network.search.gains import best, log_bayes_factor
from bayesdml.network.search.pairs import quantile_cuts, screened_rows
from bayesdml.network.units import Activations, Unit

# Arbitrary budgets: a lengthening costs rows × beam × inputs.
_MAX_INPUTS, _BEAM, _LONGEST = 48, 32, 3
# Log prior odds against a rule, and against each condition's side and threshold.
_RULE_COST, _CONDITION_COST = 1.0, 2.5
# This share of the whole noise, added to a rule's, keeps it from isolating a handful of rows.
_ADDED_MASS = 0.004
# Main effects that are already fitted leave about this share of a rule's evidence in the gradient.
_UNABSORBED = 0.8


def propose_rules(
    activations: Activations, ranked: Sequence[int], score: Tensor, spread: Tensor, taken: set[Key]
) -> list[Group]:
    """The best rule of each length. `ranked` holds the inputs, the most promising first."""
    among, rows = list(ranked[:_MAX_INPUTS]), screened_rows(len(score))
    lines = activations.inputs[among][:, rows]
    cuts = quantile_cuts(lines)
    # Two-valued inputs repeat a cut, and the repeats would fill the beam.
    owner, place = (cuts.diff(prepend=cuts[:, :1] - 1) > 0).nonzero().T
    above = (lines[owner] > cuts[owner, place, None]).float()
    sides, owner = torch.cat([above, 1 - above]), owner.repeat(2)
    total = spread[rows].sum().clamp(min=1e-150)
    mass = (spread[rows] / total).float()
    pull = ((score[rows] - spread[rows] * score[rows].sum() / total) / total.sqrt()).float()

    found = []
    inside, members = torch.ones_like(mass)[None], owner.new_empty(1, 0)
    for length in range(1, min(_LONGEST, len(among)) + 1):
        ratio = _ratio((inside * pull) @ sides.T, (inside * mass) @ sides.T)
        ratio *= (owner[members][..., None] != owner).all(1)
        ratio, at = ratio.flatten().topk(min(_BEAM, ratio.numel()))
        parent, side = at // len(sides), at % len(sides)
        inside, members = (
            inside[parent] * sides[side],
            torch.cat([members[parent], side[:, None]], 1),
        )
        gain = log_bayes_factor(ratio[:1, None].sqrt(), ratio.new_ones(1, 1))[0]
        cost = _RULE_COST + length * _CONDITION_COST + math.log(math.comb(len(among), length))
        if length == 1 or not best(gain / _UNABSORBED, cost, 1):
            continue
        chosen = members[0].tolist()
        inputs = tuple(among[owner[k]] for k in chosen)
        upper = [k < len(above) for k in chosen]
        places = place.repeat(2)[chosen]
        named = zip(inputs, upper, places.tolist(), strict=True)
        key = Product(frozenset(Shape(None, i, "over" if up else "under", p) for i, up, p in named))
        if key not in taken:
            start = cuts[owner[chosen], places]
            unit = _rule(activations, inputs, upper, start, score, spread)
            variance = float(ratio[0] / total)
            found.append(Group(unit, key, cost, variance, inputs))
    return found


def _ratio(pull: Tensor, share: Tensor) -> Tensor:
    """The squared t-statistic of a rule that holds `share` of a total noise of 1."""
    return pull.square() / (share * (1 - share) + _ADDED_MASS)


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
    lines = activations.inputs[list(inputs)]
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
