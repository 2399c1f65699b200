"""Which units each row belongs to, and sums over them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, permutations

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.network import Design

# Entries in a row up to which summing column by column is the faster.
_SHORT = 8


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
        total = values.new_zeros(self.count, *values.shape[1:])
        for codes in self._by_set:
            add_rows(total, codes, values)
        return total

    def spread(self, table: Tensor, rows: slice | Tensor = slice(None)) -> Tensor:
        """Each row's total over its units: (n, ...) from (L, ...)."""
        first, *others = self._by_set[:, rows]
        return sum((table[codes] for codes in others), table[first])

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
    def links(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every pair of units that a row joins, sorted by the first: the row, and the second unit.

        The third result (L + 1,) is where each first unit's pairs start.
        """
        codes = self._by_set.cpu().numpy()
        own, other = (np.concatenate(each) for each in zip(*permutations(codes, 2), strict=True))
        order = own.argsort(kind="stable")
        starts = np.searchsorted(own[order], np.arange(self.count + 1))
        return order % codes.shape[1], other[order], starts

    @cached_property
    def _by_set(self) -> Tensor:
        return self.codes.T.contiguous()


def add_rows(total: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """`index_add_` on the first axis, which is far faster on vectors than on short rows."""
    if values[:1].numel() > _SHORT:
        return total.index_add_(0, index, values)
    for column, own in zip(
        total.view(len(total), -1).T, values.reshape(len(values), -1).T, strict=True
    ):
        column.index_add_(0, index, own)
    return total
