"""Pyro's NUTS on the whitened posterior, one seeded chain a task."""

from collections.abc import Callable

import pyro
import torch
from pyro.infer import NUTS
from torch import Tensor

from bayesdml.inference.whitening import Whitened


def run_chain(
    posterior: Whitened, warmup: int, draws: int, seed: int, advance: Callable[[], object] | None
) -> tuple[Tensor, dict[str, Tensor]]:
    """Draws of u (draws, F), and per-draw statistics under ArviZ's names."""
    torch.default_generator.manual_seed(seed)
    evaluations = 0

    def potential(parameters: dict[str, Tensor]) -> Tensor:
        nonlocal evaluations
        evaluations += 1
        return -posterior.log_density(parameters["u"])

    size = len(posterior.root)
    kernel = NUTS(
        potential_fn=potential, step_size=size**-0.25, adapt_mass_matrix=False, max_tree_depth=8
    )
    state = {"u": torch.randn(size, dtype=posterior.root.dtype).to(posterior.root)}
    kernel.initial_params = state
    states, steps = [], []
    with pyro.poutine.block(), pyro.validation_enabled(False):
        kernel.setup(warmup)
        for _ in range(warmup + draws):
            evaluations = 0
            state = kernel.sample(state)
            states.append(state["u"].detach())
            steps.append(evaluations)
            if advance:
                advance()
        u = torch.stack(states[warmup:])
        with torch.no_grad():
            log_density = torch.cat([posterior.log_density(part) for part in u.split(8)])
    diverging = torch.zeros(draws, dtype=torch.bool)
    diverging[kernel.diagnostics()["divergences"]] = True
    return u, {
        "diverging": diverging,
        "lp": log_density.cpu(),
        "n_steps": torch.tensor(steps[warmup:]),
        "step_size": torch.full((draws,), float(kernel.step_size), dtype=torch.float64),
    }
