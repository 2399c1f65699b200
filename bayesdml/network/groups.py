"""A hidden unit as a member of the output layer, with what its prior and the search need."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml.network.keys import Key, Shape
from bayesdml.network.units import Activations, Unit, curve_tables


@dataclass(frozen=True)
class Group:
    """A unit whose weights share the prior N(0, variance).

    Attributes:
        cost: The log Bayes factor that it must exceed to stay.
        inputs: Those that it singles out; none for a unit that reads them all.
    """

    unit: Unit
    key: Key
    cost: float
    variance: float
    inputs: tuple[int, ...] = ()
    weights: Tensor | None = None
    least_variance: float = 0.0


def output(groups: Iterable[Group], activations: Activations) -> Tensor:
    """The groups' part of the fitted function, (n,), up to a constant."""
    parts = (g.weights @ activations[g.unit] for g in groups if g.weights is not None)
    return sum(parts, activations.inputs.new_zeros(activations.inputs.shape[1]))


def score_without(
    groups: Iterable[Group], activations: Activations, score: Tensor, spread: Tensor
) -> Tensor:
    """Each row's gradient as it would be, to first order, with these groups left out."""
    part = output(groups, activations)
    return score - spread * (part - spread @ part / spread.sum().clamp(min=1e-150))


def input_unit(positions: Iterable[int]) -> Unit:
    return Unit("inputs", values=torch.tensor(list(positions)))


def curve_group(position: int, shape: str) -> Group:
    """One family of curves of one input, under the key that the search would give it."""
    unit = Unit("curves", (input_unit([position]),), curve_tables()[shape])
    return Group(unit, Shape(None, position, shape, 0), 0.0, 1.0, (position,))
