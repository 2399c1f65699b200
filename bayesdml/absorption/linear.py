"""The units' effects as a linear function of a network's weights, around their fitted values.

That is exact for a normal outcome. Otherwise the row-by-row likelihood then agrees with the
profiled one to second order, so the samplers and the bootstrap need know nothing of units.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.absorption.profile import AbsorbedLoss
from bayesdml.absorption.units import Units
from bayesdml.network import Design, Network


@dataclass(frozen=True)
class _TiedDesign(Design):
    """Feature i has the weight numbered `tie[i]`, one of `width`, and φ is moved by `base`."""

    tie: Tensor
    width: int
    base: Tensor

    def phi(self, weights: Tensor) -> Tensor:
        return super().phi(weights[..., self.tie]) + self.base

    def row_gradients(self, score: Tensor) -> Tensor:
        return self._untied(super().row_gradients(score))

    def gradient(self, score: Tensor) -> Tensor:
        return self._untied(super().gradient(score))

    def hessian(self, curvature: Tensor) -> Tensor:
        return self._untied(self._untied(super().hessian(curvature)).T)

    def _untied(self, values: Tensor) -> Tensor:
        # The first rows are the weights' own, in order.
        return values[: self.width].index_add(0, self.tie[self.width :], values[self.width :])


@dataclass(frozen=True, eq=False)
class LinearEffects:
    """At weights w, the effects on the parameters `at` are `effects` + `slopes`·(w − `weights`).

    Attributes:
        effects, slopes: (L, K) and (L, K, M).
        variance: Of each effect given the weights, (L, K).
        offset: For a conditional logit, each row's own addition to its index, (n,).
        stretch, jacobian: A conditional logit's index moves so many times as far as the plain one,
            whose derivative in φ is (n, P). Its log-likelihood is to be divided by as much.
    """

    units: Units
    at: list[int]
    weights: Tensor
    effects: Tensor
    slopes: Tensor
    variance: Tensor
    offset: Tensor | None = None
    stretch: float = 1.0
    jacobian: Tensor | None = None

    def at_rows(self, rows: slice | Tensor) -> Tensor:
        """What is added to some fitted rows' parameters at `weights`, (n, K)."""
        added = self.units.spread(self.effects, rows)
        if self.offset is not None:
            added[:, 0] += self.offset[rows]
        return added

    def design(self, plain: Design, rows: slice | Tensor) -> Design:
        """The design of some of the fitted rows, with their effects in it."""
        moves = self.units.spread(self.slopes, rows).permute(1, 2, 0).contiguous()
        base = plain.features.new_zeros(moves.shape[-1], plain.n_parameters)
        base[:, self.at] = self.at_rows(rows)
        if self.jacobian is not None:
            jacobian = self.jacobian[rows].T
            index = plain.features * jacobian[plain.owner] + (moves * jacobian[self.at, None]).sum(
                0
            )
            moves[0] += (self.stretch - 1) * index
        base[:, self.at] -= (self.weights @ moves).T
        numbers = torch.arange(len(plain.owner), device=plain.owner.device)
        features, owners, tie = [plain.features.clone()], [plain.owner], [numbers]
        for p, move in zip(self.at, moves, strict=True):
            own = (plain.owner == p) & (numbers >= plain.n_parameters)
            features[0][own] += move[own]
            features.append(move[~own])
            owners.append(torch.full_like(numbers[~own], p))
            tie.append(numbers[~own])
        joined = torch.cat(features), torch.cat(owners), plain.n_parameters
        return _TiedDesign(*joined, torch.cat(tie), len(numbers), base)


def linearise(objective: AbsorbedLoss, network: Network, inputs: Tensor) -> LinearEffects:
    """Around the network's weights, on the objective's rows, whose inputs are (d, n)."""
    found = objective.solve(network(inputs))
    slopes = -found.system.solve(
        found.centred(crossed(found.system.units, found.coupling, network, inputs))
    )
    variance = found.system.variance.diagonal(0, 1, 2) / found.residual_share
    fields = objective.units, found.at, network.weights, found.effects, slopes, variance
    if found.conditional is None:
        return LinearEffects(*fields)
    own = found.coupling[:, 0, 0]
    stretch = float(own.sum() / (own / found.conditional.stretch).sum())
    jacobian = (found.coupling[:, 0] / own[:, None]).nan_to_num(0.0, 0.0, 0.0)
    return LinearEffects(*fields, found.conditional.offset, stretch, jacobian)


def crossed(units: Units, coupling: Tensor, network: Network, inputs: Tensor) -> Tensor:
    """The Hessian between the effects and the network's weights, (L, K, M)."""
    total = inputs.new_zeros(units.count, coupling.shape[1], len(network.weights))
    for part in chunks(inputs.shape[1], len(network.weights)):
        units.add_cross(total, network.design(inputs[:, part]), coupling, part)
    return total
