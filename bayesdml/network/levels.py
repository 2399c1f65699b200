"""Find the inputs that are the levels of one factor."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Fewer levels than this are found one by one.
_MANY_LEVELS = 5


def factor_levels(inputs: Tensor, among: Sequence[int]) -> list[list[int]]:
    """Runs of two-valued inputs, of which no row has two at the higher value.

    `inputs` (d, n) are standardised and `among` holds the two-valued ones. Reading the values
    finds dummies made by hand as well as a formula's.
    """
    runs: list[list[int]] = []
    taken = inputs.new_ones(inputs.shape[1], dtype=torch.bool)
    for position in among:
        high = inputs[position] > 0
        if runs and not (taken & high).any():
            runs[-1].append(position)
            taken = taken | high
        else:
            runs.append([position])
            taken = high
    return [run for run in runs if len(run) >= _MANY_LEVELS]
