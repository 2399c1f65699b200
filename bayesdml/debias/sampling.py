"""The sampling design: covariance of a weighted mean, and critical values, with clusters."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.data.groupings import joint_codes
from bayesdml.debias.leverage import SmallSample

_MULTIPLIER_DRAWS = 20_000


def contributions(problem: Problem, psi: Tensor) -> Tensor:
    """Each row's share of the weighted mean's error, (n, M)."""
    share = problem.weights / problem.n
    return (psi - share @ psi).mul_(share[:, None])


def covariance(problem: Problem, psi: Tensor) -> Tensor:
    """The covariance (M, M) of the weighted mean of ψ (n, M), with no allowance for leverage."""
    sums = _unit_sums(problem, psi)
    return _two_way(problem, psi, sums.T @ sums)


@dataclass(frozen=True)
class Errors:
    """The terms' covariance (R, R) and degrees of freedom (R,), and those with no residual (R,).

    `second_way` (R,) is the part of their variances that a second kind of cluster adds.
    """

    covariance: Tensor
    freedom: Tensor
    unseen: Tensor
    second_way: Tensor


def errors(
    problem: Problem, psi: Tensor, noise: Tensor, small: SmallSample, absorbed: Tensor
) -> Errors:
    """From ψ (n, R), the part of it that is the score's, and the share (R,) of that `absorbed`."""
    if absorbed.any():
        restored = noise * (1 - absorbed).rsqrt()
        psi, noise = psi - noise + restored, restored
    scores, sums = _unit_sums(problem, noise), _unit_sums(problem, psi)
    spread = (sums - scores).square_().sum(0)
    sums += small.change
    one_way = sums.T @ sums
    matrix = _two_way(problem, psi, one_way, corrected=True)
    second_way = (matrix.diagonal() - one_way.diagonal()).relu()
    unseen = (small.unseen > small.modelled / 2) & (small.unseen > spread)
    if problem.cluster is None:
        # A row that is fitted exactly still has the likelihood's own variance.
        matrix, unseen = matrix + small.unseen.diag(), torch.zeros_like(unseen)
    # Satterthwaite's rule for the sum of the rows' spread and the score's noise.
    units, seen = degrees_of_freedom(problem), small.modelled - small.unseen
    of_score = small.freedom.clamp(max=units) if problem.wiring.varying else small.freedom
    level = scores.add_(small.change).square_().sum(0).maximum(seen)
    total = spread + level + small.unseen * (problem.cluster is None)
    freedom = total.square() / (spread.square() / units + level.square() / of_score)
    return Errors(matrix, freedom.clamp(max=units).nan_to_num(units, units), unseen, second_way)


def degrees_of_freedom(problem: Problem) -> float:
    """One less than Kish's effective number of clusters, the fewer of two; infinite without any."""
    if problem.cluster is None:
        return math.inf
    ways = (each for each in (problem.cluster, problem.second_cluster) if each is not None)
    squares = max(float(torch.bincount(way, problem.weights).square().sum()) for way in ways)
    return max(problem.n**2 / squares - 1, 1.0)


def _two_way(problem: Problem, psi: Tensor, first: Tensor, corrected: bool = False) -> Tensor:
    """The `first` clusters' covariance, plus the second's, less that of the cells that they share.

    See Cameron, Gelbach and Miller (2011). The difference can be negative by chance, so it is kept
    from taking more than half of the first.
    """
    second, data = problem.second_cluster, problem.data
    if second is None or data.cluster is None or data.second_cluster is None:
        return first
    parts, squares = contributions(problem, psi), []
    for codes in second, second.new_tensor(joint_codes(data.cluster, data.second_cluster)):
        sums = parts.new_zeros(int(codes.max()) + 1, parts.shape[1]).index_add_(0, codes, parts)
        squares.append(sums.T @ sums * (len(sums) / (len(sums) - 1) if corrected else 1.0))
    scale = first.diagonal().sqrt().clamp(min=1e-150)
    beyond_half = (first / 2 + squares[0] - squares[1]) / scale / scale[:, None]
    values, vectors = torch.linalg.eigh(beyond_half.nan_to_num(0.0, 0.0, 0.0))
    # Raising eigenvalues would inflate every term of a long table, so it sets only correlations.
    shape = vectors * values.relu() @ vectors.T
    scale = scale * (beyond_half.diagonal().relu() / shape.diagonal()).nan_to_num(0.0, 0.0).sqrt()
    return first / 2 + shape * scale * scale[:, None]


def critical_value(freedom: Any, level: float) -> Any:
    """Of Student's t, for a number or an array of degrees of freedom, which may be infinite."""
    return stats.t.ppf((1 + level) / 2, freedom)


def _unit_sums(problem: Problem, psi: Tensor) -> Tensor:
    """Each row's or cluster's share of the error.

    With cross-fitting, clusters get the jackknife's factor (CR3), since the mean itself shrinks a
    large cluster's residual.
    """
    parts = contributions(problem, psi)
    if problem.cluster is None:
        return parts
    shares = _cluster_shares(problem)
    sums = parts.new_zeros(len(shares), parts.shape[1]).index_add_(0, problem.cluster, parts)
    if not problem.wiring.varying:
        return sums
    return sums / (1 - shares[:, None]) * math.sqrt(1 - 1 / len(shares))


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
    return max(float(np.quantile(largest, level)), float(critical_value(freedom, level)))


def _cluster_shares(problem: Problem) -> Tensor:
    assert problem.cluster is not None
    return torch.bincount(problem.cluster, problem.weights) / problem.n
