"""Each unit's effect as predictions use it, with its own doubt."""

from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from bayesdml.absorption.linear import LinearEffects, crossed
from bayesdml.absorption.system import UnitSystem
from bayesdml.absorption.units import Units
from bayesdml.network import Network, WeightedLoss

# Rounds of a Newton step and of MacKay's update of the effects' variance.
_ROUNDS = 15
# A unit with no count is credited with this much of one, as under Jeffreys's prior.
_LEAST_COUNT = 0.5
# A prime number of normal quantiles, and a stride that starts each unit elsewhere among them.
_DEVIATES, _STRIDE = 65_537, 40_503


@dataclass(frozen=True, eq=False)
class PredictedEffects:
    """The `linear` effects for any rows. With `logged`, they multiply the mean."""

    linear: LinearEffects
    logged: bool

    def added(self, phi: Tensor, weights: Tensor, within_sets: Tensor) -> Tensor:
        """φ (draws, n, P) at weights (draws, M), with the effects of units (n, S) in it.

        A negative unit gets its set's average effect. A single draw is taken for the mean.
        """
        own, phi = self.linear, phi.clone()
        change = weights[:, : len(own.weights)] - own.weights
        draws = torch.arange(len(weights), device=phi.device)[:, None]
        for span, codes in zip(own.units.spans, within_sets.T, strict=True):
            at, seen = codes.clamp(min=0) + span.start, (codes >= 0)[:, None]
            effects = own.effects[at] + (own.slopes[at] @ change.T).movedim(-1, 0)
            if len(weights) > 1:
                noise = _deviates().to(phi)[(draws + _STRIDE * at) % _DEVIATES]
                effects[..., 0] += noise * own.variance[at, 0].sqrt()
            phi[..., own.at] += effects if seen.all() else effects.where(seen, self._average(span))
        return phi

    def _average(self, span: slice) -> Tensor:
        own = self.linear
        rows = own.units.sums(own.effects.new_ones(len(own.units.codes)))[span]
        average = rows @ own.effects[span] / rows.sum()
        if self.logged:
            average[0] = (own.effects[span, 0] + (rows / rows.sum()).log()).logsumexp(0)
        return average


def of_counts(linear: LinearEffects, y: Tensor) -> LinearEffects:
    """Poisson effects that are finite where all of a unit's counts are zero."""
    effects, variance = linear.effects.clone(), linear.variance.clone()
    empty, units = linear.units.sums(y) == 0, linear.units
    # Against the average unit of their set, which expects this many in a row.
    for span in units.spans:
        rows, level = units.sums(torch.ones_like(y))[span], effects[span, 0]
        average = (level + (rows / len(y)).log()).logsumexp(0)
        least = average + (_LEAST_COUNT / (_LEAST_COUNT + rows * y.mean())).log()
        effects[span, 0] = least.where(empty[span], level)
    variance[empty, 0] = 1 / _LEAST_COUNT
    return replace(linear, effects=effects, variance=variance)


def shrunk(
    objective: WeightedLoss, units: Units, at: list[int], network: Network, inputs: Tensor
) -> LinearEffects:
    """The effects' mode under a normal prior for each set, whose variance is learnt.

    This serves where a unit's own estimate may be infinite, or the likelihood has no effects.
    """
    bare = network(inputs)
    effects, precision = bare.new_zeros(units.count, len(at)), None
    for _ in range(_ROUNDS):
        phi = bare.clone()
        phi[:, at] += units.spread(effects)
        _, score, hessian = objective.derivatives(phi)
        score, coupling = score[:, at], hessian[:, at]
        own = coupling[..., at]
        own.diagonal(0, 1, 2).relu_()
        dispersion = 1.0
        if objective.likelihood.quasi:
            dispersion = float(score[:, 0].square().sum() / own[:, 0, 0].sum())
        # With the squared score, a loss that is flat in its tails does not overshoot.
        own = (own + score[:, :, None] * score[:, None] / dispersion) / 2
        if precision is None:
            precision = own.diagonal(0, 1, 2).mean(0).repeat(units.count, 1)
        system = UnitSystem(units, own, precision)
        gradient = units.sums(score) + precision * effects
        effects = effects - system.solve(gradient[..., None])[..., 0]
        variance = system.variance.diagonal(0, 1, 2)
        for span in units.spans:
            freedom = (1 - precision[span] * variance[span]).sum(0).clamp(min=1e-9)
            precision[span] = dispersion * freedom / effects[span].square().sum(0).clamp(min=1e-150)
    slopes = -system.solve(crossed(units, coupling, network, inputs))
    return LinearEffects(units, at, network.weights, effects, slopes, variance * dispersion)


@cache
def _deviates() -> Tensor:
    order = torch.randperm(_DEVIATES, generator=torch.Generator().manual_seed(0))
    return torch.special.ndtri((order.double() + 0.5) / _DEVIATES)
