"""Designs with the treatments and covariates of real data. Overlap holds in each."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from benchmarks.designs import laws, oracle, outcomes
from benchmarks.designs.index_model import index_sample


def skewed_counts(rng, n=2000):
    """Poisson outcome, lognormal and Student-t covariates, confounded continuous treatment."""
    x = np.column_stack(
        [rng.lognormal(0, 1, (n, 3)), rng.standard_t(3, (n, 3)), rng.standard_normal((n, 2))]
    )
    size, shock = np.log1p(x[:, 0]) - 0.8, np.arcsinh(x[:, 3])
    # Beside two strong confounders there are weak ones, which shrunken fits tend to miss.
    weak = np.log(x[:, 1]) * np.tanh(x[:, 4]) + 0.5 * x[:, 6]
    treatment = laws.normal(rng, 0.7 * size + 0.3 * shock + 0.2 * weak, sd=0.8)
    alpha = 0.4 + 0.5 * size + 0.2 * shock + 0.15 * weak
    slope = 0.25 + 0.15 * np.tanh(x[:, 3]) - 0.1 * np.tanh(np.log(x[:, 2]))
    return index_sample(
        x, treatment, alpha, slope, 0.25, lambda eta: rng.poisson(np.exp(eta)), oracle.POISSON
    )


def rare_treatment(rng, n=2000):
    """A tenth treated; steps, kinks, discrete and categorical covariates; Student-t noise."""
    region = rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])
    age = rng.integers(20, 70, n)
    children = rng.poisson(1.2, n)
    insured = rng.random(n) < 0.4
    score = rng.standard_normal(n)
    x = pd.DataFrame(
        {
            "region": np.array(["north", "east", "south", "west"])[region],
            "age": age,
            "children": children,
            "insured": insured,
            "score": score,
            "income": rng.lognormal(10, 0.7, n),
            "grade": rng.integers(1, 6, n),
        }
    )
    senior, excess = age >= 55, np.maximum(score, 0)
    local = np.array([0.0, 0.5, -0.5, 1.0])[region]
    log_odds = -3.0 + 0.8 * senior + 0.5 * excess + 0.5 * local + 0.4 * insured
    treatment = laws.bernoulli(rng, expit(log_odds))
    alpha = 1.2 * senior + excess + 0.7 * local + 0.3 * np.minimum(children, 2) + insured * senior
    slope = 0.5 + senior + 0.5 * excess - 0.5 * (region == 2)
    truth = 0.5 + 0.3 + 0.5 / np.sqrt(2 * np.pi) - 0.5 * 0.2
    return index_sample(
        x, treatment, alpha, slope, truth, lambda eta: eta + rng.standard_t(4, n), oracle.NORMAL
    )


def dose_spike(rng, n=2000):
    """A skewed, heteroskedastic dose that is often zero; fractions with exact 0 and 1."""
    x = np.column_stack([rng.standard_normal((n, 4)), rng.uniform(-1, 1, (n, 2))])
    need = 0.6 * x[:, 0] + 0.5 * np.sin(1.5 * x[:, 1])
    treatment = laws.zero_or_lognormal(
        rng,
        chance=0.2 + 0.7 * expit(1.5 * need + x[:, 4]),
        log_mean=-0.2 + 0.4 * np.tanh(need) + 0.2 * x[:, 5],
        log_sd=0.4 + 0.4 * ndtr(x[:, 2]),
    )
    alpha = -0.5 + 0.8 * need + 0.6 * np.abs(x[:, 4]) - 0.2 * x[:, 2] * x[:, 5]
    slope = 0.5 + 0.2 * np.tanh(x[:, 0]) - 0.2 * x[:, 5]

    def draw(eta):
        return outcomes.beta_binomial_share(rng, expit(eta))

    return index_sample(x, treatment, alpha, slope, 0.5, draw, oracle.FRACTIONAL_LOGIT)


def two_prices(rng, n=2000):
    """A purchase given two correlated prices that follow demand, with interactions."""
    x = rng.standard_normal((n, 6))
    demand = 0.6 * x[:, 0] + 0.6 * np.tanh(x[:, 1] * x[:, 2])
    means = np.column_stack([0.7 * demand + 0.3 * x[:, 3], 0.5 * demand - 0.4 * np.sin(x[:, 4])])
    treatment = laws.bivariate_normal(rng, means, 0.64 * np.array([[1, 0.5], [0.5, 1]]))
    alpha = 0.2 + 1.2 * demand + 0.3 * x[:, 3] - 0.3 * np.sin(x[:, 4])
    slopes = {
        "price": -0.9 + 0.3 * np.tanh(x[:, 0]) + 0.3 * np.tanh(x[:, 1]) * np.tanh(x[:, 3]),
        "rival_price": 0.5 + 0.25 * np.tanh(x[:, 4]),
    }
    return index_sample(
        pd.DataFrame(x).add_prefix("x"),
        treatment,
        alpha,
        slopes,
        {"price": -0.9, "rival_price": 0.5},
        partial(outcomes.bernoulli, rng),
        oracle.LOGIT,
    )


def count_treatment(rng, n=2000):
    """Poisson-distributed treatment, gamma outcome, 30 correlated covariates of which 5 matter."""
    common = rng.standard_normal((n, 1))
    x = np.sqrt(0.2) * common + np.sqrt(0.8) * rng.standard_normal((n, 30))
    severity = np.tanh(x[:, 3]) + 0.6 * (np.abs(x[:, 11]) - 0.8) + 0.5 * (x[:, 17] > 0.5)
    treatment = laws.poisson(rng, np.exp(0.5 + 0.5 * severity + 0.2 * np.sin(x[:, 24])))
    alpha = 1 + 0.5 * severity + 0.3 * np.sin(x[:, 24]) + 0.2 * x[:, 8]
    slope = 0.15 + 0.1 * np.tanh(x[:, 8]) - 0.05 * np.tanh(x[:, 3])
    draw = partial(outcomes.gamma, rng, shape=1.5)
    return index_sample(x, treatment, alpha, slope, 0.15, draw, oracle.GAMMA)


def bounded_share(rng, n=2000):
    """A Beta-distributed treatment that follows a blend of bounded covariates; a Beta outcome."""
    x = np.column_stack(
        [rng.beta(2, 4, (n, 4)), rng.integers(0, 2, (n, 3)), rng.gamma(2, 1, (n, 5))]
    )
    blend = np.sin(5 * (x[:, 0] - 0.7 * x[:, 1])) + 0.6 * x[:, 4] * np.log(x[:, 7] + 0.5)
    treatment = laws.beta(rng, expit(-0.4 + 0.7 * blend), 4 + 4 * x[:, 5])
    alpha = -0.6 + 0.5 * blend + 0.8 * x[:, 2] - 0.3 * x[:, 5] * x[:, 6]
    slope = 0.8 + 0.6 * (x[:, 6] - 0.5) + 1.5 * (x[:, 3] - 1 / 3)
    draw = partial(outcomes.beta, rng, precision=12)
    return index_sample(x, treatment, alpha, slope, 0.8, draw, oracle.beta(12))


def targeted_offer(rng, n=2000):
    """An offer aimed at a region of 15 autocorrelated covariates; negative binomial purchases."""
    lags = np.abs(np.subtract.outer(np.arange(15), np.arange(15)))
    x = rng.standard_normal((n, 15)) @ np.linalg.cholesky(0.5**lags).T
    appeal = np.exp(-(x[:, 2] ** 2 + x[:, 9] ** 2) / 2) + 0.5 * np.clip(x[:, 5] + x[:, 13], -1, 1)
    treatment = laws.bernoulli(rng, expit(-1.2 + 1.4 * appeal))
    alpha = 0.3 + 0.7 * appeal + 0.2 * np.cos(2 * x[:, 0])
    slope = 0.4 + 0.2 * np.sign(x[:, 5]) + 0.1 * x[:, 11]
    draw = partial(outcomes.negbin, rng, size=3)
    return index_sample(x, treatment, alpha, slope, 0.4, draw, oracle.negbin(3))


# No default was chosen with these two in view.
HELD_OUT = (bounded_share, targeted_offer)
HARD = {
    design.__name__: design
    for design in (
        skewed_counts,
        rare_treatment,
        dose_spike,
        two_prices,
        count_treatment,
        *HELD_OUT,
    )
}
