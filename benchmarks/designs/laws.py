"""True distributions of T given X, as weighted nodes that the oracle averages over."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import betaincinv, gammaln, ndtr


class Treatment(NamedTuple):
    observed: np.ndarray  # (n, D)
    nodes: np.ndarray  # (n, Q, D)
    weights: np.ndarray  # (n, Q) or (Q,), summing to one over Q


def _normal_quadrature(count):
    nodes, weights = hermegauss(count)
    return nodes, weights / weights.sum()


def _single(observed, nodes, weights):
    nodes = np.broadcast_to(nodes, (len(observed), nodes.shape[-1]))
    return Treatment(observed[:, None].astype(float), nodes[..., None], weights)


def normal(rng, mean, sd=1.0):
    nodes, weights = _normal_quadrature(9)
    return _single(rng.normal(mean, sd), mean[:, None] + sd * nodes, weights)


def bernoulli(rng, chance):
    weights = np.column_stack([1 - chance, chance])
    return _single(rng.binomial(1, chance), np.array([0.0, 1.0]), weights)


def poisson(rng, rate):
    counts = np.arange(rate.max() + 10 * np.sqrt(rate.max()) + 5)
    log_mass = counts * np.log(rate)[:, None] - rate[:, None] - gammaln(counts + 1)
    return _single(rng.poisson(rate), counts, np.exp(log_mass))


def beta(rng, mean, precision):
    """Beta(μφ, (1 − μ)φ), on the quantiles of the normal nodes."""
    nodes, weights = _normal_quadrature(15)
    a, b = mean * precision, (1 - mean) * precision
    return _single(rng.beta(a, b), betaincinv(a[:, None], b[:, None], ndtr(nodes)), weights)


def zero_or_lognormal(rng, chance, log_mean, log_sd):
    """Lognormal with probability `chance`, and otherwise exactly zero."""
    nodes, weights = _normal_quadrature(24)
    doses = np.exp(log_mean[:, None] + log_sd[:, None] * nodes)
    return _single(
        rng.binomial(1, chance) * rng.lognormal(log_mean, log_sd),
        np.column_stack([np.zeros_like(chance), doses]),
        np.column_stack([1 - chance, chance[:, None] * weights]),
    )


def bivariate_normal(rng, mean, covariance):
    nodes, weights = _normal_quadrature(7)
    root = np.linalg.cholesky(covariance)
    grid = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    observed = mean + rng.standard_normal(mean.shape) @ root.T
    return Treatment(observed, mean[:, None] + grid @ root.T, np.outer(weights, weights).ravel())
