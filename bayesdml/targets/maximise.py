"""Maximise many piecewise smooth functions of one number at once."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

_NODES, _LEAST_NODES, _SEARCH_POINTS, _NEWTON_STEPS = 20, 4, 401, 3
_ROW_GRID, _REFINEMENTS, _SHRINK = 9, 2, 8


class Interpolant:
    """A function on [low, high] from its values at `nodes`, as a polynomial between `corners`."""

    def __init__(self, low: float, high: float, corners: Sequence[float] = ()) -> None:
        edges = [low, *(corner for corner in corners if low < corner < high), high]
        self._pieces = [
            _Polynomial(a, b, max(round(_NODES * (b - a) / (high - low)), _LEAST_NODES))
            for a, b in pairwise(edges)
        ]
        self.nodes = np.concatenate([piece.nodes for piece in self._pieces])

    def maximum(self, values: Tensor) -> Tensor:
        """Where it is highest and its value there, (..., 2), differentiable in values (..., G)."""
        parts = values.split([len(piece.nodes) for piece in self._pieces], -1)
        tops = torch.stack([p.maximum(v) for p, v in zip(self._pieces, parts, strict=True)], -1)
        return tops.take_along_dim(tops[..., 1:, :].argmax(-1, keepdim=True), -1)[..., 0]


class _Polynomial:
    """The one through a function's values at `count` Chebyshev `nodes` of [low, high]."""

    def __init__(self, low: float, high: float, count: int) -> None:
        self.low, self.high = low, high
        points = chebyshev.chebpts1(count)
        self.nodes = low + (points + 1) / 2 * (high - low)
        coefficients = np.linalg.inv(chebyshev.chebvander(points, count - 1))
        # From values to the series of the polynomial and of its first two derivatives.
        self._series = np.stack(
            [np.pad(chebyshev.chebder(coefficients, m), ((0, m), (0, 0))) for m in range(3)]
        )

    def maximum(self, values: Tensor) -> Tensor:
        series = torch.einsum("dkg,...g->...dk", values.new_tensor(self._series), values)
        orders = torch.arange(len(self.nodes)).to(values)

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


def row_maximum(
    function: Callable[[Tensor | float], Tensor],
    low: float,
    high: float,
    corners: Sequence[float] = (),
) -> Tensor:
    """Where each entry of `function` is highest in [low, high]: a grid, parabolas, then corners."""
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
    for corner in (corner for corner in corners if low < corner < high):
        best = best.masked_fill(function(corner) > function(best), corner)
    return best
