"""The debiased estimate given the true θ(x), Λ(x) and global parameters.

It is the yardstick for precision, so it shares no code with the package: every derivative here is
written by hand.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, expit, logit, zeta


class Criterion(NamedTuple):
    """A log-likelihood in the index η, up to a constant factor."""

    family: str
    gradient: Callable  # (y, η) -> its derivative in η
    information: Callable  # η -> minus its expected second derivative


def _bernoulli_variance(eta):
    mean = expit(eta)
    return mean * (1 - mean)


NORMAL = Criterion("normal", lambda y, eta: y - eta, np.ones_like)
LOGIT = Criterion("logit", lambda y, eta: y - expit(eta), _bernoulli_variance)
FRACTIONAL_LOGIT = LOGIT._replace(family="fractional_logit")
POISSON = Criterion("poisson", lambda y, eta: y - np.exp(eta), np.exp)
GAMMA = Criterion("gamma", lambda y, eta: y * np.exp(-eta) - 1, np.ones_like)


def negbin(size):
    return Criterion(
        "negbin",
        lambda y, eta: (y - np.exp(eta)) / (size + np.exp(eta)),
        lambda eta: np.exp(eta) / (size + np.exp(eta)),
    )


def beta(precision):
    def gradient(y, eta):
        expected_logit = digamma(precision * expit(eta)) - digamma(precision * expit(-eta))
        return _bernoulli_variance(eta) * (logit(y) - expected_logit)

    def information(eta):
        trigammas = zeta(2, precision * expit(eta)) + zeta(2, precision * expit(-eta))
        return precision * _bernoulli_variance(eta) ** 2 * trigammas

    return Criterion("beta", gradient, information)


def _with_intercept(t):
    return np.concatenate([np.ones_like(t[..., :1]), t], axis=-1)


def influence(criterion, y, treatment, theta):
    """ψ = β(x) − [Λ(x)⁻¹ ℓ_θ]_β, (n, D), for θ = (α, β) of shape (n, 1 + D)."""
    observed, nodes = _with_intercept(treatment.observed), _with_intercept(treatment.nodes)
    weights = treatment.weights * criterion.information(np.einsum("nqi,ni->nq", nodes, theta))
    curvature = (weights[..., None] * nodes).transpose(0, 2, 1) @ nodes
    score = -criterion.gradient(y, (observed * theta).sum(axis=1))[:, None] * observed
    return (theta - np.linalg.solve(curvature, score[..., None])[..., 0])[:, 1:]
