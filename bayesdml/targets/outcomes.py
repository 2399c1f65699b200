"""The mean outcome as targets see it: one entry, or a share for each alternative."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.estimand import State
from bayesdml.targets.levers import Lever


def means(state: State, t: Tensor | None = None) -> Tensor:
    """The mean outcomes at `t`, (..., n, O). O is 1 except for a choice."""
    mean = state.mean(t)
    return mean if state.problem.data.alternatives else mean[..., None]


def along(state: State, values: np.ndarray) -> Tensor:
    """Values (G,) on a new leading axis, ahead of the state's own."""
    return state.phi.new_tensor(values).view(-1, *[1] * (state.phi.ndim - 1))


def outer(left: Tensor, right: Tensor) -> Tensor:
    """Every product of (..., n, A) with (..., n, B), as (..., n, A·B)."""
    return (left[..., None] * right[..., None, :]).flatten(-2)


def derivatives(state: State, t: Tensor, levers: Sequence[Lever]) -> tuple[Tensor, Tensor]:
    """The means (..., n, O) at `t`, and their derivatives in each lever (..., n, L, O)."""
    differentiable = torch.is_grad_enabled() and state.phi.requires_grad
    row_shape = state.problem.data.t.shape[1:]
    with torch.enable_grad():
        # A copy of t for every draw, so that the gradient of a sum is each draw's own.
        t = t.detach().expand(*state.phi.shape[:-1], *row_shape).requires_grad_()
        mean = means(state, t)
        gradients = [
            torch.autograd.grad(each.sum(), t, create_graph=differentiable, retain_graph=True)[0]
            for each in mean.unbind(-1)
        ]
    by_lever = [join([lever.read(each)[..., None] for each in gradients]) for lever in levers]
    slopes = join(by_lever).unflatten(-1, (len(levers), -1))
    return (mean if differentiable else mean.detach()), slopes


def join(blocks: Sequence[Tensor]) -> Tensor:
    """Concatenate blocks of moments (..., n, M) whose leading axes broadcast."""
    if len(blocks) == 1:
        return blocks[0]
    leading = np.broadcast_shapes(*(block.shape[:-1] for block in blocks))
    return torch.cat([block.expand(*leading, -1) for block in blocks], -1)


def quotient(means: Tensor) -> Tensor:
    """The first half of the means over the second: weighted averages."""
    numerators, denominators = means.chunk(2, -1)
    return numerators / denominators


def labelled(problem: Problem, labels: Sequence[str]) -> tuple[str, ...]:
    """Each label once, or once for each alternative's share."""
    if alternatives := problem.data.alternatives:
        return tuple(f"{label}: {name}" for label in labels for name in alternatives)
    return tuple(labels)


def flagged(problem: Problem, labels: Sequence[str], flags: Sequence[bool]) -> frozenset[str]:
    return frozenset(labelled(problem, [x for x, flag in zip(labels, flags, strict=True) if flag]))


def mean_bounds(problem: Problem) -> tuple[float, float]:
    if problem.likelihood.centre in ("share", "proportion"):
        return 0.0, 1.0
    support = problem.likelihood.family.support
    return float(support.lower), float(support.upper)


def difference_bounds(problem: Problem) -> tuple[float, float]:
    low, high = mean_bounds(problem)
    return low - high, high - low
