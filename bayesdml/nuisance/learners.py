"""What cross-fitting asks of θ's learner and of the treatment's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.core.training import fit_network
from bayesdml.network import Architecture, Group, Network
from bayesdml.nuisance.folds import Fold
from bayesdml.nuisance.law import TreatmentLaw

Piece = TypeVar("Piece")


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
        return _BoundedNetwork(network, groups, inputs, *network(inputs[:, rows]).aminmax(dim=0))


@dataclass(frozen=True)
class _BoundedNetwork:
    """Beyond the values that it was trained to give, a network can be wrong by any amount."""

    network: Network
    groups: Sequence[Group]
    inputs: Tensor
    lowest: Tensor
    highest: Tensor

    def predict(self, rows: Tensor) -> Tensor:
        return self.network(self.inputs[:, rows]).clamp(self.lowest, self.highest)


@dataclass(frozen=True)
class KnownLaw:
    """The treatment's learner where there is nothing to learn."""

    law: TreatmentLaw

    def learn(self, fold: Fold, theta: ThetaModel) -> None:
        return None

    def assemble(self, folds: Sequence[Fold], pieces: Sequence[None]) -> TreatmentLaw:
        return self.law
