"""Pyro's NUTS on the whitened model, one seeded chain a task.

Where the weights' posterior is nearly N(0, I), each transition runs on that normal and is then
accepted or refused by the model's exact density: Liu's (2001) surrogate transition. The scales then
take a Metropolis step. NUTS is reversible, so the chain is still exact, at one pass through the
likelihood for each draw and none backwards.

Leapfrog steps are reversible and keep volume under any force. Under twice the normal's own, a step
of 1 is a quarter turn that keeps its energy exactly, so one step makes a whole trajectory.
"""

import math
from collections.abc import Callable
from itertools import product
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
    u[:, len(posterior.root) :] = 0.0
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
        if not normal:
            return -posterior.log_density(u)
        square = u @ u
        return square - square.detach() / 2

    size = len(posterior.root if normal else posterior.origin)
    kernel = _Kernel(
        potential_fn=potential,
        # To start with, the step that a normal accepts four times in five.
        step_size=1.0 if normal else min(1.33 * size**-0.25, 0.9),
        adapt_step_size=not normal,
        adapt_mass_matrix=False,
        max_tree_depth=1 if normal else 8,
    )
    u = torch.randn(len(posterior.origin), dtype=torch.float64).to(posterior.origin)
    kernel.initial_params = {"u": u[:size].clone()}
    states, records = [], []
    with pyro.poutine.block(), pyro.validation_enabled(False):
        kernel.setup(warmup)
        (log_density,) = _log_densities(posterior, u[None])
        for _ in range(warmup + draws):
            known = evaluations
            proposal = kernel.sample({"u": u[:size].clone()})["u"].detach()
            energy = kernel.kinetic - log_density
            if normal:
                u, log_density = _metropolis(posterior, u, log_density, proposal)
                if not u[:size].equal(proposal):
                    kernel.clear_cache()
            else:
                u, (log_density,) = proposal, _log_densities(posterior, proposal[None])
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


@torch.inference_mode()
def _log_densities(posterior: Whitened, u: Tensor) -> list[float]:
    return posterior.log_density(u).nan_to_num(-math.inf, -math.inf, -math.inf).tolist()


def _metropolis(
    posterior: Whitened, u: Tensor, log_density: float, weights: Tensor
) -> tuple[Tensor, float]:
    """Accept or refuse the proposed `weights`, and then scales proposed from N(0, I)."""
    size = len(weights)
    blocks = [(u[:size], weights), (u[size:], torch.randn_like(u[size:]))]
    blocks = blocks if len(u) > size else blocks[:1]
    # Every state that the steps can reach, so that one call weighs them all.
    states = torch.stack([torch.cat(parts) for parts in product(*blocks)])
    exact = [log_density, *_log_densities(posterior, states[1:])]
    excess = (states.new_tensor(exact) + states.square().sum(1) / 2).tolist()
    at = 0
    for jump in (2, 1)[-len(blocks) :]:
        if float(torch.rand(()).log()) < excess[at + jump] - excess[at]:
            at += jump
    return states[at], exact[at]
