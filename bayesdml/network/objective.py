"""What a network is trained on, and the quadratic model of it that each step uses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.families import Likelihood, Rows
from bayesdml.network.layer import Design


class Objective(Protocol):
    """A per-row loss of P parameters, as a function of their values `phi`, (n, P)."""

    @property
    def n_terms(self) -> int:
        """How many of the parameters are θ; the rest are globals."""

    @property
    def orthogonal(self) -> bool:
        """Whether the expected Hessian between θ and the globals is zero."""

    @property
    def cluster(self) -> Tensor | None:
        """Each row's cluster as a code, (n,), where rows are not independent."""

    def take(self, index: slice | Tensor) -> Self: ...

    def start(self) -> Tensor:
        """A constant to start from, (P,)."""

    def loss(self, phi: Tensor) -> Tensor:
        """The loss, (n,)."""

    def derivatives(self, phi: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss (n,), its gradient (n, P) and its Hessian (n, P, P)."""


@dataclass(frozen=True)
class WeightedLoss:
    """A likelihood's negative log on given rows, times their sampling weights."""

    likelihood: Likelihood
    rows: Rows
    weights: Tensor | None = None
    cluster: Tensor | None = None

    @property
    def n_terms(self) -> int:
        return len(self.likelihood.terms)

    @property
    def orthogonal(self) -> bool:
        return self.likelihood.family.mean_only and self.rows.censored is None

    def take(self, index: slice | Tensor) -> Self:
        weights, cluster = (None if v is None else v[index] for v in (self.weights, self.cluster))
        return replace(self, rows=self.rows.take(index), weights=weights, cluster=cluster)

    def start(self) -> Tensor:
        return self.likelihood.start(self.rows, self.weights)

    def loss(self, phi: Tensor) -> Tensor:
        loss = self.likelihood.loss(phi, self.rows)
        return loss if self.weights is None else loss * self.weights

    def derivatives(self, phi: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        loss, score, hessian = self.likelihood.derivatives(phi, self.rows)
        w = self.weights
        if w is None:
            return loss, score, hessian
        return loss * w, score * w[:, None], hessian * w[:, None, None]

    def summed(self, phi: Tensor, at: Sequence[int] = ()) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The loss (n,), the score (n, P), the Hessians' sum (P, P), and their rows `at`."""
        loss, score, left, right = self.likelihood.factored(phi, self.rows)
        if (w := self.weights) is not None:
            loss, score, right = loss * w, score * w[:, None], right * w[:, None]
        # Each entry's rows lie together in memory.
        left, right = left.permute(2, 0, 1), right.permute(2, 0, 1)
        own = (left[list(at), None] * right).sum(2).permute(2, 0, 1)
        return loss, score, left.flatten(1) @ right.flatten(1).T, own


@dataclass(frozen=True)
class Expansion:
    """An objective's total `loss`, with each row's `score` (n, P) and `curvature` at some φ.

    Where only constants are fitted, `curvature` is already summed, (1, P, P), to bound memory.
    """

    loss: float
    score: Tensor
    curvature: Tensor

    def dispersion(self, parameters: list[int]) -> float:
        """Score variance over curvature: 1 for a true likelihood, else its temperature."""
        usable = [ratio for p in parameters if 0 < (ratio := self._dispersions[p]) < math.inf]
        return sum(usable) / len(usable) if usable else 1.0

    @cached_property
    def _dispersions(self) -> list[float]:
        return (self.score.square().sum(0) / self.curvature.diagonal(0, 1, 2).sum(0)).tolist()

    def per_row(self) -> tuple[Tensor, Tensor]:
        """Each parameter's mean squared score and mean curvature, both (P,)."""
        return self.score.square().mean(0), self.curvature.diagonal(0, 1, 2).sum(0) / len(
            self.score
        )

    def wary(self, dispersion: float) -> "Expansion":
        """With each row's curvature averaged with its squared score, which has the same mean."""
        outer = self.score[:, :, None] * self.score[:, None] / dispersion
        return replace(self, curvature=(self.curvature + outer) / 2)

    def hessian(self, design: Design, n_terms: int, coupled: bool, dispersion: float) -> Tensor:
        """A positive semi-definite Hessian in the weights, as near the observed one as can be."""
        for curvature in self._curvatures(n_terms, coupled, dispersion):
            hessian = design.hessian(curvature)
            # Duplicated features make it singular, which rounding can turn indefinite.
            hessian.diagonal().mul_(1 + 1e-10).add_(1e-200)
            if not torch.linalg.cholesky_ex(hessian).info:
                break
        return hessian

    def _curvatures(self, n_terms: int, coupled: bool, dispersion: float) -> Iterator[Tensor]:
        if coupled or n_terms == self.score.shape[1]:
            yield self.curvature
        if n_terms < self.score.shape[1]:
            separate = torch.zeros_like(self.curvature)
            separate[:, :n_terms, :n_terms] = self.curvature[:, :n_terms, :n_terms]
            observed = self.curvature.diagonal(0, 1, 2).sum(0)[n_terms:]
            outer = self.score[:, n_terms:].square().sum(0)
            # Far from its optimum a log scale looks flat; the floor keeps its step near 1.
            floor = torch.minimum(outer, self.score[:, n_terms:].sum(0).abs())
            bend = torch.where(observed > 0, torch.maximum(observed, floor), outer)
            separate.diagonal(0, 1, 2)[:, n_terms:] = bend / len(separate)
            yield separate
        if len(self.curvature) == 1:
            yield (self.score.T @ self.score)[None] / dispersion
        else:
            yield self.score[:, :, None] * self.score[:, None] / dispersion


class Profiled(ABC):
    """An objective whose rows are tied by further parameters, which it eliminates itself."""

    @abstractmethod
    def expand(self, phi: Tensor, per_row: bool) -> Expansion: ...


def expand(objective: Objective, phi: Tensor, per_row: bool) -> Expansion:
    """The objective's derivatives at φ (n, P)."""
    if isinstance(objective, Profiled):
        return objective.expand(phi, per_row)
    if per_row:
        loss, score, curvature = objective.derivatives(phi)
        return Expansion(float(loss.sum()), score, curvature)
    assert isinstance(objective, WeightedLoss)
    total, scores, bend = 0.0, [], phi.new_zeros(1, phi.shape[1], phi.shape[1])
    for part in chunks(len(phi), 2 * phi.shape[1]):
        loss, score, curvature, _ = objective.take(part).summed(phi[part])
        total, bend = total + float(loss.sum()), bend + curvature
        scores.append(score)
    return Expansion(total, torch.cat(scores), bend)
