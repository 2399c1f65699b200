"""Designs whose family has the right mean and the wrong noise."""

from functools import partial

import numpy as np
from scipy.special import expit

from benchmarks.designs import laws, oracle, outcomes
from benchmarks.designs.index_model import index_sample
from benchmarks.designs.standard import log_link_sample


def skewed_noise(rng, n=2000):
    """The normal family on exponential noise whose spread grows with X and T."""
    x = rng.standard_normal((n, 10))
    confounder = np.sin(1.5 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2]
    treatment = laws.normal(rng, 0.7 * confounder)
    spread = 0.3 + expit(2 * x[:, 0]) + 0.3 * np.abs(treatment.observed[:, 0])
    alpha, slope = confounder + 0.5 * x[:, 3], 0.5 + 0.5 * np.tanh(x[:, 1])

    def draw(eta):
        return eta + spread * (rng.exponential(size=n) - 1)

    return index_sample(x, treatment, alpha, slope, 0.5, draw, oracle.NORMAL)


def overdispersed_counts(rng, n=2000):
    """The Poisson family on counts with variance μ + μ²."""
    return log_link_sample(rng, n, partial(outcomes.negbin, rng, size=1), oracle.POISSON)


MISSPECIFIED = {design.__name__: design for design in (skewed_noise, overdispersed_counts)}
