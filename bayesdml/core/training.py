"""Train θ's network on some of a problem's rows: for the posterior, or for one fold."""

import numpy as np
import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.network import Activations, Architecture, Group, Network, deep_groups, train


def training_cap(n: int) -> int:
    """Rows on which a network is grown. Past it, what it misses is far below the standard error."""
    return max(25_000, n // 16)


def fit_network(
    problem: Problem, rows: Tensor, architecture: Architecture | None
) -> tuple[Network, list[Group]]:
    """Train θ's network on the given rows alone."""
    objective, inputs = problem.objective.take(rows), problem.inputs[:, rows]
    given = None
    if architecture is not None:
        given = deep_groups(architecture, objective, inputs, problem.wiring)
    return train(objective, Activations(inputs), problem.wiring, given)


def training_rows(problem: Problem, among: np.ndarray, rng: np.random.Generator) -> Tensor:
    """The rows flagged in `among`, or a random `training_cap` of them."""
    rows, cap = np.flatnonzero(among), training_cap(problem.n)
    if len(rows) > cap and problem.wiring.varying:
        rows = np.sort(rng.choice(rows, cap, replace=False))
    return torch.tensor(rows, device=problem.device)
