"""Empirical Bayes on a quadratic log-likelihood: prior scales of groups, and which groups stay.

The scale updates are MacKay's (1992, "Bayesian interpolation"). A group's Bayes factor is the
Savage–Dickey ratio of its prior to its posterior density at zero.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml.network.factorise import cholesky

# Every Newton step runs these updates again, so a few at a time are enough.
_UPDATES = 3
# A group with fewer effective parameters than this has been shrunk away already.
_DEAD_FREEDOM = 0.05


@dataclass(frozen=True)
class Evidence:
    """The loss w·Hw/2 − b·w, by its `hessian` (M, M) and `pull` (M,)."""

    hessian: Tensor
    pull: Tensor


@dataclass(frozen=True)
class GroupPriors:
    """The priors N(0, variance) of G groups of weights, which `group` (M,) labels.

    `cost` (G,) is the log Bayes factor that a group must exceed; −inf keeps it. Its variance is
    learnt from `variance`, between `least` and `most`. `design_effect` is how many times noisier
    its pull is than the Hessian says. That noise acts as a prior variance so many times smaller,
    and the variances here are those.
    """

    group: Tensor
    variance: Tensor
    cost: Tensor
    least: Tensor
    most: Tensor
    design_effect: Tensor


def weigh(evidence: Evidence, priors: GroupPriors) -> tuple[Tensor, Tensor, Tensor]:
    """Learn the groups' variances and prune; returns variances (G,), kept (G,) and weights (M,).

    Groups leave one at a time, since two that explain the same thing each look dispensable.
    """
    variance = priors.variance
    kept = torch.ones_like(variance, dtype=torch.bool)
    optional = priors.cost.isfinite()

    def totals(values: Tensor) -> Tensor:
        return torch.zeros_like(variance).index_add_(0, group, values)

    for _ in range(2):
        alive = kept[priors.group].nonzero()[:, 0]
        group, pull = priors.group[alive], evidence.pull[alive]
        hessian = evidence.hessian[alive][:, alive]
        for update in range(_UPDATES + 1):
            # In units of the prior's spread the matrix is I + PSD, whatever the data's units.
            root = variance[group].sqrt()
            scaled = hessian * root * root[:, None]
            scaled.diagonal().add_(1.0)
            lower = cholesky(scaled)
            covariance = torch.cholesky_inverse(lower)
            mean = torch.cholesky_solve((root * pull)[:, None], lower)[:, 0]
            freedom = totals(1 - covariance.diagonal())
            if update < _UPDATES:
                learnt = (
                    variance * totals(mean**2) / freedom.clamp(min=1e-12) / priors.design_effect
                )
                variance = learnt.clamp(priors.least, priors.most)

        same_group = group[:, None] == group
        leaving = optional & kept & (freedom < _DEAD_FREEDOM)
        before = int(kept.sum())
        while True:
            if leaving.any():
                kept = kept & ~leaving
                mean, covariance = _condition_on_zero(mean, covariance, leaving[group])
            factor = cholesky(covariance * same_group)
            whitened = torch.linalg.solve_triangular(factor, mean[:, None], upper=False)[:, 0]
            fit = 0.5 * whitened**2 / priors.design_effect[group]
            margin = totals(fit + factor.diagonal().log()) - priors.cost
            worst, which = torch.where(kept, margin, torch.inf).min(0)
            if not worst < 0:
                break
            leaving = torch.zeros_like(kept).index_fill_(0, which, True)
        if int(kept.sum()) == before:
            break
    return variance, kept, torch.zeros_like(evidence.pull).index_copy_(0, alive, mean * root)


def _condition_on_zero(mean: Tensor, covariance: Tensor, gone: Tensor) -> tuple[Tensor, Tensor]:
    """A normal given that the `gone` coordinates are 0; those become inert N(0, 1) entries."""
    at = gone.nonzero()[:, 0]
    rows = covariance[at]
    gain = torch.cholesky_solve(rows, cholesky(rows[:, at])).T
    stays = (~gone).to(mean)
    covariance = (covariance - gain @ rows) * stays * stays[:, None]
    covariance.diagonal().add_(1 - stays)
    return (mean - gain @ mean[at]) * stays, covariance
