"""How θ enters a family: the linear map to its indices, and the chain rule back.

A likelihood depends on φ only through a few *inputs* per row: the indices, then the globals.
Autograd works on those, and a layout carries the result back to φ.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .rows import Rows


@dataclass(frozen=True)
class Layout:
    """θ's names and roles (see `Likelihood`), and the number of indices made from it.

    This base is the layout of a loss, which takes θ as it is.
    """

    terms: tuple[str, ...]
    slopes: tuple[int, ...]
    intercept_of: tuple[tuple[int, int] | None, ...]
    index_count: int

    def inputs(self, phi: Tensor, rows: Rows) -> list[Tensor]:
        """The indices and then the unconstrained globals, broadcast to one shape (..., n)."""
        return _broadcast_over_rows(phi.unbind(-1), rows)

    def pull_gradient(self, gradient: Tensor, rows: Rows) -> Tensor:
        """(..., n, U) in the inputs to (..., n, P) in φ."""
        return gradient

    def pull_hessian(self, hessian: Tensor, rows: Rows) -> Tensor:
        """(..., n, U, U) in the inputs to (..., n, P, P) in φ."""
        return hessian


class ScalarIndices(Layout):
    """Each index is its own intercept plus its own slopes times t."""

    def inputs(self, phi: Tensor, rows: Rows) -> list[Tensor]:
        columns, treatments = iter(phi.unbind(-1)), rows.t.unbind(-1)
        indices = []
        for _ in range(self.index_count):
            index = next(columns)
            for treatment in treatments:
                index = torch.addcmul(index, next(columns), treatment)
            indices.append(index)
        if rows.offset is not None:
            indices[0] = indices[0] + rows.offset
        return _broadcast_over_rows([*indices, *columns], rows)

    def pull_gradient(self, gradient: Tensor, rows: Rows) -> Tensor:
        return self._pull(gradient.movedim(-1, 0), rows).movedim(0, -1)

    def pull_hessian(self, hessian: Tensor, rows: Rows) -> Tensor:
        half = self._pull(hessian.movedim((-1, -2), (0, 1)), rows)
        return self._pull(half.transpose(0, 1), rows).movedim((0, 1), (-2, -1))

    def _pull(self, values: Tensor, rows: Rows) -> Tensor:
        """Spread the first axis from inputs to φ: an index's entry v becomes (v, v·t)."""
        t = rows.t.movedim(-1, 0)
        t = t[:, *[None] * (values.ndim - t.ndim)]
        pieces = []
        for position, value in enumerate(values.split(1)):
            pieces += [value, value * t] if position < self.index_count else [value]
        return torch.cat(pieces)


class Utilities(Layout):
    """Alternative j's index is its intercept (0 for the first) plus tastes times its attributes."""

    def inputs(self, phi: Tensor, rows: Rows) -> list[Tensor]:
        intercepts = torch.nn.functional.pad(phi[..., : self.index_count - 1], (1, 0))
        tastes = phi[..., None, self.index_count - 1 : len(self.terms)]
        utilities = intercepts + (tastes * rows.t).sum(-1)
        others = phi[..., len(self.terms) :].unbind(-1)
        return list(torch.broadcast_tensors(*utilities.unbind(-1), *others))

    def pull_gradient(self, gradient: Tensor, rows: Rows) -> Tensor:
        return self._pull(gradient.unsqueeze(-2), rows.t).squeeze(-2)

    def pull_hessian(self, hessian: Tensor, rows: Rows) -> Tensor:
        return self._pull(self._pull(hessian, rows.t).mT, rows.t)

    def _pull(self, values: Tensor, t: Tensor) -> Tensor:
        utilities, others = (values[..., : self.index_count], values[..., self.index_count :])
        return torch.cat([utilities[..., 1:], utilities @ t, others], -1)


def _broadcast_over_rows(inputs: Sequence[Tensor], rows: Rows) -> list[Tensor]:
    one_per_row = rows.t.new_empty(()).expand(rows.t.shape[:-1])
    return list(torch.broadcast_tensors(*inputs, one_per_row)[:-1])


def scalar_indices(indices: Sequence[str], treatments: Sequence[str]) -> Layout:
    terms: list[str] = []
    intercept_of: list[tuple[int, int] | None] = []
    for index in indices:
        prefix = "" if index == "eta" else f"{index}:"
        intercept_of += [None, *((len(terms), column) for column in range(len(treatments)))]
        terms += [prefix + term for term in ("Intercept", *treatments)]
    slopes = tuple(i for i, intercept in enumerate(intercept_of) if intercept is not None)
    return ScalarIndices(tuple(terms), slopes, tuple(intercept_of), len(indices))


def utilities(alternatives: Sequence[str], attributes: Sequence[str]) -> Layout:
    terms = (*(f"Intercept[{name}]" for name in alternatives[1:]), *attributes)
    slopes = tuple(range(len(alternatives) - 1, len(terms)))
    return Utilities(terms, slopes, (None,) * len(terms), len(alternatives))


def loss_parameters(theta_dim: int) -> Layout:
    terms = tuple(f"theta{i}" for i in range(theta_dim))
    return Layout(terms, tuple(range(1, theta_dim)) or (0,), (None,) * theta_dim, theta_dim)
