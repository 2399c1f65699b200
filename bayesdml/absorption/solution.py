"""A likelihood's derivatives at the best effects, and how those effects adapt to a change in φ."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bayesdml.absorption.conditional import Conditional
from bayesdml.absorption.system import UnitSystem
from bayesdml.network import Design
from bayesdml.network.objective import Expansion


@dataclass(frozen=True)
class Solution(Expansion):
    """The expansion at the best `effects` (L, K), with them profiled out of its Hessian.

    Attributes:
        phi: (n, P), with the effects and any `conditional` offsets in it.
        coupling: Each row's Hessian between the K parameters `at` and all P, (n, K, P).
    """

    phi: Tensor
    effects: Tensor
    at: list[int]
    coupling: Tensor
    system: UnitSystem
    conditional: Conditional | None

    @cached_property
    def residual_share(self) -> float:
        """What the effects leave of the scores' variance."""
        own = self.coupling[:, 0, self.at[0]]
        leverage = own * self.system.units.spread(1 / self.system.blocks[:, 0, 0])
        return max(1 - float(own @ leverage.clamp(max=1) / own.sum()), 0.05)

    def dispersion(self, parameters: list[int]) -> float:
        return super().dispersion(parameters) / self.residual_share

    def wary(self, dispersion: float) -> Expansion:
        """These three likelihoods are never nearly linear."""
        return self

    def hessian(self, design: Design, n_terms: int, coupled: bool, dispersion: float) -> Tensor:
        whole = super().hessian(design, n_terms, False, dispersion)
        cross = self.effects.new_zeros(*self.effects.shape, len(design.owner))
        self.system.units.add_cross(cross, design, self.coupling, slice(None))
        explained = self._explained(self.centred(cross))
        # Rounding would leave a feature that the effects span with a negative curvature.
        return whole - (explained + explained.T) / 2 + 1e-9 * whole.diagonal().diag()

    def _explained(self, cross: Tensor) -> Tensor:
        return cross.flatten(0, 1).T @ self.system.solve(cross).flatten(0, 1)

    def centred(self, cross: Tensor) -> Tensor:
        """`cross` (L, K, m) for effects of mean zero, which leave the intercepts their meaning."""
        own, first = self.system.units.sums(self.coupling[..., self.at]), self.system.units.spans[0]
        return cross - own @ torch.linalg.solve_ex(own[first].sum(0), cross[first].sum(0))[0]

    @cached_property
    def responses(self) -> Tensor:
        """How far the effects fall as each parameter rises by one in every row, (L, K, P)."""
        return self.system.solve(self.system.units.sums(self.coupling))

    @cached_property
    def information(self) -> Tensor:
        """About a constant φ, (P, P), once effects of mean zero have adapted to it."""
        cross = self.centred(self.system.units.sums(self.coupling))
        return self.curvature.sum(0) - self._explained(cross)

    def per_row(self) -> tuple[Tensor, Tensor]:
        noise, bend = super().per_row()
        slopes = [p for p in range(len(noise)) if p not in self.at]
        noise[slopes] = self.net(self.score[:, None])[:, 0, slopes].square().mean(0)
        cross = self.system.units.sums(self.coupling)
        bend[slopes] -= (cross * self.responses).sum((0, 1))[slopes] / len(self.score)
        return noise, bend

    def adapted(self, changes: Tensor) -> Tensor:
        """Changes of φ, (n, P, m), with the effects' own response in them."""
        units, adapted = self.system.units, changes.clone()
        adapted[:, self.at] -= units.spread(self.system.solve(units.sums(self.coupling @ changes)))
        return adapted

    def net(self, derivatives: Tensor, rows: slice = slice(None)) -> Tensor:
        """Derivatives in φ, (n, ·, P) or fewer, as they are when the effects adapt to it."""
        responses = self.system.units.spread(self.responses, rows)[..., : derivatives.shape[-1]]
        return derivatives - derivatives[..., self.at] @ responses
