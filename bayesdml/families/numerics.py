"""Special functions and quadrature rules that autograd can differentiate twice."""

from __future__ import annotations

import math

import torch
from numpy.polynomial.hermite_e import hermegauss
from torch import Tensor


def normal_log_pdf(z: Tensor) -> Tensor:
    return -0.5 * z.square() - 0.5 * math.log(2 * math.pi)


def ndtr(z: Tensor) -> Tensor:
    """Φ(z). torch's own rounds to zero below z = −8.3."""
    return 0.5 * torch.erfc(-z / math.sqrt(2))


def log1mexp(x: Tensor) -> Tensor:
    """log(1 − exp(x)) for x < 0, accurate at both ends."""
    near_zero = x > -math.log(2)
    # The unused branch still gets a gradient, so each sees only arguments that are safe for it.
    near, far = x.where(near_zero, -1.0), x.where(~near_zero, -1.0)
    return torch.where(near_zero, (-near.expm1()).log(), (-far.exp()).log1p())


def gamma_log_survival(shape: Tensor, x: Tensor) -> Tensor:
    """log Q(a, x), the regularised upper incomplete gamma function, differentiable in a too.

    Substituting s = x·exp(±w) turns the tail on the far side of x from the mean into
    x^a e^(−x) / Γ(a) · ∫₀^∞ exp(±a·w − x·(exp(±w) − 1)) dw. Its integrand falls from 1, and a
    double-exponential rule integrates it to five digits or more.
    """
    shape, x = torch.broadcast_tensors(shape, x)
    with torch.no_grad():
        upper = x > shape
        grid = torch.linspace(-3.0, 3.6, 44, dtype=x.dtype, device=x.device)
        grid = grid.view(-1, *[1] * x.ndim)
        nodes = (grid - (-grid).exp()).exp()
        log_weights = ((grid[1] - grid[0]) * nodes * (1 + (-grid).exp())).log()
        width = 1 / ((x - shape).abs() + torch.where(upper, x.sqrt() + 1, x / (1 + x).sqrt()))
        w = torch.where(upper, width, -width) * nodes
    integral = (shape * w - x * w.expm1() + log_weights).exp().sum(0) * width
    log_tail = shape * x.log() - x - shape.lgamma() + integral.log()
    return torch.where(upper, log_tail, log1mexp(log_tail.where(~upper, -1.0)))


def probability_nodes(like: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Levels in (0, 1) and weights for E g(U), each (count, 1, ..., 1) to broadcast over `like`.

    They are Gauss–Hermite nodes mapped through Φ, which reach further into the tails than
    evenly spaced quantiles do.
    """
    nodes, weights = (like.new_tensor(v).view(-1, *[1] * like.ndim) for v in hermegauss(count))
    return ndtr(nodes), weights / weights.sum()
