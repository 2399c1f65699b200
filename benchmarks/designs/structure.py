"""Designs whose confounding lies outside the grown units, so that both networks tend to miss it."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.designs import laws, oracle, outcomes
from benchmarks.designs.failures import hidden_ripple
from benchmarks.designs.index_model import index_sample
from benchmarks.designs.priors import random_network

# Draws the coefficients that every replication shares.
_COEFFICIENT_SEED = 314


@cache
def _teacher(number):
    """A fixed network of 20 normal inputs, scaled to mean 0 and sd 1 on 400,000 of them."""
    rng = np.random.default_rng([_COEFFICIENT_SEED, number])
    network = random_network(rng, 20)
    values = np.concatenate([network(rng.standard_normal((20_000, 20))) for _ in range(20)])
    centre, spread = values.mean(), values.std()
    return lambda x: (network(x) - centre) / spread


def teacher_network(rng, n=2000):
    """The confounder and the effect are random two-layer ReLU networks of twenty covariates."""
    x = rng.standard_normal((n, 20))
    confounder, slope = _teacher(0)(x), 0.5 + 0.3 * _teacher(1)(x)
    treatment = laws.normal(rng, 0.6 * confounder)
    return index_sample(x, treatment, confounder, slope, 0.5, rng.normal, oracle.NORMAL)


def kang_schafer(rng, n=2000):
    """Kang and Schafer (2007), with an effect added: only transforms of the causes are seen."""
    z = rng.standard_normal((n, 4))
    x = np.column_stack(
        [
            np.exp(z[:, 0] / 2),
            z[:, 1] / (1 + np.exp(z[:, 0])) + 10,
            (z[:, 0] * z[:, 2] / 25 + 0.6) ** 3,
            (z[:, 1] + z[:, 3] + 20) ** 2,
        ]
    )
    treatment = laws.bernoulli(rng, expit(z @ [-1, 0.5, -0.25, -0.1]))
    alpha = 210 + z @ [27.4, 13.7, 13.7, 13.7]
    return index_sample(x, treatment, alpha, np.full(n, 10.0), 10, rng.normal, oracle.NORMAL)


def many_stores(rng, n=2000):
    """Counts from 100 stores of unequal size, each of which sets its own level of treatment."""
    fixed = np.random.default_rng(_COEFFICIENT_SEED)
    levels, sizes = fixed.standard_normal(100), fixed.dirichlet(np.full(100, 2.0))
    store, x = rng.choice(100, n, p=sizes), rng.standard_normal((n, 3))
    shared = 0.5 * levels[store] + 0.3 * x[:, 0]
    return index_sample(
        pd.DataFrame(x).add_prefix("x").assign(store=[f"store {each}" for each in store]),
        laws.normal(rng, shared, 0.6),
        1 + shared,
        -0.8 + 0.2 * np.tanh(x[:, 1]),
        -0.8,
        lambda eta: rng.poisson(np.exp(eta)),
        oracle.POISSON,
    )


def rule_based_offer(rng, n=2000):
    """An offer made by nested rules, one of them an exclusive or; a gamma outcome."""
    x = np.column_stack(
        [rng.exponential(size=(n, 3)), rng.integers(0, 10, (n, 3)), rng.random((n, 6))]
    )
    rules = (
        1.2 * ((x[:, 0] > 1) & (x[:, 3] > 4))
        - ((x[:, 1] < 0.5) & (x[:, 6] > 0.4) & (x[:, 4] < 6))
        + 0.8 * ((x[:, 2] > 0.7) ^ (x[:, 7] > 0.5))
        - 0.4
    )
    slope, truth = 0.2 + 0.3 * ((x[:, 5] > 6) & (x[:, 0] > 0.5)), 0.2 + 0.09 * np.exp(-0.5)
    treatment, draw = laws.bernoulli(rng, expit(1.2 * rules)), partial(outcomes.gamma, rng, shape=3)
    return index_sample(x, treatment, 1 + 0.6 * rules, slope, truth, draw, oracle.GAMMA)


STRUCTURE = {
    design.__name__: design
    for design in (teacher_network, kang_schafer, many_stores, rule_based_offer, hidden_ripple)
}
