"""The sampling design: covariance of a weighted mean, and critical values, with clusters."""

import math

import numpy as np
import torch
from scipy.special import ndtri, stdtrit
from torch import Tensor

from bayesdml.core.problem import Problem

_MULTIPLIER_DRAWS = 20_000


def contributions(problem: Problem, psi: Tensor) -> Tensor:
    """Each row's share of the weighted mean's error, (n, M)."""
    share = problem.weights / problem.n
    return (psi - share @ psi) * share[:, None]


def covariance(problem: Problem, psi: Tensor) -> Tensor:
    """The covariance (M, M) of the weighted mean of ψ (n, M).

    Clusters get the leave-one-cluster-out jackknife (CR3), since cross-fitted residuals of large
    clusters are otherwise too small. Constant models get the customary G/(G−1)·(n−1)/(n−k) (CR1).
    """
    parts = contributions(problem, psi)
    if problem.cluster is None:
        return parts.T @ parts
    shares = _cluster_shares(problem)
    count = len(shares)
    sums = parts.new_zeros(count, parts.shape[1]).index_add_(0, problem.cluster, parts)
    if problem.wiring.varying:
        sums = sums / (1 - shares[:, None])
        return sums.T @ sums * (count - 1) / count
    size = len(problem.likelihood.terms)
    return sums.T @ sums * count / (count - 1) * (problem.n - 1) / (problem.n - size)


def degrees_of_freedom(problem: Problem) -> float:
    """One less than Kish's effective number of clusters; infinite without clusters."""
    if problem.cluster is None:
        return math.inf
    return max(1 / float(_cluster_shares(problem).square().sum()) - 1, 1.0)


def critical_value(freedom: float, level: float) -> float:
    tail = (1 + level) / 2
    return float(ndtri(tail) if math.isinf(freedom) else stdtrit(freedom, tail))


def simultaneous_critical_value(covariance: np.ndarray, freedom: float, level: float) -> float:
    """The `level` quantile of max |t| under the Gaussian multiplier bootstrap.

    Given the data, a sum of ψ times normal multipliers is exactly N(0, covariance), so it is
    drawn as that.
    """
    se = np.sqrt(covariance.diagonal())
    live = se > 0
    values, vectors = np.linalg.eigh(covariance[live][:, live] / np.outer(se[live], se[live]))
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((_MULTIPLIER_DRAWS, len(values))) * np.sqrt(values.clip(0))
    largest = np.abs(draws @ vectors.T).max(1, initial=0.0)
    if math.isfinite(freedom):
        largest /= np.sqrt(rng.chisquare(freedom, _MULTIPLIER_DRAWS) / freedom)
    return max(float(np.quantile(largest, level)), critical_value(freedom, level))


def bootstrap_inflation(problem: Problem) -> float:
    """How much too narrow the Bayesian bootstrap is over few clusters; 1 without clusters."""
    if problem.cluster is None:
        return 1.0
    freedom = degrees_of_freedom(problem)
    heavier = critical_value(freedom, 0.95) / critical_value(math.inf, 0.95)
    return heavier * (freedom + 2) / freedom


def _cluster_shares(problem: Problem) -> Tensor:
    assert problem.cluster is not None
    return torch.bincount(problem.cluster, problem.weights) / problem.n
