"""The output layer: each parameter is a constant plus weighted, centred hidden activations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.network.units import Activations, Unit


@dataclass(frozen=True)
class Design:
    """Features (M, n) and the parameter that each feeds, `owner` (M,); the first P are ones."""

    features: Tensor
    owner: Tensor
    n_parameters: int

    @cached_property
    def _selector(self) -> Tensor:
        return torch.nn.functional.one_hot(self.owner, self.n_parameters).T.to(self.features)

    def phi(self, weights: Tensor) -> Tensor:
        """Parameters (..., n, P) from weights (..., M)."""
        return ((weights[..., None, :] * self._selector) @ self.features).mT

    def row_gradients(self, score: Tensor) -> Tensor:
        """Each row's gradient in the weights, (M, n), from its gradient in φ, (n, P)."""
        return self.features * score.T[self.owner]

    def gradient(self, score: Tensor) -> Tensor:
        """The summed gradient in the weights, (M,)."""
        return (self.features @ score).gather(1, self.owner[:, None])[:, 0]

    def hessian(self, curvature: Tensor) -> Tensor:
        """The summed Hessian in the weights, (M, M), from the Hessians in φ, (n, P, P)."""
        size = self.n_parameters
        total = self.features.new_empty(len(self.owner), len(self.owner))
        total[:size, :size] = curvature.sum(0)
        owner, hidden = self.owner[size:], self.features[size:]
        owners, counts = (each.tolist() for each in owner.unique_consecutive(return_counts=True))
        ends = torch.tensor(counts).cumsum(0).tolist()
        spans = [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]
        inner = total[size:, size:]
        for i, (p, left) in enumerate(zip(owners, spans, strict=True)):
            total[size:, :size][left] = hidden[left] @ curvature[:, p]
            for q, right in zip(owners[i:], spans[i:], strict=True):
                block = (hidden[left] * curvature[:, p, q].contiguous()) @ hidden[right].T
                inner[left, right], inner[right, left] = block, block.T
        total[:size, size:] = total[size:, :size].T
        return total


@dataclass(frozen=True)
class Network:
    """φ_p(x) = w_p + Σ_j w_j (h_j(x) − centre_j) over the hidden activations h_j that p owns.

    `weights` have the P constants first, and the prior N(`prior_mean`, `variance`). As the
    activations are centred, constant p is the mean of φ_p over the training rows.
    """

    units: tuple[Unit, ...]
    owner: Tensor
    centre: Tensor
    weights: Tensor
    prior_mean: Tensor
    variance: Tensor

    @property
    def n_parameters(self) -> int:
        return len(self.weights) - len(self.centre)

    def design(self, inputs: Tensor) -> Design:
        """The output layer's features at inputs (d, n)."""
        features = stack_features(Activations(inputs), self.units, self.n_parameters)
        features[self.n_parameters :] -= self.centre[:, None]
        return Design(features, self.owner, self.n_parameters)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Fitted parameters (n, P) at inputs (d, n)."""
        parts = chunks(inputs.shape[1], len(self.weights))
        return torch.cat([self.design(inputs[:, part]).phi(self.weights) for part in parts])

    def recentred(self, inputs: Tensor, row_weights: Tensor) -> "Network":
        """The same function, with activations centred on these weighted rows."""
        size = self.n_parameters
        parts = chunks(inputs.shape[1], len(self.weights))
        sums = [self.design(inputs[:, part]).features[size:] @ row_weights[part] for part in parts]
        shift = torch.stack(sums).sum(0) / row_weights.sum()
        weights = self.weights.index_add(0, self.owner[size:], shift * self.weights[size:])
        return replace(self, centre=self.centre + shift, weights=weights)


def stack_features(activations: Activations, units: Sequence[Unit], constants: int) -> Tensor:
    """Rows of ones, then the units' activations, uncentred: (M, n)."""
    ones = activations.inputs.new_ones(constants, activations.inputs.shape[1])
    return torch.cat([ones, *(activations[unit] for unit in units)])
