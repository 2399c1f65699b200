"""How a normal posterior of the weights depends on the scales of their priors.

Take one scale's weights, in units of their prior spread, along the axes of their posterior
covariance. Axis j has mean m and variance κ, which is the prior's share of its precision. If the
prior's variance is multiplied by r, the precision is multiplied by d = 1 − κ + κ/r and the mean
divided by it, the other weights follow by regression, and the log evidence changes by

    Σ (m²/κ · (1/d − 1) − log(r·d)) / 2.

So a scale's marginal posterior is a one-dimensional sum, and moving it needs no new factorisation.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml.inference.model import LOG_SCALE_SD

# Moves of a log scale. The step is under the posterior spread that a few hundred weights leave.
_MOVES = torch.linspace(-6.0, 6.0, 241, dtype=torch.float64)
# Normal scores at which a scale's quantiles are matched.
_SCORES = torch.linspace(-2.0, 2.0, 9, dtype=torch.float64)
# Below this κ is rounding error.
_LEAST_SHARE = 1e-10


@dataclass(frozen=True)
class Scale:
    """One scale of k among F weights, around a normal posterior of them.

    Attributes:
        axes: (k, k), from the `members` weights to the axes.
        share: κ, (k,).
        response: (k, F), how all the weights move with each axis.
        chances: Of each of the log scale's moves.
    """

    members: Tensor
    axes: Tensor
    share: Tensor
    response: Tensor
    chances: Tensor

    def precision_ratio(self, move: Tensor) -> Tensor:
        """d, (..., k), when the log scale moves by `move` (...)."""
        return _precision_ratio(self.share, move)

    def stretch(self, weights: Tensor, factor: Tensor) -> Tensor:
        """Weights (..., F) with each axis multiplied by `factor`, and the others following."""
        return weights + (weights[..., self.members] @ self.axes * (factor - 1)) @ self.response

    def quantile_curve(self) -> Tensor:
        """(a, b, c) such that a + b·u + c·√(1 + u²) is distributed like the move, u ~ N(0, 1)."""
        moves, scores = _MOVES.to(self.chances), _SCORES.to(self.chances)
        below, levels = self.chances.cumsum(0), torch.special.ndtr(scores)
        at = torch.searchsorted(below, levels)
        quantiles = moves[at] + (moves[1] - moves[0]) * (
            0.5 - (below[at] - levels) / self.chances[at]
        )
        basis = torch.stack([torch.ones_like(scores), scores, (1 + scores**2).sqrt()])
        a, b, c = torch.linalg.solve(basis @ basis.T, basis @ quantiles)
        # The curve must rise.
        bend = c.clamp(-0.6 * b, 0.6 * b)
        return torch.stack([a + c - bend, b, bend])


def describe_scale(
    mean: Tensor, covariance: Tensor, members: Tensor, spread: Tensor, log_scale: Tensor
) -> Scale:
    """The scale of `members`, whose prior spread is now `spread` (k,) times e^`log_scale`."""
    spread = spread * log_scale.exp()
    rows = covariance[members] / spread[:, None]
    share, vectors = torch.linalg.eigh(rows[:, members] / spread)
    share, axes = share.clamp(min=_LEAST_SHARE), vectors / spread[:, None]
    response = vectors.T @ rows / share[:, None]
    response[:, members] = vectors.T * spread
    share, moves = share.clamp(max=1.0), _MOVES.to(mean)
    ratio = _precision_ratio(share, moves)
    fit = (mean[members] @ axes).square() / share * (1 / ratio - 1)
    evidence = (fit - ratio.log()).sum(1) / 2 - len(share) * moves
    prior = -0.5 * ((log_scale + moves) / LOG_SCALE_SD) ** 2
    return Scale(members, axes, share, response, (evidence + prior).softmax(0))


def settle_scales(
    mean: Tensor, covariance: Tensor, scaled_by: Tensor, spread: Tensor, log_scales: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Move each log scale in turn to its posterior mean; the new mean, covariance and scales."""
    log_scales = log_scales.clone()
    for g in range(len(log_scales)):
        members = (scaled_by == g).nonzero()[:, 0]
        scale = describe_scale(mean, covariance, members, spread[members], log_scales[g])
        move = scale.chances @ _MOVES.to(mean)
        shrink = 1 / scale.precision_ratio(move)
        mean = scale.stretch(mean, shrink)
        covariance = covariance + scale.response.T * (scale.share * (shrink - 1)) @ scale.response
        log_scales[g] += move
    return mean, covariance, log_scales


def _precision_ratio(share: Tensor, move: Tensor) -> Tensor:
    return 1 + share * (-2 * move[..., None]).expm1()
