"""An index that bends in a treatment: tabulated functions of one column of t, as further terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .layout import Layout
from .rows import Rows

# A treatment with at most this many values gets a level for each.
FEW_VALUES = 6


@dataclass(frozen=True, eq=False)
class Curve:
    """K functions of t's `column`, linear between the `knots` (G,) and beyond them.

    Attributes:
        table: Their values at the knots, (G, K). The first takes the column's place, and so gets
            its coefficient; each other one is a new term.
        corners: Where the curve may turn sharply.
        steps: For each jump, the two knots between which it lies.
    """

    column: int
    knots: Tensor
    table: Tensor
    corners: tuple[float, ...] = ()
    steps: tuple[tuple[float, float], ...] = ()

    @property
    def added(self) -> int:
        return self.table.shape[1] - 1

    def __call__(self, values: Tensor) -> Tensor:
        """The functions (..., K) at values (...)."""
        right = torch.bucketize(values.contiguous(), self.knots).clamp_(1, len(self.knots) - 1)
        low, high = self.knots[right - 1], self.knots[right]
        share = ((values - low) / (high - low))[..., None]
        return torch.lerp(self.table[right - 1], self.table[right], share)

    def with_sharp_steps(self, early: bool) -> Curve:
        """Each jump moved to the start, or the end, of the range in which it lies."""
        knots, table = self.knots, self.table
        for low, high in self.steps:
            at = int(torch.searchsorted(knots, low))
            place = low + (high - low) * (1e-6 if early else 1 - 1e-6)
            knots = torch.cat([knots[: at + 1], knots.new_tensor([place]), knots[at + 1 :]])
            table = torch.cat([table[: at + 1], table[at + early, None], table[at + 1 :]])
        return Curve(self.column, knots, table, self.corners)


@dataclass(frozen=True)
class CurvedLayout(Layout):
    """`straight` on t with the curves' terms appended."""

    straight: Layout
    curves: tuple[Curve, ...]

    def inputs(self, phi: Tensor, rows: Rows) -> list[Tensor]:
        return self.straight.inputs(phi, self._bent(rows))

    def pull_gradient(self, gradient: Tensor, rows: Rows) -> Tensor:
        return self.straight.pull_gradient(gradient, self._bent(rows))

    def pull_hessian(self, hessian: Tensor, rows: Rows) -> Tensor:
        return self.straight.pull_hessian(hessian, self._bent(rows))

    def _bent(self, rows: Rows) -> Rows:
        columns, added = list(rows.t.split(1, -1)), []
        for curve in self.curves:
            values = curve(rows.t[..., curve.column])
            columns[curve.column] = values[..., :1]
            added.append(values[..., 1:])
        return rows.at(torch.cat([*columns, *added], -1))


def curve_terms(terms: Sequence[str], curves: Sequence[Curve]) -> list[str]:
    """The names of the terms that the curves add."""
    return [f"curve({terms[c.column]})[{k + 1}]" for c in curves for k in range(c.added)]


def curved_layout(straight: Layout, curves: Sequence[Curve], width: int) -> Layout:
    """From the layout of t's `width` columns followed by the curves' terms."""
    # A curve's terms are centred already.
    intercept_of = tuple(
        pair if pair and pair[1] < width else None for pair in straight.intercept_of
    )
    fields = straight.terms, straight.slopes, intercept_of, straight.index_count
    return CurvedLayout(*fields, straight, tuple(curves))
