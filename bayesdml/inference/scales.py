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
from bayesdml.network.factorise import cholesky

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
    ratio = precision_ratio(share, moves[:, None])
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
        change = 1 / precision_ratio(scale.share, move) - 1
        mean = mean + (mean[members] @ scale.axes * change) @ scale.response
        covariance = covariance + scale.response.T * (scale.share * change) @ scale.response
        log_scales[g] += move
    return mean, covariance, log_scales


def precision_ratio(share: Tensor, move: Tensor) -> Tensor:
    """d, for axes of these shares whose log scale moves by `move`."""
    return 1 + share * (-2 * move).expm1()


@dataclass(frozen=True)
class Rescaling:
    """Carries a draw of F weights from the normal posterior at the mode's scales to others.

    Each scale's change is first passed on to the other scales' weights, then every axis is
    stretched, and the weights without a scale follow by regression. That is exact when one scale
    moves, close when several do, and only the stretch changes volume.

    Attributes:
        axes: (F, W), from the weights to all the scales' axes.
        share, scale: Each axis's κ and the number of its scale, (W,).
        knock_on: For each scale, how the other scales' axes move with its own, (k, W).
        back: (W, F), how the weights move with the axes.
        curves: (3, scales); see `Scale.quantile_curve`.
    """

    axes: Tensor
    share: Tensor
    scale: Tensor
    knock_on: tuple[Tensor, ...]
    back: Tensor
    curves: Tensor

    def __call__(self, mean: Tensor, departure: Tensor, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The weights, the log scales' moves and the log Jacobian, at normal scores u (..., G)."""
        batch, u = u.shape[:-1], u.reshape(-1, u.shape[-1])
        departure = departure.reshape(len(u), -1)
        (a, b, c), hyperbola = self.curves, (1 + u.square()).sqrt()
        moves = a + b * u + c * hyperbola
        ratio = 1 + self.share * (-2 * moves).expm1()[:, self.scale]
        # The mean is divided by d, and the departure from it by √d.
        factors = torch.cat([ratio.reciprocal(), ratio.rsqrt()])
        along = torch.cat([(mean @ self.axes).expand_as(ratio), departure @ self.axes])
        moved, start = along, 0
        for knock_on, change in zip(
            self.knock_on, (factors - 1).split(self._sizes, 1), strict=True
        ):
            moved = moved.addmm(moved[:, start : start + len(knock_on)] * change, knock_on)
            start += len(knock_on)
        shift = (moved * factors - along).unflatten(0, (2, -1)).sum(0)
        weights = (mean + departure).addmm(shift, self.back)
        log_jacobian = (b + c * u / hyperbola).log().sum(1) - ratio.log().sum(1) / 2
        return weights.view(*batch, -1), moves.view(*batch, -1), log_jacobian.view(batch)

    @property
    def _sizes(self) -> list[int]:
        return [len(each) for each in self.knock_on]


def rescaling(
    mean: Tensor, factor: Tensor, scaled_by: Tensor, spread: Tensor, log_scales: Tensor
) -> Rescaling:
    """Around the normal whose precision has the Cholesky `factor`."""
    covariance, scales = torch.cholesky_inverse(factor), []
    for g, log_scale in enumerate(log_scales):
        members = (scaled_by == g).nonzero()[:, 0]
        scales.append(describe_scale(mean, covariance, members, spread[members], log_scale))
    scale = scaled_by[torch.cat([each.members for each in scales])]
    axes = mean.new_zeros(len(mean), len(scale))
    for g, each in enumerate(scales):
        axes[each.members[:, None], (scale == g).nonzero()[:, 0]] = each.axes
    back = torch.cat([each.response * (scaled_by == g) for g, each in enumerate(scales)])
    rest = factor[scaled_by < 0]
    own = cholesky(rest @ rest.T)
    back[:, scaled_by < 0] = -torch.cholesky_solve(rest @ (back @ factor).T, own).T
    return Rescaling(
        axes,
        torch.cat([each.share for each in scales]),
        scale,
        tuple(each.response @ axes * (scale != g) for g, each in enumerate(scales)),
        back,
        torch.stack([each.quantile_curve() for each in scales], 1),
    )
