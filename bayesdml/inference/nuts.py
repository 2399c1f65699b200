"""Pyro's NUTS on the whitened posterior, one seeded chain a task.

Leapfrog steps are reversible and keep volume under any force, so where the posterior is nearly
N(0, I) they follow that normal's gradient. States are still weighed by the exact density, so the
chain is exact, and no backward pass through the likelihood is needed.
"""

import math
from collections.abc import Callable

import pyro
import torch
from pyro.infer import NUTS
from torch import Tensor

from bayesdml.inference.whitening import Whitened

_PROBES = 64
# The spread of the log density about the normal's, below which few trajectories are lost to it.
_NEARLY_NORMAL = 0.35


@torch.no_grad()
def nearly_normal(posterior: Whitened) -> bool:
    u = torch.randn(_PROBES, len(posterior.root), dtype=posterior.root.dtype).to(posterior.root)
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
    # The log density at the current state and at each point visited from it; Pyro keeps none.
    visited: dict[Tensor, float] = {}

    def potential(parameters: dict[str, Tensor]) -> Tensor:
        u = parameters["u"]
        with torch.inference_mode(normal):
            exact = posterior.log_density(u)
        visited[u] = exact.item()
        if not normal:
            return -exact
        energy = u @ u / 2
        return energy - (energy.item() + visited[u])

    size = len(posterior.root)
    # On a normal this step is accepted four times in five, and a longer path than 1.8 adds little.
    step = min(1.33 * size**-0.25, 0.9)
    kernel = NUTS(
        potential_fn=potential,
        step_size=step,
        adapt_step_size=not normal,
        adapt_mass_matrix=False,
        max_tree_depth=math.ceil(math.log2(1 + 1.8 / step)) if normal else 8,
    )
    state = {"u": torch.randn(size, dtype=posterior.root.dtype).to(posterior.root)}
    kernel.initial_params = state
    states, steps, log_density = [], [], []
    with pyro.poutine.block(), pyro.validation_enabled(False):
        kernel.setup(warmup)
        potential(state)
        for _ in range(warmup + draws):
            known = len(visited)
            state = kernel.sample(state)
            states.append(state["u"].detach())
            steps.append(len(visited) - known)
            log_density.append(visited[state["u"]])
            visited = {state["u"]: log_density[-1]}
            if advance:
                advance()
    diverging = torch.zeros(draws, dtype=torch.bool)
    diverging[kernel.diagnostics()["divergences"]] = True
    return torch.stack(states[warmup:]), {
        "diverging": diverging,
        "lp": torch.tensor(log_density[warmup:], dtype=torch.float64),
        "n_steps": torch.tensor(steps[warmup:]),
        "step_size": torch.full((draws,), float(kernel.step_size), dtype=torch.float64),
    }
