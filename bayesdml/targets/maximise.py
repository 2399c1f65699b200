"""Maximise many smooth functions of one number at once."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

_NODES, _SEARCH_POINTS, _NEWTON_STEPS = 20, 401, 3
_ROW_GRID, _REFINEMENTS, _SHRINK = 9, 2, 8


class Interpolant:
    """The polynomial through a function's values at the Chebyshev `nodes` of [low, high]."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high
        points = chebyshev.chebpts1(_NODES)
        self.nodes = low + (points + 1) / 2 * (high - low)
        coefficients = np.linalg.inv(chebyshev.chebvander(points, _NODES - 1))
        # From values to the series of the polynomial and of its first two derivatives.
        self._series = np.stack(
            [np.pad(chebyshev.chebder(coefficients, m), ((0, m), (0, 0))) for m in range(3)]
        )

    def maximum(self, values: Tensor) -> Tensor:
        """Where it is highest and its value there, (..., 2), differentiable in values (..., G)."""
        series = torch.einsum("dkg,...g->...dk", values.new_tensor(self._series), values)
        orders = torch.arange(_NODES).to(values)

        def basis(at: Tensor) -> Tensor:
            return (at.detach().acos()[..., None] * orders).cos()

        search = torch.linspace(-1, 1, _SEARCH_POINTS).to(values)
        at = search[(series[..., 0, :] @ basis(search).T).argmax(-1)]
        # The last step starts at the root, so its derivative is the implicit function's.
        for _ in range(_NEWTON_STEPS):
            height, rise, bend = (series * basis(at)[..., None, :]).sum(-1).unbind(-1)
            step = (rise / -bend.where(bend < 0, -1.0)).where(bend < 0, 0.0)
            at = (at.detach() + step).clamp(-1, 1)
        share = (at + 1) / 2
        return torch.stack([self.low * (1 - share) + self.high * share, height], -1)


def row_maximum(function: Callable[[Tensor | float], Tensor], low: float, high: float) -> Tensor:
    """Where each entry of `function` is highest in [low, high]: a grid, then parabolas."""
    highest = function(low)
    best = torch.full_like(highest, low)
    for point in np.linspace(low, high, _ROW_GRID)[1:].tolist():
        value = function(point)
        best, highest = best.masked_fill(value > highest, point), highest.maximum(value)
    reach = (high - low) / (_ROW_GRID - 1)
    for _ in range(_REFINEMENTS):
        step = reach / 2
        centre = best.clamp(low + step, high - step)
        left, middle, right = (function(centre + side * step) for side in (-1, 0, 1))
        bend = left - 2 * middle + right
        shift = torch.where(
            bend < 0, step * (left - right) / (2 * bend), (right - left).sign() * reach
        )
        best = (centre + shift.clamp(-reach, reach)).clamp(low, high)
        reach /= _SHRINK
    return best
