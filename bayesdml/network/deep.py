"""`network=`: a dense network or a user's module, trained by Adam, as further hidden units."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from bayesdml.network.groups import Group, input_unit
from bayesdml.network.keys import Shared
from bayesdml.network.objective import Objective
from bayesdml.network.training import Wiring
from bayesdml.network.units import Unit

Architecture = int | Sequence[int] | nn.Module

# Customary values for early stopping, not tuned: at most 2,000 steps, and 150 without a gain.
_BATCH, _CHECK_EVERY, _PATIENCE, _MAX_CHECKS = 256, 25, 6, 80


def check_architecture(network: object, n_inputs: int) -> None:
    """Refuse a `network=` that is not widths or a module from (n, n_inputs) to (n, k)."""
    if isinstance(network, nn.Module):
        wanted = f"network= must map covariates of shape (n, {n_inputs}) to features (n, k)"
        probe = torch.zeros(3, n_inputs, dtype=torch.float64)
        try:
            shape = tuple(copy.deepcopy(network).to(probe).eval()(probe).shape)
        except RuntimeError as error:
            raise ValueError(f"{wanted}, but it failed on them: {error}") from error
        if len(shape) != 2 or shape[0] != 3:
            raise ValueError(f"{wanted}, but it gave shape {shape} for 3 rows.")
        return
    widths = network if isinstance(network, list | tuple) else [network]
    if not widths or not all(type(width) is int and 0 < width <= 1024 for width in widths):
        raise ValueError(
            "network= takes a width from 1 to 1024, a sequence of them, or a torch.nn.Module; "
            f"got {network!r}."
        )


def deep_groups(
    architecture: Architecture, objective: Objective, inputs: Tensor, wiring: Wiring
) -> dict[int, list[Group]]:
    """Train a copy on these rows; its last activations serve each parameter with most inputs."""
    widest = max(wiring.allowed, key=len)
    owners = [p for p, allowed in enumerate(wiring.allowed) if allowed == widest]
    unit = input_unit(i for i in widest if not wiring.heavy[i])
    x = inputs[unit.values].T
    if isinstance(architecture, nn.Module):
        module = copy.deepcopy(architecture).to(x)
        _fit_by_adam(module, objective, x, owners, list(wiring.fixed.items()))
        unit = Unit("module", (unit,), module=module)
    else:
        widths = [architecture] if isinstance(architecture, int) else architecture
        layers = [nn.Linear(*pair).to(x) for pair in pairwise([x.shape[1], *widths])]
        stack = nn.Sequential(*(part for layer in layers for part in (layer, nn.SiLU())))
        _fit_by_adam(stack, objective, x, owners, list(wiring.fixed.items()))
        for layer in layers:
            weights = torch.cat([layer.weight, layer.bias[:, None]], 1).detach()
            unit = Unit("silu", (Unit("mix", (unit,), weights),))
    return {p: [Group(unit, Shared.DEEP, -math.inf, 100.0)] for p in owners}


def _fit_by_adam(
    module: nn.Module,
    objective: Objective,
    x: Tensor,
    owners: list[int],
    fixed: list[tuple[int, float]],
) -> None:
    """Train in place under a throwaway linear head, stopping on a fifth of the rows."""
    start = objective.start().clone()
    _, score, curvature = objective.derivatives(start.expand(len(x), -1))
    # One row's standard error for each parameter makes Adam's step free of the data's units.
    step = score.square().mean(0).sqrt() / curvature.diagonal(0, 1, 2).mean(0).abs()
    step = step.nan_to_num(1.0, posinf=1.0)
    for p, value in fixed:
        start[p], step[p] = value, 0.0
    head = nn.Linear(module.eval()(x[:2]).shape[1], len(start)).to(x)
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)
    reads = x.new_zeros(len(start), 1).index_fill_(0, torch.tensor(owners, device=x.device), 1.0)

    def loss(rows: Tensor) -> Tensor:
        output = nn.functional.linear(module(x[rows]), head.weight * reads, head.bias)
        return objective.take(rows).loss(start + step * output).mean()

    order = torch.randperm(len(x)).to(x.device)
    held, used = order[: len(x) // 5], order[len(x) // 5 :]
    optimiser = torch.optim.AdamW([*module.parameters(), *head.parameters()], lr=0.01)
    best, best_state, waited = math.inf, copy.deepcopy(module.state_dict()), 0
    for _ in range(_MAX_CHECKS):
        module.train()
        for batch in torch.randint(len(used), (_CHECK_EVERY, _BATCH)):
            optimiser.zero_grad()
            loss(used[batch]).backward()
            optimiser.step()
        module.eval()
        with torch.no_grad():
            value = float(loss(held))
        waited += 1
        if value < best:
            best, best_state, waited = value, copy.deepcopy(module.state_dict()), 0
        if waited == _PATIENCE:
            break
    module.load_state_dict(best_state)
    module.zero_grad()
