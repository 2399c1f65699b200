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


def outer(left: Tensor, right: Tensor) -> Tensor:
    """Every product of (..., n, A) with (..., n, B), as (..., n, A·B)."""
    return (left[..., None] * right[..., None, :]).flatten(-2)


def derivative(state: State, moved: Lever, at: Tensor) -> tuple[Tensor, Tensor]:
    """The means (..., n, O) where the lever has the values `at`, and their derivatives in it."""
    low, high = moved.around(at)
    below, above = (means(state, moved.set(state, end)) for end in (low, high))
    return (below + above) / 2, (above - below) / (high - low)[..., None]


def change(state: State, moved: Lever, high: Tensor | float, low: Tensor | float) -> Tensor:
    return means(state, moved.set(state, high)) - means(state, moved.set(state, low))


def scale(problem: Problem) -> str:
    """What the mean outcome is, for labels."""
    centre, data = problem.likelihood.centre, problem.data
    if data.quantity is None:
        return centre
    return f"{centre.removesuffix(' outcome')} of {data.outcome}"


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
