"""Place each step again, once the units that were missing when it was proposed are in the fit.

Rows on the wrong side of a threshold are wrong in θ and in the treatment's model alike, so each
one adds to the debiased estimate's bias.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from bayesdml.network.groups import Group
from bayesdml.network.units import Activations, Unit

# A unit with more steps is a shape of the whole fit, whose own steps are placed where they stand.
_MAX_STEPS = 3


def place_steps(
    group: Group, activations: Activations, score: Tensor, curvature: Tensor
) -> tuple[Group, Tensor]:
    """The group with each threshold at its posterior median, and the score (n,) that it leaves."""
    steps = list(dict.fromkeys(_steps(group.unit))) if group.inputs else []
    if group.weights is None or len(steps) > _MAX_STEPS:
        return group, score
    unit, weights = group.unit, group.weights
    for step in steps:
        now = weights @ activations[unit]
        high, low = (
            weights @ activations[_moved(unit, step, end)] - now for end in (-math.inf, math.inf)
        )
        values, order = activations[step.children[0]][0].sort(stable=True)
        # The loss with the threshold after each row, less that with every row above it.
        change = score * (low - high) + curvature * (low.square() - high.square()) / 2
        loss = change[order].cumsum(0)[:-1].masked_fill(values.diff() < 1e-9, math.inf)
        if loss.isfinite().any():
            at = int(((-loss).softmax(0).cumsum(0) < 0.5).sum().clamp(max=len(loss) - 1))
            unit = _moved(unit, step, float(values[at : at + 2].mean()))
            score = score + curvature * (weights @ activations[unit] - now)
    return replace(group, unit=unit), score


def _steps(unit: Unit) -> Iterator[Unit]:
    if unit.kind == "step" and unit.children[0].kind == "inputs":
        yield unit
    for child in unit.children:
        yield from _steps(child)


def _moved(unit: Unit, step: Unit, threshold: float) -> Unit:
    """`unit` with that step at another threshold. Parts without it stay the same objects."""
    if unit is step and unit.values is not None:
        return replace(
            unit, values=torch.cat([unit.values.new_tensor([threshold]), unit.values[1:]])
        )
    children = tuple(_moved(child, step, threshold) for child in unit.children)
    return unit if children == unit.children else replace(unit, children=children)
