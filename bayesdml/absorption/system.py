"""The linear system in the units' effects."""

from functools import cached_property
from itertools import product

import torch
from scipy import sparse
from torch import Tensor

from bayesdml.absorption.units import Units, add_rows

# Two sets share a constant, which this share of the diagonal splits between them. A unit without
# information gets the second, as a share of the average unit's.
_RIDGE, _FLOOR = 1e-11, 1e-14
# The sets after the first can be solved directly if their table against all has so many cells a
# row, or so many in all. That pays up to this many products for each one in a pass of the
# iteration, which takes tens of passes at a small share of a matrix product's speed.
_CELLS_A_ROW, _CELLS, _DENSE_ADVANTAGE = 20, 10_000_000, 1_000
# Of the squared residual against its start. Sets that few rows connect take many iterations.
_TOLERANCE, _MAX_ITERATIONS = 1e-17, 20_000


class UnitSystem:
    """D, the Hessian in the effects of L units on K parameters, from each row's (n, K, K).

    `precision` (L, K) is that of a normal prior on them. `blocks` (L, K, K) are each unit's own
    part of D, and `variance` their inverses.
    """

    def __init__(self, units: Units, curvature: Tensor, precision: Tensor | None = None) -> None:
        self.units, self.size, self._curvature = units, curvature.shape[1], curvature
        self.blocks = units.sums(curvature)
        diagonal = self.blocks.diagonal(0, 1, 2)
        diagonal += _RIDGE * diagonal + _FLOOR * diagonal.mean(0) + 1e-300
        if precision is not None:
            diagonal += precision
        self.variance = 1 / self.blocks if self.size == 1 else torch.linalg.inv_ex(self.blocks)[0]

    def solve(self, right: Tensor) -> Tensor:
        """D⁻¹·right, both (L, K, m)."""
        first = self.units.sizes[0]
        others = self.units.count - first
        if others and not self._elimination_pays(right.shape[-1]):
            return self._iterate(right)
        alone = _times(self.variance[:first], right[:first])
        if not others:
            return alone
        across, responses, factors = self._eliminated
        rest = right[first:].flatten(0, 1) - across.T @ alone.flatten(0, 1)
        rest = torch.linalg.lu_solve(*factors, rest)
        return torch.cat([alone.flatten(0, 1) - responses @ rest, rest]).view(right.shape)

    def _elimination_pays(self, columns: int) -> bool:
        (rows, sets), count = self.units.codes.shape, self.units.count
        others = (count - self.units.sizes[0]) * self.size
        cells, one_pass = count * others, rows * sets**2 * self.size * columns
        fits = cells <= max(_CELLS_A_ROW * rows, _CELLS)
        return fits and cells * others <= _DENSE_ADVANTAGE * one_pass

    @cached_property
    def _eliminated(self) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        """D between the first set and the rest, the first's response, and the rest's factors."""
        units, size, first = self.units, self.size, self.units.sizes[0]
        others, codes = units.count - first, units.codes.T
        table = self.blocks.new_zeros(units.count * others, size, size)
        for s, r in product(range(len(codes)), range(1, len(codes))):
            if s != r:
                add_rows(table, codes[s] * others + codes[r] - first, self._curvature)
        table[first * others :: others + 1] = self.blocks[first:]
        table = table.view(units.count, others, size, size).transpose(1, 2).flatten(2)
        responses = _times(self.variance[:first], table[:first]).flatten(0, 1)
        across, rest = table[:first].flatten(0, 1), table[first:].flatten(0, 1)
        return across, responses, torch.linalg.lu_factor_ex(rest - across.T @ responses)[:2]

    def _iterate(self, right: Tensor) -> Tensor:
        """Conjugate gradients, with each unit's own block as the preconditioner."""
        residual, direction = right.clone(), _times(self.variance, right)
        solution, size = torch.zeros_like(right), (residual * direction).sum((0, 1))
        enough = _TOLERANCE * size
        for _ in range(_MAX_ITERATIONS):
            if not (live := size > enough).any():
                return solution
            between = self._between @ direction.flatten(0, 1).cpu().numpy()
            image = _times(self.blocks, direction) + torch.from_numpy(between).to(right).view_as(
                right
            )
            step = (size / (direction * image).sum((0, 1))).where(live, 0.0)
            solution.addcmul_(step, direction)
            residual.addcmul_(step, image, value=-1)
            preconditioned, before = _times(self.variance, residual), size
            size = (residual * preconditioned).sum((0, 1))
            direction = preconditioned.addcmul_((size / before).where(live, 0.0), direction)
        raise ValueError(
            "The absorbed sets have too few rows in common to be told apart: their effects did "
            f"not settle in {_MAX_ITERATIONS:,} iterations. Absorb fewer or coarser sets."
        )

    @cached_property
    def _between(self) -> sparse.bsr_array:
        """D less its `blocks`."""
        rows, columns, starts = self.units.links
        blocks, side = self._curvature.cpu().numpy()[rows], self.units.count * self.size
        return sparse.bsr_array((blocks, columns, starts), (side, side))


def unit_effects(units: Units, values: Tensor, weights: Tensor) -> Tensor:
    """The weighted least-squares effects (L, m) of values (n, m)."""
    system = UnitSystem(units, weights[:, None, None])
    return system.solve(units.sums(values * weights[:, None])[:, None])[:, 0]


def within(units: Units, values: Tensor, weights: Tensor) -> Tensor:
    """Values (n, m) less those effects."""
    return values - units.spread(unit_effects(units, values, weights))


def _times(blocks: Tensor, values: Tensor) -> Tensor:
    return blocks * values if blocks.shape[-1] == 1 else blocks @ values
