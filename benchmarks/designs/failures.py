"""Designs on which the intervals do not hold, because both networks miss the same confounding."""

import numpy as np

from benchmarks.designs import laws, oracle
from benchmarks.designs.hard import skewed_counts
from benchmarks.designs.index_model import index_sample


def hidden_ripple(rng, n=2000):
    """A weak oscillation along the sum of four covariates out of twenty."""
    x = rng.standard_normal((n, 20))
    confounder = x[:, 0] + 0.3 * np.cos(x[:, 7:11].sum(1))
    treatment = laws.normal(rng, 0.7 * confounder)
    slope = 0.5 + 0.3 * np.tanh(x[:, 1])
    return index_sample(x, treatment, confounder, slope, 0.5, rng.normal, oracle.NORMAL)


def few_skewed_counts(rng, n=300):
    """`skewed_counts` with too few rows to find its weak confounders."""
    return skewed_counts(rng, n)


FAILURES = {design.__name__: design for design in (hidden_ripple, few_skewed_counts)}
