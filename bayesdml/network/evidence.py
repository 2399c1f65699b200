"""Empirical Bayes on a quadratic log-likelihood: prior scales of groups, and which groups stay.

The scale updates are MacKay's (1992, "Bayesian interpolation"). A group's Bayes factor is the
Savage–Dickey ratio of its prior to its posterior density at zero.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import on_host, take_rows
from bayesdml._util.threads import overlapping
from bayesdml.network.factorise import cholesky, inverse_diagonal

# Every Newton step runs these updates again, so a few at a time are enough.
_UPDATES = 3
# A group with fewer effective parameters than this has been shrunk away already.
_DEAD_FREEDOM = 0.05
# Groups are factorised together in runs of about this many weights. Fewer would cost more calls.
_RUN = 64


@dataclass(frozen=True)
class Evidence:
    """The loss w·Hw/2 − b·w, by its `hessian` (M, M) and `pull` (M,)."""

    hessian: Tensor
    pull: Tensor


@dataclass(frozen=True)
class GroupPriors:
    """The priors N(0, variance) of G groups of weights, which `group` (M,) labels in order.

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


@overlapping
@np.errstate(all="ignore")
def weigh(evidence: Evidence, priors: GroupPriors) -> tuple[Tensor, Tensor, Tensor]:
    """Learn the groups' variances and prune; returns variances (G,), kept (G,) and weights (M,)."""
    variance, label, cost = on_host(priors.variance), on_host(priors.group), on_host(priors.cost)
    least, most, effect = on_host(priors.least), on_host(priors.most), on_host(priors.design_effect)
    kept = np.ones(len(variance), dtype=bool)
    hessian, pull, alive = evidence.hessian, evidence.pull, np.arange(len(label))
    for last_pass in False, True:
        group = label[alive]
        for updates_left in reversed(range(1 + _UPDATES * bool((least < most).any()))):
            root = torch.from_numpy(np.sqrt(variance)[group]).to(pull.device)
            mean, lower = _posterior(hessian, pull, root)
            if updates_left:
                freedom = np.bincount(group, 1 - on_host(inverse_diagonal(lower)), len(kept))
                size = np.bincount(group, on_host(mean) ** 2, len(kept))
                learnt = variance * size / np.maximum(freedom, 1e-12) / effect
                variance = np.minimum(np.maximum(learnt, least), most)
        covariance = torch.cholesky_inverse(lower)
        freedom = np.bincount(group, 1 - on_host(covariance).diagonal(), len(kept))
        optional = kept & np.isfinite(cost)
        dead = optional & (freedom < _DEAD_FREEDOM)
        gone = _prune(mean, covariance, group, np.where(optional, cost, -np.inf), effect, dead)
        kept &= ~gone
        if last_pass or not gone.any():
            break
        alive = np.flatnonzero(kept[label])
        hessian = take_rows(take_rows(evidence.hessian, alive).T, alive)
        pull = take_rows(evidence.pull, alive)
    weights = torch.zeros_like(evidence.pull)
    weights[alive] = mean * root
    return weights.new_tensor(variance), torch.from_numpy(kept).to(weights.device), weights


def _posterior(hessian: Tensor, pull: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
    """The weights' mean and their precision's factor, in units of their prior spread `root`."""
    # In those units the matrix is I + PSD, whatever the data's units.
    scaled = torch.outer(root, root).mul_(hessian)
    scaled.diagonal().add_(1.0)
    # It is symmetric, and its transpose is laid out as the factorisation wants.
    lower = cholesky(scaled.T)
    return torch.cholesky_solve((root * pull)[:, None], lower)[:, 0], lower


def _prune(
    mean: Tensor,
    covariance: Tensor,
    group: np.ndarray,
    cost: np.ndarray,
    effect: np.ndarray,
    leaving: np.ndarray,
) -> np.ndarray:
    """Which groups go, (G,), starting with those `leaving`. The posterior is updated in place.

    The others leave one at a time, since two that explain the same thing each look dispensable.
    """
    gone, optional = np.zeros_like(leaving), np.isfinite(cost)
    runs = [
        (run, _same_group(group[run], mean)) for run in _runs(group) if optional[group[run]].any()
    ]
    factors = np.zeros(len(group))
    while optional.any():
        if leaving.any():
            gone |= leaving
            _condition_on_zero(mean, covariance, np.flatnonzero(leaving[group]))
        for run, same_group in runs:
            lower = cholesky(covariance[run, run] * same_group)
            whitened = torch.linalg.solve_triangular(lower, mean[run, None], upper=False)
            fit = 0.5 * on_host(whitened)[:, 0] ** 2 / effect[group[run]]
            factors[run] = fit + np.log(on_host(lower).diagonal())
        margin = np.where(gone, np.inf, np.bincount(group, factors, len(cost)) - cost)
        if not margin.min() < 0:
            break
        leaving = np.arange(len(cost)) == margin.argmin()
    return gone


def _runs(group: np.ndarray) -> list[slice]:
    """Slices of the sorted labels that split no group."""
    starts = sorted(set(np.searchsorted(group, group[::_RUN]).tolist()))
    return [slice(*ends) for ends in pairwise([*starts, len(group)])]


def _same_group(group: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(group[:, None] == group).to(like)


def _condition_on_zero(mean: Tensor, covariance: Tensor, gone: np.ndarray) -> None:
    """Make it a normal given that these coordinates are 0; they become inert N(0, 1) entries."""
    at = torch.from_numpy(gone).to(mean.device)
    # The transpose is the same matrix, with its rows contiguous.
    rows = covariance.T.index_select(0, at)
    gain = torch.cholesky_solve(rows, cholesky(rows.index_select(1, at)))
    mean.addmv_(gain.T, mean[at], alpha=-1).index_fill_(0, at, 0.0)
    covariance.addmm_(gain.T, rows, alpha=-1).index_fill_(0, at, 0.0).index_fill_(1, at, 0.0)
    covariance.diagonal().index_fill_(0, at, 1.0)
