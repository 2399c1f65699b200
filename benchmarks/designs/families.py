"""One confounded design with heterogeneous effects, with an outcome from each family."""

from functools import partial

import numpy as np
from scipy.special import expit, ndtr, ndtri, softmax

from bayesdml import families
from bayesdml.study import Sample
from benchmarks.designs import outcomes

SLOPE = 0.4
TAU = 0.25


def _tobit(rng, eta):
    return {"y": np.maximum(rng.normal(eta), 0)}


def _quantile(rng, eta):
    return {"y": rng.normal(eta - ndtri(TAU)), "family": families.quantile(TAU)}


def _binomial(rng, eta):
    trials = rng.integers(1, 11, len(eta))
    return {"y": rng.binomial(trials, expit(eta)), "trials": trials}


def _kumaraswamy(rng, eta, b=1.6):
    # Y^a is Beta(1, b).
    return {"y": outcomes.strictly_inside(rng.beta(1, b, len(eta)) ** np.exp(-eta))}


def _inflated_beta(rng, eta):
    utilities = np.column_stack([-2 - 0.5 * eta, -2 + 0.5 * eta, np.zeros_like(eta)])
    part = _choose(rng, softmax(utilities, axis=1))
    return {"y": np.choose(part, [0.0, 1.0, outcomes.beta(rng, eta, precision=8)])}


def _poisson(rng, eta):
    exposure = rng.uniform(0.5, 2, len(eta))
    return {"y": rng.poisson(exposure * np.exp(eta)), "offset": np.log(exposure)}


def _zip(rng, eta):
    structural_zero = rng.random(len(eta)) < expit(-1 - 0.4 * eta)
    return {"y": ~structural_zero * rng.poisson(np.exp(eta + 1))}


def _hurdle(rng, eta):
    spends = rng.random(len(eta)) < expit(0.2 + 0.4 * eta)
    return {"y": spends * outcomes.gamma(rng, eta, shape=2)}


def _ordinal(rng, eta):
    return {"y": np.digitize(rng.logistic(eta), [-1, 0.2, 1.5])}


def _categorical(rng, eta):
    return {"y": _choose(rng, softmax(np.outer(eta, [0, 1, -0.5]), axis=1))}


def _censored(rng, durations):
    follow_up = rng.exponential(8, len(durations))
    return {"y": np.minimum(durations, follow_up), "censored": durations > follow_up}


def _choose(rng, shares):
    return rng.multinomial(1, shares).argmax(axis=1)


# From η to the keywords of `fit` that describe the outcome.
_OUTCOMES = {
    "normal": lambda rng, eta: {"y": rng.normal(eta)},
    "student_t": lambda rng, eta: {"y": eta + rng.standard_t(4, len(eta))},
    "logistic_noise": lambda rng, eta: {"y": rng.logistic(eta, 0.6)},
    "gumbel": lambda rng, eta: {"y": rng.gumbel(eta, 0.8)},
    "tobit": _tobit,
    "quantile": _quantile,
    "logit": lambda rng, eta: {"y": outcomes.bernoulli(rng, eta)},
    "probit": lambda rng, eta: {"y": rng.binomial(1, ndtr(eta))},
    "binomial": _binomial,
    "fractional_logit": lambda rng, eta: {"y": outcomes.beta_binomial_share(rng, expit(eta))},
    "fractional_probit": lambda rng, eta: {"y": rng.binomial(8, ndtr(eta)) / 8},
    "beta": lambda rng, eta: {"y": outcomes.beta(rng, eta, precision=8)},
    "kumaraswamy": _kumaraswamy,
    "zero_one_inflated_beta": _inflated_beta,
    "poisson": _poisson,
    "negbin": lambda rng, eta: {"y": outcomes.negbin(rng, eta, size=2)},
    "zip": _zip,
    "gamma": lambda rng, eta: {"y": outcomes.gamma(rng, eta, shape=2)},
    "hurdle": _hurdle,
    "ordinal": _ordinal,
    "categorical": _categorical,
    "lognormal": lambda rng, eta: _censored(rng, rng.lognormal(eta, 0.8)),
    "weibull": lambda rng, eta: _censored(rng, np.exp(eta) * rng.weibull(1.5, len(eta))),
}


def scalar_outcome(family, rng, n=2000):
    """A continuous treatment that follows two of five covariates."""
    x = rng.standard_normal((n, 5))
    t = rng.normal(0.5 * np.tanh(x[:, 0]) + 0.5 * np.sin(x[:, 1]), 0.8)
    slope = SLOPE + 0.2 * np.tanh(x[:, 2])
    eta = 0.2 + 0.3 * x[:, 0] + 0.4 * np.sin(x[:, 1]) + slope * t
    arguments = {"t": t, "x": x, "family": family} | _OUTCOMES[family](rng, eta)
    term = "1:t" if family == "categorical" else "t"
    return Sample(arguments, {("slope", term): SLOPE}, effects={term: slope})


def multinomial(rng, n=2000):
    """Three alternatives with a price that follows demand, and a quality."""
    x = rng.standard_normal((n, 5))
    demand = np.column_stack([np.zeros(n), 0.2 + 0.5 * x[:, 0], -0.2 + 0.6 * np.sin(x[:, 1])])
    price, quality = rng.normal(0.7 * demand, 0.8), rng.standard_normal((n, 3))
    tastes = {"t0": -0.8 + 0.3 * np.tanh(x[:, 2]), "t1": 0.5 + 0.2 * np.tanh(x[:, 0])}
    utilities = demand + tastes["t0"][:, None] * price + tastes["t1"][:, None] * quality
    arguments = {
        "y": _choose(rng, softmax(utilities, axis=1)),
        "t": np.stack([price, quality], axis=-1),
        "x": x,
        "family": "multinomial",
    }
    return Sample(arguments, {("slope", "t0"): -0.8, ("slope", "t1"): 0.5}, effects=tastes)


FAMILIES = {f"family_{name}": partial(scalar_outcome, name) for name in _OUTCOMES} | {
    "family_multinomial": multinomial
}
