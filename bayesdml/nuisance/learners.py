"""What cross-fitting asks of θ's learner and of the treatment's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from bayesdml.absorption import AbsorbedLoss
from bayesdml.core.problem import Problem
from bayesdml.core.training import fit_network, objective_on
from bayesdml.network import Architecture, Group, Network
from bayesdml.nuisance.folds import Fold
from bayesdml.nuisance.law import TreatmentLaw

Piece = TypeVar("Piece")

# A slope's far tails begin as far beyond these quantiles as those are apart.
_TAIL = 0.01
# They stay if their gain in fit is this many times its own root sum of squares, which takes at
# least six rows.
_TAIL_Z = 2.4


class ThetaModel(Protocol):
    """θ as learnt from one fold's training rows."""

    @property
    def groups(self) -> Sequence[Group]:
        """The hidden units that it uses, which the treatment's learner should not miss."""

    def predict(self, rows: Tensor) -> Tensor:
        """φ at these rows, (rows, P)."""


class ThetaLearner(Protocol):
    def learn(self, rows: Tensor) -> ThetaModel: ...


class LawLearner(Protocol[Piece]):
    """Learns T's law given X a fold at a time, and joins the pieces."""

    def learn(self, fold: Fold, theta: ThetaModel) -> Piece: ...

    def assemble(self, folds: Sequence[Fold], pieces: Sequence[Piece]) -> TreatmentLaw: ...


@dataclass(frozen=True)
class NetworkTheta:
    """θ's learner: the grown network, with any `architecture` beside it."""

    problem: Problem
    architecture: Architecture | None

    def learn(self, rows: Tensor) -> ThetaModel:
        network, groups = fit_network(self.problem, rows, self.architecture)
        inputs = self.problem.inputs
        return BoundedNetwork(
            network, groups, inputs, *self._bounds(network(inputs[:, rows]), rows)
        )

    def _bounds(self, phi: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The range of the fitted φ, less any far tail of a slope that only a few rows ask for."""
        objective, (lowest, highest) = self.problem.objective.take(rows), phi.aminmax(dim=0)
        for p in set(self.problem.wiring.varying) & set(self.problem.likelihood.slopes):
            low, high = phi[:, p].quantile(phi.new_tensor([_TAIL, 1 - _TAIL]))
            fence = (
                torch.maximum(2 * low - high, lowest[p]),
                torch.minimum(2 * high - low, highest[p]),
            )
            if fence[0] > lowest[p] or fence[1] < highest[p]:
                whole, fenced = objective_on(self.problem, rows), phi.clone()
                effects = whole.solve(phi).phi - phi if isinstance(whole, AbsorbedLoss) else 0.0
                fenced[:, p].clamp_(*fence)
                gain = objective.loss(fenced + effects) - objective.loss(phi + effects)
                if gain.sum() < _TAIL_Z * gain.norm():
                    lowest[p], highest[p] = fence
        return lowest, highest


@dataclass(frozen=True)
class BoundedNetwork:
    """Beyond the values that it was trained to give, a network can be wrong by any amount."""

    network: Network
    groups: Sequence[Group]
    inputs: Tensor
    lowest: Tensor
    highest: Tensor

    def predict(self, rows: Tensor) -> Tensor:
        return self.network(self.inputs, rows).clamp(self.lowest, self.highest)


@dataclass(frozen=True)
class KnownLaw:
    """The treatment's learner where there is nothing to learn."""

    law: TreatmentLaw

    def learn(self, fold: Fold, theta: ThetaModel) -> None:
        return None

    def assemble(self, folds: Sequence[Fold], pieces: Sequence[None]) -> TreatmentLaw:
        return self.law
