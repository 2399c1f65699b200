"""Draws of outcomes in the parameterisations that the families use."""

import numpy as np
from scipy.special import expit


def beta(rng, eta, precision):
    draws = rng.beta(precision * expit(eta), precision * expit(-eta))
    return strictly_inside(draws)


def strictly_inside(fractions):
    """Draws within 1e-16 of an end round to it, though the distribution has no mass there."""
    return np.clip(fractions, np.finfo(float).tiny, np.nextafter(1, 0))


def bernoulli(rng, eta):
    return rng.binomial(1, expit(eta))


def gamma(rng, eta, shape):
    return rng.gamma(shape, np.exp(eta) / shape)


def negbin(rng, eta, size):
    return rng.negative_binomial(size, size / (size + np.exp(eta)))


def beta_binomial_share(rng, mean, trials=8, precision=6):
    """A fraction with the given mean, over-dispersed and often exactly 0 or 1."""
    return rng.binomial(trials, rng.beta(precision * mean, precision * (1 - mean))) / trials
