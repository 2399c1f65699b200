"""Pyro's NUTS on the whitened model, along its gradient."""

import math
from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro.infer import NUTS
from torch import Tensor

from bayesdml.inference.whitening import Whitened


class _Kernel(NUTS):
    """NUTS that keeps the kinetic energy with which its last trajectory set out."""

    kinetic = 0.0

    def _sample_r(self, name: str) -> Any:
        momentum, unscaled = super()._sample_r(name)
        self.kinetic = float(self._kinetic_energy(unscaled))
        return momentum, unscaled


def run_nuts(
    posterior: Whitened, warmup: int, draws: int, advance: Callable[[], object] | None
) -> tuple[Tensor, dict[str, Tensor]]:
    """Draws of u (draws, F), and statistics under ArviZ's names. Draws from torch's generator."""
    evaluations = 0

    def potential(parameters: dict[str, Tensor]) -> Tensor:
        nonlocal evaluations
        evaluations += 1
        return -posterior.log_density(parameters["u"])

    size = len(posterior.origin)
    kernel = _Kernel(
        potential_fn=potential,
        # To start with, the step that a normal accepts four times in five.
        step_size=min(1.33 * size**-0.25, 0.9),
        adapt_mass_matrix=False,
        max_tree_depth=8,
    )
    u = torch.randn(size, dtype=torch.float64).to(posterior.origin)
    kernel.initial_params = {"u": u.clone()}
    states, records = [], []
    with pyro.poutine.block(), pyro.validation_enabled(False):
        kernel.setup(warmup)
        log_density = _log_density(posterior, u)
        for _ in range(warmup + draws):
            known = evaluations
            u = kernel.sample({"u": u.clone()})["u"].detach()
            energy, log_density = kernel.kinetic - log_density, _log_density(posterior, u)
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


@torch.no_grad()
def _log_density(posterior: Whitened, u: Tensor) -> float:
    return float(posterior.log_density(u).nan_to_num(-math.inf, -math.inf, -math.inf))
