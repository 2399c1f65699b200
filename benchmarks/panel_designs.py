"""Panels whose stores and weeks confound a price, with nonlinear confounding and varying slopes."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesdml.study import Sample

SLOPE = -0.8
_NOISE = {
    "normal": lambda rng, eta: rng.normal(eta),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "logit": lambda rng, eta: rng.binomial(1, expit(eta)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
}


def frame(rng, family, stores, weeks, shocks=0.0):
    """A store's price is persistent. With `shocks`, each store and week has a slope of its own."""
    store, week = np.divmod(np.arange(stores * weeks), weeks)
    appeal, season = rng.standard_normal(stores)[store], rng.normal(0, 0.4, weeks)[week]
    x = rng.standard_normal((len(store), 4))
    x[:, 0] = 0.8 * x[:, 0] + 0.6 * appeal
    x[:, 3] = rng.standard_normal(stores)[store]
    taste = np.sin(x[:, 0]) + 0.3 * (x[:, 1] ** 2 - 1)
    drift = rng.standard_normal((stores, weeks))
    for at in range(1, weeks):
        drift[:, at] = 0.5 * drift[:, at - 1] + 0.75**0.5 * drift[:, at]
    price = 0.6 * appeal + season + 0.5 * taste + 0.8 * drift.ravel()
    slope = SLOPE + 0.2 * np.tanh(x[:, 2]) + 0.15 * np.tanh(x[:, 3])
    slope += shocks * (rng.standard_normal(stores)[store] + rng.standard_normal(weeks)[week])
    y = _NOISE[family](rng, 0.3 + appeal + season + 0.7 * taste + slope * price)
    names = np.char.add("store ", store.astype(str)), np.char.add("week ", week.astype(str))
    return pd.DataFrame(x).add_prefix("x").assign(price=price, y=y, store=names[0], week=names[1])


def absorbed(family, stores, weeks, rng):
    arguments = {"formula": "y ~ price | .", "absorb": "store + week", "family": family}
    return Sample({**arguments, "data": frame(rng, family, stores, weeks)}, {"slope": SLOPE})


def plain(family, stores, weeks, rng):
    """The stores are absorbed unasked, and so are twenty weeks, but not four."""
    arguments = {"formula": "y ~ price | . + store", "cluster": "store", "family": family}
    return Sample({**arguments, "data": frame(rng, family, stores, weeks)}, {"slope": SLOPE})


def two_way(rng):
    arguments = {"formula": "y ~ price | .", "absorb": "store + week", "cluster": ["store", "week"]}
    return Sample({**arguments, "data": frame(rng, "normal", 40, 30, 0.25)}, {"slope": SLOPE})


CASES = {
    f"{family}_{stores}x{weeks}_{way.__name__}": (partial(way, family, stores, weeks),)
    for way in (absorbed, plain)
    for stores, weeks in ((50, 20), (1000, 4))
    for family in ("normal", "poisson", "logit")
} | {"two_way": (two_way,), "gamma_1000x4_absorbed": (partial(absorbed, "gamma", 1000, 4),)}
