"""The likelihood with the units' effects at their optimum, as an objective for a network.

For a normal or a Poisson outcome that removes them exactly. A logit is first conditioned on each
unit's sum in the largest set.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.absorption.conditional import Conditional, condition
from bayesdml.absorption.solution import Solution
from bayesdml.absorption.system import UnitSystem
from bayesdml.absorption.units import Units
from bayesdml.families import Likelihood
from bayesdml.network import WeightedLoss
from bayesdml.network.objective import Profiled

# Newton's decrement for each row, in units of the noise. Under the first, the last step is taken
# on the quadratic model alone.
_ROUGH, _EXACT = 1e-4, 1e-13
_MAX_STEPS, _MAX_HALVINGS = 50, 12
# Behind a link, the longest step of the index. A logarithm starts to bend well before that.
_LONGEST, _BENT = 4.0, 1.0
# The log mean, against the others', of a unit whose counts are all zero.
_NEVER = -30.0


def effect_positions(likelihood: Likelihood) -> list[int]:
    """The parameters to which effects are added: the intercept, and each first stage's."""
    return [p for p, name in enumerate(likelihood.terms) if name.split(" ~ ")[-1] == "Intercept"]


@dataclass(frozen=True, eq=False)
class AbsorbedLoss(Profiled):
    """`rowwise` with an effect for each of the `units`. Its φ does not hold them."""

    rowwise: WeightedLoss
    units: Units
    _last: list[Tensor] = field(default_factory=list, init=False)

    @property
    def n_terms(self) -> int:
        return self.rowwise.n_terms

    @property
    def orthogonal(self) -> bool:
        return True

    @property
    def cluster(self) -> Tensor | None:
        return self.rowwise.cluster

    def take(self, index: slice | Tensor) -> Self:
        return type(self)(self.rowwise.take(index), self.units.take(index))

    def start(self) -> Tensor:
        return self.rowwise.start()

    def loss(self, phi: Tensor) -> Tensor:
        """Only its sum means anything, since a unit's rows share their loss."""
        return phi.new_full(phi.shape[:1], self.expand(phi, False).loss / len(phi))

    def derivatives(self, phi: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """With the effects held at their optimum."""
        found = self.solve(phi, per_row=True)
        return phi.new_full(phi.shape[:1], found.loss / len(phi)), found.score, found.curvature

    def expand(self, phi: Tensor, per_row: bool) -> Solution:
        """Newton's method, from where the last call ended."""
        start = self._last[0] if self._last else self._cold
        quadratic = self._family == "normal" and not self.rowwise.likelihood.globals
        here, step = self._newton(phi, start, per_row, math.inf if quadratic else _ROUGH)
        if not step.isfinite().all():
            return here
        self._last[:] = [here.effects + step]
        moves = self.units.spread(step)
        change = (moves[:, None] @ here.coupling)[:, 0]
        loss = here.loss + float((here.score[:, here.at] * moves).sum()) / 2
        return replace(here, loss=loss, score=here.score + change)

    def solve(self, phi: Tensor, per_row: bool = False) -> Solution:
        """To rounding error, and the same whatever was asked before."""
        return self._newton(phi, self._cold, per_row, _EXACT)[0]

    def at(self, phi: Tensor, effects: Tensor, per_row: bool) -> Solution:
        """The expansion at these effects, whether or not they are the best."""
        rowwise, positions, conditional = self.rowwise, self._positions, None
        phi = phi.clone()
        phi[:, positions] += self.units.spread(effects)
        total, size = 0.0, phi.shape[1]
        if self._family == "logit":
            eta = rowwise.likelihood.index(phi, rowwise.rows)
            conditional = condition(eta, rowwise.rows.outcome, self.units.codes[:, 0])
            phi[:, 0] += conditional.offset
            weights = 1.0 if rowwise.weights is None else rowwise.weights
            total = float((conditional.loss * weights).sum())
        score, coupling = torch.empty_like(phi), phi.new_empty(len(phi), len(positions), size)
        curvature = phi.new_zeros(len(phi) if per_row else 1, size, size)
        for part in chunks(len(phi), size**2 // 4 if per_row else 2 * size):
            if per_row:
                loss, score[part], curvature[part] = self.rows_at(phi, conditional, part)
                coupling[part] = curvature[part][:, positions]
            else:
                loss, score[part], hessian, coupling[part] = self._summed(phi, conditional, part)
                curvature += hessian
            total += float(loss.sum())
        system = UnitSystem(self.units, coupling[..., positions])
        return Solution(
            total, score, curvature, phi, effects, positions, coupling, system, conditional
        )

    def rows_at(
        self, phi: Tensor, conditional: Conditional | None, part: slice
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Some rows' loss, score and curvature, at a φ that holds the effects."""
        loss, score, hessian = self.rowwise.take(part).derivatives(phi[part])
        size = self.n_terms
        hessian[:, :size, size:] = hessian[:, size:, :size] = 0
        if conditional is not None:
            extra = (conditional.stretch[part] - 1) / hessian[:, 0, 0].clamp(min=1e-300)
            hessian += (hessian[:, 0] * extra[:, None])[:, :, None] * hessian[:, None, 0]
        return loss, score, hessian

    def _summed(
        self, phi: Tensor, conditional: Conditional | None, part: slice
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`rows_at` with the curvatures added up, and then their rows for the effects."""
        loss, score, hessian, coupling = self.rowwise.take(part).summed(phi[part], self._positions)
        size = self.n_terms
        hessian[:size, size:] = hessian[size:, :size] = coupling[..., size:] = 0
        if conditional is not None:
            own, stretch = coupling[:, 0], conditional.stretch[part]
            hessian += own.T * ((stretch - 1) / own[:, 0].clamp(min=1e-300)) @ own
            coupling = coupling * stretch[:, None, None]
        return loss, score, hessian, coupling

    @cached_property
    def informative(self) -> Tensor:
        """Flags (n,) the rows that say anything about the slopes."""
        y, weights = self.rowwise.rows.outcome, self.rowwise.weights
        ends = {"poisson": (0.0,), "logit": (0.0, 1.0)}.get(self._family, ())
        live = torch.ones_like(y, dtype=torch.bool) if weights is None else weights > 0
        return self.units.informative(y, ends, live)

    def _newton(
        self, phi: Tensor, effects: Tensor, per_row: bool, tolerance: float
    ) -> tuple[Solution, Tensor]:
        """The last expansion, and the step that is left."""
        here, swept = self.at(phi, effects, per_row), False
        for _ in range(_MAX_STEPS):
            score, own = here.score[:, here.at], here.coupling[..., here.at].diagonal(0, 1, 2)
            if not (score.isfinite().all() and own.isfinite().all()):
                return here, torch.full_like(effects, torch.nan)
            gradient = self.units.sums(score)
            step = -here.system.solve(gradient[..., None])[..., 0]
            noise = (score.square().sum(0) / own.sum(0)).nan_to_num(0.0).max()
            if not -(gradient * step).sum() > tolerance * len(phi) * noise:
                break
            reach = float(self.units.spread(step)[:, 0].abs().max()) * (self._family != "normal")
            swept = self._family == "poisson" and reach > _BENT and not swept
            step = self._sweep(here) if swept else step * min(1.0, _LONGEST / (reach + 1e-300))
            for _ in range(_MAX_HALVINGS):
                there = self.at(phi, here.effects + step, per_row)
                if there.loss <= here.loss + 1e-12 * abs(here.loss):
                    break
                step = step / 2
            else:
                return here, torch.zeros_like(step)
            here, gain = there, here.loss - there.loss
            if not gain > 1e-15 * abs(here.loss):
                return here, torch.zeros_like(step)
        return here, step

    def _sweep(self, here: Solution) -> Tensor:
        """Scale each set's means in turn to its counts, which no size of gap can overshoot."""
        mean = here.coupling[:, 0, 0]
        counts = self.units.sums(mean - here.score[:, 0])
        step = torch.zeros_like(here.effects)
        for span, codes in zip(self.units.spans, self.units.codes.T, strict=True):
            ratio = (counts / self.units.sums(mean))[span].log().nan_to_num(0.0, 0.0, _NEVER)
            step[span, 0] = ratio * (self._cold[span, 0] == 0)
            mean = mean * step[codes, 0].exp()
        return step

    @cached_property
    def _cold(self) -> Tensor:
        y = self.rowwise.rows.outcome
        effects = y.new_zeros(self.units.count, len(self._positions))
        if self._family == "poisson":
            weights = self.rowwise.weights
            effects[self.units.sums(y if weights is None else y * weights) == 0, 0] = _NEVER
        return effects

    @cached_property
    def _positions(self) -> list[int]:
        return effect_positions(self.rowwise.likelihood)

    @property
    def _family(self) -> str:
        return self.rowwise.likelihood.family.name
