"""The expected Hessian of a family's loss in its inputs, (..., n, U, U), free of the observed y.

Every route is positive semi-definite. In order of preference:

1. the Hessian at the mean outcome, where it is affine in y;
2. the Hessian of KL(p₀ ‖ p) at p = p₀, where a divergence is registered;
3. the mean outer product of scores, by quadrature or else by simulation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor
from torch.distributions import kl_divergence

from .autodiff import row_gradients, row_hessians
from .model import Model, log_survival
from .numerics import probability_nodes
from .rows import Rows

QUADRATURE_NODES = 8
CENSORED_NODES = 12  # the censoring weights make the integrand rougher
DRAWS = 32
DRAWS_FOR_GLOBALS = 8  # their block is averaged over rows, so noise matters less


def expected_hessian(model: Model, inputs: Sequence[Tensor], rows: Rows) -> Tensor:
    """The Fisher information without censoring. The caller seeds the generator."""
    rows = replace(rows, censored=None)
    law = model.law(inputs, rows)
    if model.family.affine:
        return _at_mean(model, law, inputs, rows)
    exact = _from_divergence(model, law, inputs, rows)
    if exact is not None:
        return exact
    nodes, weights = _outcome_nodes(law, inputs[0])
    return _mean_outer(lambda u, y: model.loss(u, replace(rows, y=y)), inputs, nodes, weights)


def censored_information(
    model: Model, inputs: Sequence[Tensor], rows: Rows, censoring: Rows
) -> Tensor:
    """∫ G(y) f(y) ∇log h ∇log hᵀ dy, with h the hazard (Efron and Johnstone 1990).

    G(y) = P(C ≥ y) is the Kaplan–Meier estimate from `censoring`, so censoring times are
    integrated over, not drawn, and are taken not to depend on T or X.
    """
    times, uncensored_beyond = censoring_survival(censoring)
    law, like = model.law(inputs, rows), inputs[0]
    try:
        # Where follow-up ends for everyone, G drops to zero: put every node before that time.
        ends = uncensored_beyond[-1] == 0
        reach = -log_survival(law, times[-1]).expm1() if ends else torch.ones_like(like)
        levels, weights = probability_nodes(like, CENSORED_NODES)
        nodes, weights = law.icdf(reach * levels), reach * weights
    except NotImplementedError:
        nodes, weights = _outcome_nodes(law, like)
    weights = weights * uncensored_beyond[torch.searchsorted(times, nodes.contiguous())]

    def log_hazard(u: Sequence[Tensor], y: Tensor) -> Tensor:
        varied = model.law(u, rows)
        return varied.log_prob(y) - log_survival(varied, y)

    return _mean_outer(log_hazard, inputs, nodes, weights)


def censoring_survival(rows: Rows) -> tuple[Tensor, Tensor]:
    """The m sorted times, and the Kaplan–Meier P(C > time) before the first and after each."""
    assert rows.censored is not None
    # Events come first among ties: a row that failed at c was no longer at risk of censoring.
    order = rows.censored.flatten().argsort(stable=True)
    order = order[rows.outcome.flatten()[order].argsort(stable=True)]
    times, censored = rows.outcome.flatten()[order], rows.censored.flatten()[order]
    at_risk = torch.arange(len(times), 0, -1).to(times)
    return times, torch.cat([times.new_ones(1), (1 - censored / at_risk).cumprod(0)])


def quantile_information(
    model: Model, inputs: Sequence[Tensor], rows: Rows, residuals: Tensor | None
) -> Tensor:
    """The smoothed check loss's Hessian, averaged over residuals (y − η)/scale.

    It is a kernel estimate of the residuals' density at zero. The criterion's own density would
    overstate that by half for the median of normal noise. Without `residuals`, normal ones with
    the mean check loss of 1 that a fitted scale implies stand in.
    """
    if residuals is None:
        standard = NormalDist()
        z = standard.inv_cdf(model.family.options["tau"])
        levels = (torch.arange(2000).to(inputs[0]) + 0.5) / 2000
        residuals = (torch.special.ndtri(levels) - z) / standard.pdf(z)
    unit_scale = replace(model, fixed=dict.fromkeys(model.fixed, 1.0))
    pooled = Rows(residuals.flatten(), rows.t)
    zeros = [torch.zeros_like(pooled.outcome) for _ in inputs]
    hessian = row_hessians(lambda u: unit_scale.loss(u, pooled), zeros)[2].mean(0)
    values, vectors = torch.linalg.eigh(hessian)
    hessian = (vectors * values.abs()) @ vectors.mT  # residuals far off centre make it indefinite
    scale = model.law(inputs, rows).scale
    units = torch.stack([1 / scale, torch.ones_like(scale)][: len(inputs)], -1)
    return units.unsqueeze(-1) * hessian * units.unsqueeze(-2)


def _at_mean(model: Model, law: Any, inputs: Sequence[Tensor], rows: Rows) -> Tensor:
    # A choice's Hessian is the same whatever was chosen, provided that it was available.
    typical = replace(rows, y=law.mean.argmax(-1) if model.family.choice else law.mean)
    hessian = row_hessians(lambda u: model.loss(u, typical), inputs)[2]
    if model.globals:
        count = model.layout.index_count
        hessian[..., count:, count:] = _mean_outer(
            lambda u, y: model.loss([*inputs[:count], *u], replace(rows, y=y)),
            inputs[count:],
            law.sample((DRAWS_FOR_GLOBALS,)),
            1 / DRAWS_FOR_GLOBALS,
        )
    return hessian


def _from_divergence(model: Model, law: Any, inputs: Sequence[Tensor], rows: Rows) -> Tensor | None:
    try:
        hessian = row_hessians(lambda u: kl_divergence(law, model.law(u, rows)), inputs)[2]
    except NotImplementedError:
        return None
    # Some of torch's formulas have a kink at p = p₀ or overflow, which shows on the diagonal.
    usable = hessian.isfinite().all() and (hessian.diagonal(0, -2, -1) > 0).all()
    return hessian if usable or model.family.builtin else None


def _outcome_nodes(law: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    """Outcomes (Q, ..., n) and weights that stand in for the law."""
    if hasattr(law, "quadrature"):
        return law.quadrature()
    try:
        levels, weights = probability_nodes(like, QUADRATURE_NODES)
        return law.icdf(levels), weights
    except NotImplementedError:
        return law.sample((DRAWS,)).to(like), like.new_tensor(1 / DRAWS)


def _mean_outer(
    function: Callable[[Sequence[Tensor], Tensor], Tensor],
    inputs: Sequence[Tensor],
    nodes: Tensor,
    weights: Tensor | float,
) -> Tensor:
    """Σ_q w_q ∇f ∇fᵀ for f(inputs, y_q), one node at a time so that memory stays small."""
    total = nodes.new_zeros(len(inputs), len(inputs), *inputs[0].shape)
    for y, weight in zip(nodes, torch.ones_like(nodes) * weights, strict=True):
        score = row_gradients(lambda u: function(u, y), inputs)  # noqa: B023 (called at once)
        # A far node can round onto the edge of the support, where the score is undefined.
        score = score.movedim(-1, 0).contiguous().nan_to_num_(0.0, 0.0, 0.0)
        total.addcmul_(score.unsqueeze(1), score * weight)
    return total.movedim((0, 1), (-2, -1))
