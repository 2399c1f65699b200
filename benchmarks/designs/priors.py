"""Random functions of standardised covariates (n, d): trees, Gaussian processes and networks."""

import numpy as np


def random_network(rng, inputs):
    """Two ReLU layers of 32 units: weights N(0, 1/fan-in), first-layer biases N(0, ¼)."""
    first = rng.normal(0, inputs**-0.5, (inputs, 32))
    bias, second, last = rng.normal(0, 0.5, 32), rng.normal(size=(32, 32)), rng.normal(size=32)
    return lambda x: np.maximum(np.maximum(x @ first + bias, 0) @ second, 0) @ last / 32


def network(rng, x):
    return random_network(rng, x.shape[1])(x)


def process(rng, x, features=200):
    """A squared-exponential process by random Fourier features, with lognormal length scales."""
    relevance = rng.lognormal(size=x.shape[1])
    frequencies = rng.normal(size=(features, x.shape[1])) * relevance / np.linalg.norm(relevance)
    phases = rng.uniform(0, 2 * np.pi, features)
    return np.cos(1.5 * x @ frequencies.T + phases) @ rng.normal(size=features)


def trees(rng, x, count=20):
    """A sum of trees from BART's prior: a node at depth k splits with chance 0.95/(1 + k)²."""
    total = np.zeros(len(x))
    nodes = [(np.arange(len(x)), 0)] * count
    while nodes:
        rows, depth = nodes.pop()
        values = x[rows, rng.integers(x.shape[1])]
        below = values[values < values.max()]
        if len(below) and rng.random() < 0.95 / (1 + depth) ** 2:
            left = values <= rng.choice(below)
            nodes += [(rows[left], depth + 1), (rows[~left], depth + 1)]
        else:
            total[rows] += rng.normal()
    return total
