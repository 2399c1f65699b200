"""What the scans share: a few thousand rows of the most promising inputs, cut at quantiles."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import on_host
from bayesdml.network.units import Activations

# Arbitrary budgets: a scan costs at least rows × inputs × cuts.
_MAX_INPUTS, _MAX_ROWS = 48, 4_000
# A step between these quantiles keeps at least 60% of its evidence at the nearest one.
_LEVELS = (1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6)
# This many rows place a cut well enough.
_CUT_ROWS = 300


class Screen:
    """Evenly spaced `rows` of the first d `ranked` inputs.

    Attributes:
        cuts: Each input's rising thresholds, (d, cuts).
        above: 1 where an input is above a cut and else 0, (d, cuts, rows), in single precision.
    """

    def __init__(self, activations: Activations, ranked: Sequence[int]) -> None:
        self.inputs = list(ranked[:_MAX_INPUTS])
        self.rows = evenly_spaced(activations.inputs.shape[1], _MAX_ROWS)
        lines = activations.lines(self.inputs, self.rows)
        ordered = np.sort(on_host(lines[:, evenly_spaced(lines.shape[1], _CUT_ROWS)]))
        cuts = ordered[:, [int(level * ordered.shape[1]) for level in _LEVELS]]
        # No row is above the largest value, so a cut there moves to the smallest.
        self.cuts = np.sort(np.where(cuts < ordered[:, -1:], cuts, ordered[:, :1]))
        self.above: Tensor = (
            lines[:, None] > torch.from_numpy(self.cuts[..., None]).to(lines)
        ).float()


def evenly_spaced(n: int, most: int) -> slice:
    return slice(None, None, -(-n // most))
