"""θ's learner for the untreated trend, whose several parameters often follow x in the same way.

Richer places may start higher, grow faster and be hit harder by a recession. Grown apart, each
parameter would have to find that one shape from its own part of the data.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml.core.assignment import learning_objective
from bayesdml.core.problem import Problem
from bayesdml.network import Activations, Group, Network, Shared, Unit, input_unit, train
from bayesdml.network.keys import Shape
from bayesdml.nuisance.learners import BoundedNetwork

# Two parameters that correlate so much are worth the time of growing them again from one shape.
_ALIKE = 0.8
# A given unit stays if it repays this, and starts as a t-statistic of 30, from which it shrinks.
_COST, _START_VARIANCE = 1.0, 1e3
# Budgets for starting from every line, as for those that the treatment's model keeps.
_ROWS_PER_LINE, _MAX_LINES = 10, 100
# The treated often lie beyond their controls, so θ may leave its trained range by this share of it.
_MARGIN = 0.25


@dataclass(frozen=True)
class TrendLearner:
    """A `ThetaLearner`. With `levels`, the network has the outcome's level to learn as well."""

    problem: Problem
    levels: bool

    def learn(self, rows: Tensor) -> BoundedNetwork:
        problem, wiring = self.problem, self.problem.wiring
        objective = learning_objective(problem).take(rows)
        activations = Activations(problem.inputs[:, rows])

        def grown(start: list[Group]) -> tuple[Network, list[Group]]:
            given = dict.fromkeys(wiring.varying, start) if start else None
            return train(objective, activations, wiring, given)

        start = self._lines(len(rows)) if self.levels else []
        network, groups = grown(start)
        if (shape := self._common_shape(network, activations)) is not None:
            key = Shape(None, shape, "fitted", 0)
            network, groups = grown([*start, Group(shape, key, _COST, _START_VARIANCE)])
        lowest, highest = network(activations.inputs).aminmax(dim=0)
        # Under any other link, a small error beyond the range can be a large one in the mean.
        margin = _MARGIN * (highest - lowest) * problem.likelihood.theta_free_hessian
        return BoundedNetwork(network, groups, problem.inputs, lowest - margin, highest + margin)

    def _lines(self, count: int) -> list[Group]:
        """All covariates as they are. Levels dwarf the noise, and would use up growth's rounds."""
        wiring, columns = self.problem.wiring, self.problem.input_map.columns
        allowed = max(wiring.allowed, key=len)
        lines = [i for i in allowed if i == 0 or columns[i - 1] != columns[i]]
        if not 0 < len(lines) <= min(count / _ROWS_PER_LINE, _MAX_LINES):
            return []
        return [Group(input_unit(lines), Shared.LINES, _COST, _START_VARIANCE)]

    def _common_shape(self, network: Network, activations: Activations) -> Unit | None:
        """The output of the parameter that varies most, if it bends and another is like it."""
        if len(network.units) < 2:
            return None
        phi, size = network(activations.inputs), network.n_parameters
        spread = phi.std(0).where(torch.bincount(network.owner) > 1, 0.0)
        lead = int(spread.argmax())
        alike = (torch.corrcoef(phi.T)[lead].abs() > _ALIKE) & (spread > 0)
        owned = (network.owner[size:] == lead).split([len(activations[u]) for u in network.units])
        units = tuple(unit for unit, own in zip(network.units, owned, strict=True) if own[0])
        if alike.count_nonzero() < 2 or all(unit.kind == "inputs" for unit in units):
            return None
        return activations.standardised(units, network.weights[size:][network.owner[size:] == lead])
