"""Which units each row belongs to, and the sparse linear system in those units' effects."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.network import Design

# Two sets share a constant, which this share of the diagonal splits between them. A unit without
# information gets the second, as a share of the average unit's.
_RIDGE, _FLOOR = 1e-11, 1e-14
# Of the squared residual against its start. Sets that few rows connect take many iterations.
_TOLERANCE, _MAX_ITERATIONS = 1e-17, 20_000


@dataclass(frozen=True, eq=False)
class Units:
    """Each row's unit in each of S sets, `codes` (n, S), numbered through all L of them."""

    codes: Tensor
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, within_sets: Tensor, sizes: tuple[int, ...]) -> "Units":
        """From codes (n, S) that start at zero in each set."""
        return cls(within_sets + within_sets.new_tensor([0, *accumulate(sizes)][:-1]), sizes)

    @property
    def count(self) -> int:
        return sum(self.sizes)

    @property
    def spans(self) -> list[slice]:
        """Where each set lies among the L."""
        return [slice(*ends) for ends in pairwise([0, *accumulate(self.sizes)])]

    def take(self, index: slice | Tensor) -> "Units":
        """Some rows, with only their own units."""
        found = [codes.unique(return_inverse=True) for codes in self.codes[index].T]
        codes = torch.stack([inverse for _, inverse in found], 1)
        return Units.of(codes, tuple(len(present) for present, _ in found))

    def sums(self, values: Tensor) -> Tensor:
        """Over each unit's rows: (L, ...) from (n, ...)."""
        summed = self.incidence.T @ values.reshape(len(values), -1).cpu().numpy()
        return torch.from_numpy(summed).to(values.device).view(self.count, *values.shape[1:])

    def spread(self, table: Tensor, rows: slice | Tensor = slice(None)) -> Tensor:
        """Each row's total over its units: (n, ...) from (L, ...)."""
        first, *others = self.codes[rows].T
        return sum((table[codes] for codes in others), table[first])

    def effects(self, values: Tensor, weights: Tensor) -> Tensor:
        """The weighted least-squares effects (L, m) of values (n, m)."""
        system = UnitSystem(self, weights[:, None, None])
        return system.solve(self.sums(values * weights[:, None])[:, None])[:, 0]

    def within(self, values: Tensor, weights: Tensor) -> Tensor:
        """Values (n, m) less those effects."""
        return values - self.spread(self.effects(values, weights))

    def add_cross(self, total: Tensor, design: Design, coupling: Tensor, rows: slice) -> Tensor:
        """Add some rows' Hessian between effects and weights to `total`, (L, K, M).

        `design` is that of those rows, and `coupling` (n, K, P) every row's Hessian with φ.
        """
        codes, coupling = self.codes[rows], coupling[rows]
        for part in chunks(len(codes), total[0].numel()):
            products = coupling[part][..., design.owner] * design.features[:, part].T[:, None]
            for own in codes[part].T:
                total.index_add_(0, own, products)
        return total

    def informative(self, y: Tensor, ends: tuple[float, ...], live: Tensor) -> Tensor:
        """The `live` rows left once units with one row, or all y at one end, are set aside."""
        while True:
            tallies = torch.stack([live, *(live & (y != end) for end in ends)], 1).to(y)
            counts = self.sums(tallies)
            empty = (counts[:, 0] < 2) | (counts[:, 1:] == 0).any(1)
            if not (lost := live & self.spread(empty)).any():
                return live
            live = live & ~lost

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """(n, L), with a 1 for each row's unit in each set."""
        codes = self.codes.cpu().numpy()
        starts = np.arange(0, codes.size + 1, codes.shape[1])
        return sparse.csr_array(
            (np.ones(codes.size), codes.ravel(), starts), (len(codes), self.count)
        )


class UnitSystem:
    """D, the Hessian in the effects of L units on K parameters, from each row's (n, K, K).

    `precision` (L, K) is that of a normal prior on them. D is solved by conjugate gradients, with
    each unit's own block as the preconditioner, so one set takes one iteration.
    """

    def __init__(self, units: Units, curvature: Tensor, precision: Tensor | None = None) -> None:
        self.units, self.size = units, curvature.shape[1]
        self.blocks = units.sums(curvature)
        diagonal = self.blocks.diagonal(0, 1, 2)
        ridge = _RIDGE * diagonal + _FLOOR * diagonal.mean(0) + 1e-300
        ridge = ridge if precision is None else ridge + precision
        diagonal += ridge
        self.variance = 1 / self.blocks if self.size == 1 else torch.linalg.inv_ex(self.blocks)[0]
        self._curvature, self._ridge = curvature, ridge

    def solve(self, right: Tensor) -> Tensor:
        """D⁻¹·right, both (L, K, m)."""
        if len(self.units.sizes) == 1:
            return self.variance @ right
        inverse, matrix = self.variance.cpu().numpy(), self._matrix
        residual = right.cpu().numpy().copy()

        def precondition(values: np.ndarray) -> np.ndarray:
            return inverse * values if self.size == 1 else inverse @ values

        solution, direction = np.zeros_like(residual), precondition(residual)
        size = _dot(residual, direction)
        enough = _TOLERANCE * size
        for _ in range(_MAX_ITERATIONS):
            if not (live := size > enough).any():
                return torch.from_numpy(solution).to(right.device)
            image = (matrix @ direction.reshape(-1, residual.shape[-1])).reshape(residual.shape)
            step = np.divide(size, _dot(direction, image), out=np.zeros_like(size), where=live)
            solution += step * direction
            residual -= step * image
            preconditioned, before = precondition(residual), size
            size = _dot(residual, preconditioned)
            direction *= np.divide(size, before, out=np.zeros_like(size), where=live)
            direction += preconditioned
        raise ValueError(
            "The absorbed sets have too few rows in common to be told apart: their effects did "
            f"not settle in {_MAX_ITERATIONS:,} iterations. Absorb fewer or coarser sets."
        )

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        incidence, blocks = self.units.incidence, self._curvature.cpu().numpy()
        if self.size == 1:
            weighted = incidence * blocks[:, 0]
        else:
            incidence = sparse.kron(incidence, sparse.eye_array(self.size), "csr")
            rows = np.arange(len(blocks) + 1)
            weighted = sparse.bsr_array((blocks, rows[:-1], rows)).tocsr() @ incidence
        ridge = sparse.diags_array(self._ridge.flatten().cpu().numpy())
        return (incidence.T @ weighted + ridge).tocsr()


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("lkm,lkm->m", left, right)
