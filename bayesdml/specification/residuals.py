"""A test that residuals have mean zero, overall and along each treatment."""

import torch
from scipy import stats
from torch import Tensor

from bayesdml.core.problem import Problem

# Arbitrary: wider designs are mostly dummies of controls.
_MAX_TREATMENTS = 20


def residual_p_value(problem: Problem, residuals: Tensor, variance: Tensor | None = None) -> float:
    """By Bonferroni's bound. The fit absorbs part of a residual (n,), so it errs towards 1.

    Each row's modelled `variance` keeps a rare event that never happened from looking impossible.
    """
    probes = torch.nn.functional.pad(problem.rows.t[:, :_MAX_TREATMENTS], (1, 0), value=1.0)
    parts = probes * (residuals * problem.weights)[:, None]
    if problem.cluster is not None:
        sums = parts.new_zeros(int(problem.cluster.max()) + 1, parts.shape[1])
        parts = sums.index_add_(0, problem.cluster, parts)
    noise = parts.norm(dim=0).clamp(min=1e-150)
    if variance is not None:
        modelled = (problem.weights.square() * variance) @ probes.square()
        noise = noise.maximum(modelled.sqrt())
    largest = float((parts.sum(0) / noise).abs().nan_to_num(0.0).max())
    return 2 * stats.t.sf(largest, len(parts) - 1) * probes.shape[1]
