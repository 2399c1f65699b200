"""Designs for the targets beyond the slope, for clusters and weights, and for the null test."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import expit, ndtri
from scipy.stats import qmc

from bayesdml import targets
from bayesdml.study import Sample

COST, PRICE, CURVE = 0.5, 2.0, np.linspace(1, 3, 9)
SEGMENTS = np.array(["a", "b", "c"])
_BY_SEGMENT = targets.groups(targets.slope("price"), "segment")
_DEMAND_CURVE = targets.dose_response(CURVE, term="price")
DEMAND_TARGETS = (
    "elasticity",
    "willingness_to_pay",
    targets.profit(PRICE, COST, term="price"),
    targets.best_price(COST, term="price"),
    _BY_SEGMENT,
)


def _shoppers(uniforms):
    """Covariates and offers from uniforms (n, 7), and each shopper's α, β_price and β_feature."""
    x, segment = ndtri(uniforms[:, :4]), (3 * uniforms[:, 4]).astype(int)
    taste = np.tanh(x[:, 0]) + 0.5 * np.sin(x[:, 1])
    frame = pd.DataFrame(x).add_prefix("x")
    frame["segment"] = SEGMENTS[segment]
    frame["price"] = 2 + 0.25 * taste + 3 * (uniforms[:, 5] - 0.5)
    frame["feature"] = 1.0 * (uniforms[:, 6] < expit(0.5 * x[:, 0]))
    price_slope = -1.0 - 0.2 * segment - 0.2 * np.tanh(x[:, 2])
    return frame, (2 + 0.7 * taste, price_slope, 0.8 + 0.3 * np.tanh(x[:, 3]))


def _chance(frame, theta, price):
    return expit(theta[0] + theta[1] * price + theta[2] * frame["feature"].to_numpy())


@cache
def _demand_truth():
    """The population's values, by quasi-Monte Carlo integration."""
    frame, theta = _shoppers(qmc.Sobol(7, seed=0).random_base2(17))
    price = frame["price"].to_numpy()

    def profit(at):
        return (at - COST) * _chance(frame, theta, at).mean()

    best = minimize_scalar(lambda at: -profit(at), bounds=(1, 3), method="bounded").x
    slopes = pd.Series(theta[1]).groupby(frame["segment"]).mean()
    return {
        "elasticity": (theta[1] * price * (1 - _chance(frame, theta, price))).mean(),
        "willingness_to_pay": (-theta[2] / theta[1]).mean(),
        "profit": profit(PRICE),
        ("best_price", "price"): best,
        ("best_price", "profit"): profit(best),
        **{("slope", f"price | segment={name}"): slopes[name] for name in SEGMENTS},
        **{
            ("slope", f"price | segment={name} vs segment=a"): slopes[name] - slopes["a"]
            for name in SEGMENTS[1:]
        },
        **{("curve", f"price={at:g}"): _chance(frame, theta, at).mean() for at in CURVE.tolist()},
    }


def demand(rng, n=2000):
    """Purchases at a confounded price, with a feature, in three segments of price sensitivity."""
    frame, theta = _shoppers(rng.random((n, 7)))
    frame["buy"] = rng.binomial(1, _chance(frame, theta, frame["price"].to_numpy()))
    arguments = {"formula": "buy ~ price + feature | .", "data": frame, "family": "logit"}
    return Sample(arguments, _demand_truth())


def demand_bands(fit, sample):
    """Whether each method's band holds the whole demand curve, and all the segments' slopes."""
    for name, key, target in (
        ("dose_response", "curve", _DEMAND_CURVE),
        ("groups", "slope", _BY_SEGMENT),
    ):
        table = fit.compare(target).to_frame()
        truth = table["term"].map(lambda term, key=key: sample.truth[key, term])
        inside = truth.between(table["band_lower"], table["band_upper"])
        for method, covered in inside.groupby(table["method"]).all().items():
            yield {"target": name, "term": "band", "method": method, "covered": covered}


def clusters(rng, n=2000, count=50):
    """Clusters whose sizes differ tenfold, and which share shocks to X, T, Y and the slope."""
    shares = np.geomspace(1, 10, count)
    cluster = np.repeat(np.arange(count), np.round(n * shares / shares.sum()).astype(int))

    def shocks(shared, *shape):
        """Standard normal, with a share `shared` of the variance common to a cluster."""
        own, common = (rng.standard_normal((size, *shape)) for size in (len(cluster), count))
        return np.sqrt(1 - shared) * own + np.sqrt(shared) * common[cluster]

    x = shocks(0.2, 5)
    confounder = np.sin(x[:, 0]) + 0.5 * x[:, 1]
    t = 0.6 * confounder + shocks(0.3)
    y = confounder + (0.5 + 0.3 * np.tanh(x[:, 2]) + 0.1 * shocks(1.0)) * t + shocks(0.3)
    return Sample({"y": y, "t": t, "x": x, "cluster": cluster, "family": "normal"}, {"slope": 0.5})


def weights(rng, n=2000):
    """A survey that favours large effects, and high outcomes among the treated."""
    size = 4 * n
    x = rng.standard_normal((size, 5))
    t = rng.binomial(1, expit(0.6 * x[:, 0]))
    noise = rng.standard_normal(size)
    y = x[:, 0] + np.sin(x[:, 1]) + (1 + 0.5 * x[:, 2]) * t + noise
    # Its mean is 1/4 by symmetry, so about n rows are kept.
    chance = 0.05 + 0.4 * expit(x[:, 2] + t * noise)
    kept = rng.random(size) < chance
    arguments = {"y": y[kept], "t": t[kept], "x": x[kept], "weights": 1 / chance[kept]}
    return Sample({**arguments, "family": "normal"}, {"slope": 1.0})


def constant_effect(rng, n=2000):
    """No heterogeneity, under non-linear confounding and noise of unequal variance."""
    x = rng.standard_normal((n, 5))
    confounder = np.sin(x[:, 0]) + 0.3 * x[:, 1] ** 2 - 0.3
    t = rng.binomial(1, expit(0.8 * confounder))
    y = rng.normal(confounder + 0.5 * x[:, 2] + 0.5 * t, np.exp(0.3 * np.tanh(x[:, 3])))
    return Sample({"y": y, "t": t, "x": x, "family": "normal"}, {"slope": 0.5})


def rejection(fit, sample):
    """Whether the heterogeneity test rejects at 5%."""
    rejects = fit.heterogeneity_test().p_value < 0.05
    return [
        {"target": "heterogeneity test", "term": "at 5%", "method": "test", "estimate": rejects}
    ]
