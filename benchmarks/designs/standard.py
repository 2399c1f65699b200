"""Eight designs with independent standard normal covariates."""

from functools import partial

import numpy as np
from scipy.special import expit

from benchmarks.designs import laws, oracle, outcomes
from benchmarks.designs.index_model import index_sample


def beta(rng, n=2000):
    """Beta outcome, randomised continuous treatment."""
    x = rng.standard_normal((n, 5))
    treatment = laws.normal(rng, np.zeros(n))
    draw = partial(outcomes.beta, rng, precision=5)
    return index_sample(x, treatment, 0.5 * x[:, 0], 0.3 + 0.2 * x[:, 0], 0.3, draw, oracle.beta(5))


def weak_overlap(rng, n=2000):
    """Binary treatment with propensities near 0 and 1."""
    x = rng.standard_normal((n, 5))
    treatment = laws.bernoulli(rng, expit(x[:, 0] + x[:, 1]))
    alpha = x[:, 0] + np.sin(x[:, 1]) + 0.5 * x[:, 2] ** 2
    return index_sample(x, treatment, alpha, 1 + 0.5 * x[:, 0], 1, rng.normal, oracle.NORMAL)


def nonlinear_confounding(rng, n=2000, covariates=10):
    """Confounding through a sine and an interaction."""
    x = rng.standard_normal((n, covariates))
    confounder = np.sin(1.5 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2]
    treatment = laws.normal(rng, 0.7 * confounder)
    alpha, slope = confounder + 0.5 * x[:, 3], 0.5 + 0.5 * np.tanh(x[:, 1])
    return index_sample(x, treatment, alpha, slope, 0.5, rng.normal, oracle.NORMAL)


def many_controls(rng, n=2000):
    """Fifty confounders of slowly decaying strength."""
    x = rng.standard_normal((n, 50))
    confounder = x @ np.arange(1, 51) ** -0.75
    treatment = laws.normal(rng, 0.6 * confounder)
    slope = 0.5 + 0.3 * x[:, 1]
    return index_sample(x, treatment, 0.5 * confounder, slope, 0.5, rng.normal, oracle.NORMAL)


def wavy(rng, n=2000):
    """An effect that oscillates on one side of a step."""
    x = rng.standard_normal((n, 10))
    treatment = laws.normal(rng, np.zeros(n))
    slope = np.cos(np.pi * x[:, 0]) * (x[:, 1] > 0) + 0.5 * x[:, 2]
    truth = 0.5 * np.exp(-(np.pi**2) / 2)
    return index_sample(x, treatment, x[:, 0], slope, truth, rng.normal, oracle.NORMAL)


def logit(rng, n=2000):
    """Binary outcome, confounded continuous treatment."""
    x = rng.standard_normal((n, 5))
    treatment = laws.normal(rng, 0.5 * x[:, 0] + 0.5 * np.sin(x[:, 1]))
    alpha, slope = 0.5 * x[:, 0] + 0.8 * np.sin(x[:, 1]), 0.8 + 0.4 * np.tanh(x[:, 2])
    draw = partial(outcomes.bernoulli, rng)
    return index_sample(x, treatment, alpha, slope, 0.8, draw, oracle.LOGIT)


def log_link_sample(rng, n, draw, criterion):
    x = rng.standard_normal((n, 5))
    treatment = laws.bernoulli(rng, expit(0.8 * x[:, 0] + 0.5 * x[:, 1]))
    alpha, slope = 0.5 + 0.4 * x[:, 0] + 0.4 * np.sin(x[:, 1]), 0.5 + 0.3 * np.tanh(x[:, 0])
    return index_sample(x, treatment, alpha, slope, 0.5, draw, criterion)


def gamma(rng, n=2000):
    """Gamma outcome, confounded binary treatment."""
    return log_link_sample(rng, n, partial(outcomes.gamma, rng, shape=2), oracle.GAMMA)


def negbin(rng, n=2000):
    """Negative binomial outcome, confounded binary treatment."""
    return log_link_sample(rng, n, partial(outcomes.negbin, rng, size=2), oracle.negbin(2))


STANDARD = {
    design.__name__: design
    for design in (
        beta, weak_overlap, nonlinear_confounding, many_controls, wavy, logit, gamma, negbin,
    )
}  # fmt: skip
