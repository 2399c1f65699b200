"""Pyro's NUTS on the whitened model, one seeded chain a task.

Where the posterior is nearly N(0, I), each transition runs on that normal and is then accepted or
refused by the model's exact density: Liu's (2001) surrogate transition. NUTS is reversible, so the
chain is still exact, at one pass through the likelihood for each draw and none backwards.
"""

import math
from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro.infer import NUTS
from torch import Tensor

from bayesdml.inference.whitening import Whitened

_PROBES = 64
# The spread of the log density about the normal's, below which half the transitions are accepted.
_NEARLY_NORMAL = 0.95


class _Kernel(NUTS):
    """NUTS that keeps the kinetic energy with which its last trajectory set out."""

    kinetic = 0.0

    def _sample_r(self, name: str) -> Any:
        momentum, unscaled = super()._sample_r(name)
        self.kinetic = float(self._kinetic_energy(unscaled))
        return momentum, unscaled


@torch.no_grad()
def nearly_normal(posterior: Whitened) -> bool:
    u = torch.randn(_PROBES, len(posterior.origin), dtype=torch.float64).to(posterior.origin)
    gaps = [posterior.log_density(part) + part.square().sum(1) / 2 for part in u.split(8)]
    return bool(torch.cat(gaps).std() < _NEARLY_NORMAL)


def run_chain(
    posterior: Whitened,
    normal: bool,
    warmup: int,
    draws: int,
    seed: int,
    advance: Callable[[], object] | None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Draws of u (draws, F), and per-draw statistics under ArviZ's names."""
    torch.default_generator.manual_seed(seed)
    evaluations = 0

    def potential(parameters: dict[str, Tensor]) -> Tensor:
        nonlocal evaluations
        evaluations += 1
        u = parameters["u"]
        return u @ u / 2 if normal else -posterior.log_density(u)

    @torch.inference_mode()
    def exact(u: Tensor) -> float:
        return float(posterior.log_density(u))

    size = len(posterior.origin)
    # On a normal this step is accepted four times in five, and a longer path than 1.8 adds little.
    step = min(1.33 * size**-0.25, 0.9)
    kernel = _Kernel(
        potential_fn=potential,
        step_size=step,
        adapt_step_size=not normal,
        adapt_mass_matrix=False,
        max_tree_depth=math.ceil(math.log2(1 + 1.8 / step)) if normal else 8,
    )
    u = torch.randn(size, dtype=torch.float64).to(posterior.origin)
    kernel.initial_params = {"u": u}
    states, records = [], []
    with pyro.poutine.block(), pyro.validation_enabled(False):
        kernel.setup(warmup)
        log_density = float(-potential({"u": u}).detach()) if not normal else exact(u.detach())
        for _ in range(warmup + draws):
            known, u = evaluations, u.detach()
            proposal = kernel.sample({"u": u})["u"].detach()
            energy, there = kernel.kinetic - log_density, exact(proposal)
            gain = there - log_density + float(proposal @ proposal - u @ u) / 2
            if not normal or float(torch.rand(()).log()) < gain or math.isnan(log_density):
                u, log_density = proposal, there
            else:
                kernel.clear_cache()
            states.append(u)
            records.append((log_density, energy, evaluations - known))
            if advance:
                advance()
    diverging = torch.zeros(draws, dtype=torch.bool)
    diverging[kernel.diagnostics()["divergences"]] = True
    log_densities, energies, steps = torch.tensor(records[warmup:], dtype=torch.float64).T
    return torch.stack(states[warmup:]), {
        "diverging": diverging | ~log_densities.isfinite(),
        "energy": energies,
        "lp": log_densities,
        "n_steps": steps.long(),
        "step_size": torch.full((draws,), float(kernel.step_size), dtype=torch.float64),
    }
