"""The output layer: each parameter is a constant plus weighted, centred hidden activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import torch
from torch import Tensor

from bayesdml._util.runtime import CHUNK_ELEMENTS, chunks
from bayesdml._util.threads import in_threads, overlapping
from bayesdml.network.units import Activations, Unit

# Features in a strip of the Hessian. Fewer would make each product less efficient.
_STRIP = 96
# Chunks of at least 4,000 rows hide the cost of a call for each unit.
_CHUNK_WIDTH = 100


@dataclass(frozen=True)
class Design:
    """Features (M, n) and the parameter that each feeds, `owner` (M,); the first P are ones."""

    features: Tensor
    owner: Tensor
    n_parameters: int

    @cached_property
    def _spans(self) -> list[tuple[int, slice]]:
        """The runs of hidden features that feed one parameter."""
        owners, counts = self.owner[self.n_parameters :].unique_consecutive(return_counts=True)
        edges = accumulate(counts.tolist(), initial=self.n_parameters)
        return list(zip(owners.tolist(), starmap(slice, pairwise(edges)), strict=True))

    def phi(self, weights: Tensor) -> Tensor:
        """Parameters (..., n, P) from weights (..., M)."""
        if not self._spans:
            return weights[..., None, :].expand(*weights.shape[:-1], self.features.shape[1], -1)
        # A plain matrix of draws makes one product, where a batch would make one for each.
        flat, n = weights.reshape(-1, weights.shape[-1]), self.features.shape[1]
        columns = list(flat[:, : self.n_parameters, None].expand(-1, -1, n).unbind(1))
        for p, span in self._spans:
            columns[p] = columns[p].addmm(flat[:, span], self.features[span])
        return torch.stack(columns, 1).view(*weights.shape[:-1], len(columns), n).mT

    def row_gradients(self, score: Tensor) -> Tensor:
        """Each row's gradient in the weights, (M, n), from its gradient in φ, (n, P)."""
        return self.features * score.T[self.owner]

    def gradient(self, score: Tensor) -> Tensor:
        """The summed gradient in the weights, (M,)."""
        hidden = (self.features[span] @ score[:, p].contiguous() for p, span in self._spans)
        return torch.cat([score.sum(0), *hidden])

    @overlapping
    def squared_gradients(self, *scores: Tensor) -> Tensor:
        """`gradient` of each score under the squared features, (scores, M)."""
        stacked = torch.stack([score.T for score in scores], 1)
        parts = [stacked.sum(2).T]
        for p, span in self._spans:
            strips = self.features[span].split(max(CHUNK_ELEMENTS // stacked.shape[2], 1))
            parts += [stacked[p] @ strip.square().T for strip in strips]
        return torch.cat(parts, 1)

    @overlapping
    def hessian(self, curvature: Tensor) -> Tensor:
        """The summed Hessian in the weights, (M, M), from the Hessians in φ, (n, P, P)."""
        size = self.n_parameters
        total = self.features.new_empty(len(self.owner), len(self.owner))
        total[:size, :size] = curvature.sum(0)
        for i, (p, span) in enumerate(self._spans):
            # Strips of a span need only the part of their block that is right of the diagonal.
            for start in range(span.start, span.stop, _STRIP):
                left = slice(start, min(start + _STRIP, span.stop))
                total[left, :size] = (curvature[:, p].T.contiguous() @ self.features[left].T).T
                for q, right in [(p, slice(start, span.stop)), *self._spans[i + 1 :]]:
                    weighted = self.features[left] * curvature[:, p, q].contiguous()
                    block = weighted @ self.features[right].T
                    total[left, right], total[right, left] = block, block.T
        total[:size, size:] = total[size:, :size].T
        return total


@dataclass(frozen=True)
class Network:
    """φ_p(x) = w_p + Σ_j w_j (h_j(x) − centre_j) over the hidden activations h_j that p owns.

    `weights` have the P constants first, and the prior N(`prior_mean`, `variance`). As the
    activations are centred, constant p is the mean of φ_p over the training rows.

    `scaled_by` (M,) numbers the random scale that multiplies each weight's prior spread, with −1
    for none. It is None where no weight has one.
    """

    units: tuple[Unit, ...]
    owner: Tensor
    centre: Tensor
    weights: Tensor
    prior_mean: Tensor
    variance: Tensor
    scaled_by: Tensor | None = None

    @cached_property
    def n_scales(self) -> int:
        return 0 if self.scaled_by is None else int(self.scaled_by.max()) + 1

    @property
    def n_parameters(self) -> int:
        return len(self.weights) - len(self.centre)

    @property
    def threads_pay(self) -> bool:
        """It has activations to compute, on the CPU, and no user's module among them."""
        plain = not any(unit.calls_module for unit in self.units)
        return bool(self.units) and plain and self.weights.is_cpu

    def design(self, inputs: Tensor) -> Design:
        """The output layer's features at inputs (d, n)."""
        features = stack_features(Activations(inputs), self.units, self.n_parameters)
        features[self.n_parameters :] -= self.centre[:, None]
        return Design(features, self.owner, self.n_parameters)

    def __call__(self, inputs: Tensor, rows: Tensor | None = None) -> Tensor:
        """Fitted parameters (n, P) at inputs (d, n), or at some `rows` of them."""
        if rows is not None:
            # A share at a time, since a copy of half the inputs may be large.
            return torch.cat([self(inputs[:, part]) for part in rows.split(CHUNK_ELEMENTS // 4)])
        return torch.cat(self._by_chunk(inputs, lambda design, _: design.phi(self.weights)))

    def recentred(self, inputs: Tensor, row_weights: Tensor) -> "Network":
        """The same function, with activations centred on these weighted rows."""
        size = self.n_parameters
        sums = self._by_chunk(
            inputs, lambda design, part: design.features[size:] @ row_weights[part]
        )
        shift = torch.stack(sums).sum(0) / row_weights.sum()
        weights = self.weights.index_add(0, self.owner[size:], shift * self.weights[size:])
        return replace(self, centre=self.centre + shift, weights=weights)

    def _by_chunk(self, inputs: Tensor, read: Callable[[Design, slice], Tensor]) -> list[Tensor]:
        results: list[Tensor] = []
        parts = list(chunks(inputs.shape[1], min(len(self.weights), _CHUNK_WIDTH)))
        in_threads(
            lambda part: read(self.design(inputs[:, part]), part),
            parts,
            results.append,
            self.threads_pay,
        )
        return results


@overlapping
def stack_features(activations: Activations, units: Sequence[Unit], constants: int) -> Tensor:
    """Rows of ones, then the units' activations, uncentred: (M, n)."""
    ones = activations.inputs.new_ones(constants, activations.inputs.shape[1])
    return torch.cat([ones, *(activations[unit] for unit in units)])
