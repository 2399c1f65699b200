"""A chain whose trajectories run on a normal approximation, where they have a closed form.

Hamilton's flow on N(0, I) is a rotation, and a quarter turn takes any state to the momentum that
was drawn for it. The model's exact density accepts or refuses that end, as in Liu's (2001)
surrogate transition, which makes this an independence sampler. The ends do not depend on the state,
so many are weighed in one pass through the likelihood, and none needs a gradient.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import StudentT

from bayesdml._util.runtime import CHUNK_ELEMENTS
from bayesdml.inference.svi import run_svi
from bayesdml.inference.whitening import Whitened

# The scales' posterior is further from normal, so their ends have a t's tails.
_SCALE_FREEDOM = 12.0
# Ends from which the chain's mixing is foreseen, and the ends in one pass at most.
_PROBES, _LARGEST_PASS = 256, 128
# Turns to a draw are the fewest that make so many draws worth an independent one. Past the most
# turns, the model's gradient is the better guide.
_AUTOCORRELATION_TIME, _MOST_TURNS = 1.2, 16
# The probes miss rare ends at which a chain sticks. Those are commoner on few rows, where turns
# are cheap, so a draw takes at least this many turns, and this many turns times rows.
_LEAST_TURNS, _LEAST_TURN_ROWS = 3, 4_000
# The spread of the weights' log density about the normal's, at which half the turns are refused.
_NEARLY_NORMAL = 0.95


class _End(NamedTuple):
    """Where a turn ends, the model's log density there, and the energy of the momentum."""

    u: Tensor
    log_density: float
    kinetic: float

    @property
    def excess(self) -> float:
        """The log of the model's density over that with which this end is proposed."""
        return self.log_density + self.kinetic


@dataclass(frozen=True)
class QuarterTurns:
    """`turns` transitions to a draw, on a normal of unit variance around the weights' `centre`."""

    posterior: Whitened
    centre: Tensor
    turns: int = _LEAST_TURNS

    def __call__(
        self, warmup: int, draws: int, advance: Callable[[], object] | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Draws of u (draws, F), and their statistics. Draws from torch's generator."""
        states, records, total = [], [], warmup + draws
        (here,) = self.ends(1)
        for start in range(0, total, step := max(self._pass // self.turns, 1)):
            ends = self.ends(self.turns * min(step, total - start))
            for k, (end, luck) in enumerate(
                zip(ends, torch.rand(len(ends), dtype=torch.float64).log().tolist(), strict=True), 1
            ):
                if (k - 1) % self.turns == 0:
                    energy = end.kinetic - here.log_density
                here = end if luck < end.excess - here.excess else here
                if k % self.turns == 0:
                    states.append(here.u.clone())
                    records.append((here.log_density, energy))
                    if advance:
                        advance()
        log_densities, energies = torch.tensor(records[warmup:], dtype=torch.float64).T
        return torch.stack(states[warmup:]), {
            "diverging": ~log_densities.isfinite(),
            "energy": energies,
            "lp": log_densities,
            "n_steps": torch.full((draws,), self.turns),
            "step_size": torch.full_like(energies, math.pi / 2),
        }

    def ends(self, count: int) -> list[_End]:
        like, size = self.posterior.origin, len(self.centre)
        law = StudentT(like.new_tensor(_SCALE_FREEDOM))
        weights = torch.randn(count, size, dtype=torch.float32).to(like)
        scales = law.sample((count, len(like) - size))
        kinetic = weights.square().sum(1) / 2
        if scales.numel():
            kinetic -= (law.log_prob(scales) - law.log_prob(law.loc)).sum(1)
        u = torch.cat([self.centre + weights, scales], 1)
        return list(map(_End, u, self.log_densities(u).tolist(), kinetic.tolist()))

    @torch.no_grad()
    def log_densities(self, u: Tensor) -> Tensor:
        exact = torch.cat([self.posterior.log_density(part) for part in u.split(self._pass)])
        return exact.nan_to_num(-math.inf, -math.inf, -math.inf)

    @property
    def _pass(self) -> int:
        """Even on many rows a few ends share a pass, whose cost is then reading the features."""
        return min(max(CHUNK_ELEMENTS // self.posterior.model.problem.n, 4), _LARGEST_PASS)


def quarter_turns(posterior: Whitened) -> QuarterTurns | None:
    """The chain, if the posterior is near enough to a normal. Draws from torch's generator."""
    # The mode is not the mean: hundreds of weights move a noise's scale by over a standard error.
    centre = run_svi(posterior, 1, lambda: None).draws[0, : len(posterior.root)]
    chain = QuarterTurns(posterior, centre)
    # A posterior that is cut short on one side is long on the other, where no end would reach.
    momenta = torch.randn(_PROBES // 4, len(centre), dtype=centre.dtype).to(centre)
    u = torch.nn.functional.pad(centre + momenta, (0, len(posterior.origin) - len(centre)))
    if not (chain.log_densities(u) + momenta.square().sum(1) / 2).std() < _NEARLY_NORMAL:
        return None
    excess = centre.new_tensor([end.excess for end in chain.ends(_PROBES)])
    # Each end's chance of refusing a turn, and by importance sampling how often the chain is there.
    stays = 1 - (excess - excess[:, None]).nan_to_num(0.0).clamp(max=0).exp().mean(1)
    least = min(max(_LEAST_TURN_ROWS // posterior.model.problem.n, _LEAST_TURNS), _MOST_TURNS)
    for turns in range(least, _MOST_TURNS + 1):
        if excess.softmax(0) @ ((1 + stays**turns) / (1 - stays**turns)) < _AUTOCORRELATION_TIME:
            return replace(chain, turns=turns)
    return None
