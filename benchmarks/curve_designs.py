"""Confounded designs whose effect is not a line in the treatment, and one in which it is."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from scipy.stats import qmc

from bayesdml import targets
from bayesdml.study import Sample

GRID, COST = np.linspace(1.5, 4.5, 12), 0.5
_CURVE = targets.dose_response(GRID)
TARGETS = ("ame", targets.contrast(3.5, 2))

SHAPES = {
    "line": lambda t: -0.6 * t,
    "concave": lambda t: 2.5 * np.log(t),
    "u_shaped": lambda t: 0.5 * (t - 3) ** 2,
    "stepped": lambda t: -0.2 * t - 1.2 * (t > 2.9),
}
# The mean demand at a price, given each row's taste.
DEMANDS = {
    "power_demand": lambda p, taste: 60 * p**-1.35 * np.exp(0.2 * taste),
    "stepped_demand": lambda p, taste: expit(np.where(p < 2.9, 1.2, -1.5) + 0.4 * taste),
}


def _rows(uniforms):
    """Covariates, and a treatment between 0.5 and 5.5 that follows the confounder."""
    x = ndtri(uniforms[:, :5])
    confounder = np.sin(x[:, 0]) + 0.5 * x[:, 1]
    t = 0.5 + 5 * expit(0.35 * confounder + 0.9 * ndtri(uniforms[:, 5]))
    return pd.DataFrame(x).add_prefix("x").assign(t=t), confounder


@cache
def _population():
    return _rows(qmc.Sobol(6, seed=0).random_base2(18))


@cache
def _truth(name):
    shape, t = SHAPES[name], _population()[0]["t"].to_numpy()
    return {
        # The change per unit when every row's treatment rises a little, jumps included.
        "ame": (shape(t + 0.02) - shape(t - 0.02)).mean() / 0.04,
        "contrast": float(shape(3.5) - shape(2.0)),
        **{("curve", at): float(shape(value)) for at, value in enumerate(GRID)},
    }


def curved(name, rng, n=2000):
    frame, confounder = _rows(rng.random((n, 6)))
    mean = confounder + SHAPES[name](frame["t"]) + 0.2 * np.tanh(frame["x2"]) * (frame["t"] - 3)
    return Sample({"formula": "y ~ t | .", "data": frame.assign(y=rng.normal(mean))}, _truth(name))


def band(fit, sample):
    """Whether each method's band holds the whole curve, and how often the fit found one."""
    table = fit.compare(_CURVE).to_frame()
    truth = np.repeat([sample.truth["curve", at] for at in range(len(GRID))], 3)
    inside = (table["band_lower"] <= truth) & (truth <= table["band_upper"])
    for method, covered in inside.groupby(table["method"]).all().items():
        yield {"target": "dose_response", "term": "band", "method": method, "covered": covered}
    # The slope is the straight model's, so this is what looking for a curve costs.
    ratio = np.diff(fit.debias("ame").interval) / np.diff(fit.debias("slope").interval)
    yield {"target": "width", "term": "ame over slope", "method": "figure", "estimate": ratio[0]}


def _profit(name, price):
    return (price - COST) * DEMANDS[name](price, _population()[1][:4096]).mean()


@cache
def _best(name):
    prices = np.arange(0.6, 5.4, 0.001)
    profits = [_profit(name, price) for price in prices]
    return prices[np.argmax(profits)], max(profits)


def demand(name, rng, n=2000):
    frame, taste = _rows(rng.random((n, 6)))
    mean = DEMANDS[name](frame["t"], taste)
    binary = name == "stepped_demand"
    frame["y"] = rng.binomial(1, mean) if binary else rng.normal(mean)
    arguments = {"formula": "y ~ t | .", "data": frame, "family": "logit" if binary else "normal"}
    price, profit = _best(name)
    return Sample(arguments, {("best_price", "price"): price, ("best_price", "profit"): profit})


def share_of_best_profit(name, fit, sample):
    price = fit.debias(targets.best_price(COST)).estimate["price"]
    share = _profit(name, price) / _best(name)[1]
    return [
        {"target": "profit", "term": "share of the best", "method": "figure", "estimate": share}
    ]


CASES = {name: (partial(curved, name), TARGETS, band) for name in SHAPES} | {
    name: (partial(demand, name), (targets.best_price(COST),), partial(share_of_best_profit, name))
    for name in DEMANDS
}
