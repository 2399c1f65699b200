"""Designs with an endogenous treatment, nonlinear confounding and slopes that vary."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import expit, ndtri
from scipy.stats import qmc

from bayesdml import targets
from bayesdml.study import Sample

COST = 1.0


def _market(normals, strength=0.5):
    """Covariates, a cost that moves the price, and the parts of the index, from normals (n, 7)."""
    x, shock = normals[:, :5], normals[:, 6]
    taste = np.sin(x[:, 0]) + 0.4 * x[:, 1]
    cost = 0.4 * taste + normals[:, 5]
    frame = pd.DataFrame(x).add_prefix("x").assign(cost=cost)
    frame["price"] = 4 + 0.3 * taste + strength * normals[:, 5] + 0.5 * shock
    slope = -1 + 0.25 * np.tanh(x[:, 2])
    return frame, 0.6 * taste + 0.5 * shock - 4 * slope, slope


def _sample(frame, family, truth):
    arguments = {"formula": "y ~ price | .", "data": frame, "instruments": "cost", "family": family}
    return Sample(arguments, truth)


def normal(rng, n=2000, strength=0.5):
    frame, base, slope = _market(rng.standard_normal((n, 7)), strength)
    frame["y"] = base + slope * frame["price"] + 0.5 * rng.standard_normal(n)
    return _sample(frame, "normal", {"slope": -1.0})


def weak(f_statistic, rng, n=2000):
    """The first stage's F is about `f_statistic`, which is 1 more than n·π²/σ²."""
    return normal(rng, n, 0.5 * np.sqrt((f_statistic - 1) / n))


def poisson(rng, n=2000):
    frame, base, slope = _market(rng.standard_normal((n, 7)))
    frame["y"] = rng.poisson(np.exp(base + slope * frame["price"]))
    return _sample(frame, "poisson", {"slope": -1.0})


@cache
def _logit_truth():
    frame, base, slope = _market(ndtri(qmc.Sobol(7, seed=0).random_base2(16)))
    price = frame["price"].to_numpy()
    best = minimize_scalar(lambda p: (COST - p) * expit(base + slope * p).mean(), (2, 5))
    return {
        "slope": -1.0,
        "elasticity": (slope * price * expit(-base - slope * price)).mean(),
        ("best_price", "price"): best.x,
        ("best_price", "profit"): -best.fun,
    }


def logit(rng, n=2000):
    frame, base, slope = _market(rng.standard_normal((n, 7)))
    frame["y"] = rng.binomial(1, expit(base + slope * frame["price"]))
    return _sample(frame, "logit", _logit_truth())


def multinomial(rng, n=2000):
    x, (cost, shock) = rng.standard_normal((n, 2)), rng.standard_normal((2, n, 3))
    taste = np.outer(np.sin(x[:, 0]), [0, 0.6, -0.4])
    price = 4 + 0.4 * taste + 0.5 * cost + 0.5 * shock
    utility = taste + (-1 + 0.25 * np.tanh(x[:, 1:])) * price + 0.5 * shock
    chosen = (utility + rng.gumbel(size=(n, 3))).argmax(1)
    frame = pd.DataFrame(x.repeat(3, 0)).add_prefix("x")
    frame = frame.assign(case=np.arange(n).repeat(3), good=["a", "b", "c"] * n, cost=cost.ravel())
    frame = frame.assign(price=price.ravel(), y=np.eye(3)[chosen].ravel())
    sample = _sample(frame, "multinomial", {"slope": -1.0})
    return Sample({**sample.arguments, "case": "case", "alternative": "good"}, sample.truth)


def _compliance(x, readiness):
    return readiness + 0.5 * x[:, 2] > -0.2, 1 + 0.5 * np.tanh(x[:, 2]) + 0.5 * readiness


@cache
def _late_truth():
    normals = ndtri(qmc.Sobol(4, seed=0).random_base2(16))
    complies, effect = _compliance(normals, normals[:, 3])
    return {"late": effect[complies].mean(), "compliers": complies.mean()}


def late(rng, n=2000):
    """An offer that only some take up, and that nobody gets without."""
    x, readiness = rng.standard_normal((n, 5)), rng.standard_normal(n)
    taste = np.sin(x[:, 0]) + 0.4 * x[:, 1]
    offer, (complies, effect) = rng.binomial(1, expit(taste)), _compliance(x, readiness)
    frame = pd.DataFrame(x).add_prefix("x").assign(offer=offer, t=offer * complies)
    frame["y"] = taste + readiness + effect * frame["t"] + rng.standard_normal(n)
    return Sample({"formula": "y ~ t | .", "data": frame, "instruments": "offer"}, _late_truth())


CASES = {
    "normal": (normal,),
    "logit": (logit, ("slope", "elasticity", targets.best_price(COST))),
    "poisson": (poisson,),
    "multinomial": (multinomial,),
    "late": (late, ("late", "compliers")),
    "weak_2": (partial(weak, 2),),
    "weak_8": (partial(weak, 8),),
}
