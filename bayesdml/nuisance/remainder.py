"""The second-order bias that θ's error e leaves in ψ, even when Λ is exact.

Under the true θ = θ̂ − e, the score at θ̂ has mean I(θ̂)e + q, with q = ½ℓ‴[e, e] − I′[e]e, and
H(θ̂) − H(θ) = H′e − ½H″[e, e]. The terms in e cancel in ψ; those in e² do not, and they pull a logit
slope towards zero. They need only the size of e, which the gap between two folds' networks gives.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, State
from bayesdml.nuisance.censoring import FollowUp, Information
from bayesdml.nuisance.curvature import Curvature

# Derivatives along e are central differences over this share of it.
_STEP = 0.25
# Past this eᵀΛe a quadratic expansion says nothing, and a single row could move the estimate.
_LARGEST_ERROR = 0.4


@dataclass(frozen=True)
class Remainder:
    """For each row, a draw of θ's `error` e and the score's bias q, both (n, P)."""

    error: Tensor
    score_bias: Tensor


def draw_error(problem: Problem, gap: Tensor, curvature: Curvature, folds: int) -> Tensor:
    """A draw of e, (n, P), from the gap between two folds' values of φ at each row."""
    # Half the jackknife's variance, which overstates that of a network that selects its units.
    varying = gap[:, problem.wiring.varying] * math.sqrt((folds - 1) / 4)
    size = (varying[:, None] @ curvature.raw @ varying[..., None])[:, 0]
    error = torch.zeros_like(gap)
    error[:, problem.wiring.varying] = varying / (size / _LARGEST_ERROR).clamp(min=1).sqrt()
    return error


def estimate_remainder(
    problem: Problem,
    phi: Tensor,
    error: Tensor,
    score: Tensor,
    seed: int,
    follow_up: FollowUp | None = None,
) -> Remainder:
    """From each row's out-of-fold φ, its error and its score, all (n, P)."""
    likelihood, bias = problem.likelihood, torch.empty_like(phi)
    for part in chunks(problem.n, 2 * phi.shape[1] ** 2):
        rows, around = problem.rows.take(part), _either_side(phi[part], error[part])
        information = Information(problem, seed, follow_up)(around, rows, part)
        assert information is not None
        slope = (information[0] - information[1]) / (2 * _STEP)
        bend = (likelihood.score(around, rows).mean(0) - score[part]) / _STEP**2
        bias[part] = bend - (slope @ error[part, :, None])[..., 0]
    return Remainder(error, bias)


@torch.no_grad()
def moment_bias(
    problem: Problem, phi: Tensor, remainder: Remainder, estimand: Estimand, plug_in: Tensor
) -> Tensor:
    """−½H″[e, e], (n, M), given H at φ."""
    bias = torch.empty_like(plug_in)
    for part in chunks(problem.n, 2 * plug_in.shape[1]):
        around = _either_side(phi[part], remainder.error[part])
        moments = estimand.moments(State(problem, around, problem.rows.take(part), part))
        above, below = moments.expand(2, *plug_in[part].shape)
        torch.add(plug_in[part], above + below, alpha=-0.5, out=bias[part])
    # Where a step leaves H's domain the expansion does not hold, and the row stays as it is.
    return bias.nan_to_num_(0.0, 0.0, 0.0).div_(_STEP**2)


def _either_side(phi: Tensor, error: Tensor) -> Tensor:
    return torch.stack([phi + _STEP * error, phi - _STEP * error])
