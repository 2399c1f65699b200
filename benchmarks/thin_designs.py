"""Designs in which few rows, cells, clusters or weights carry the estimate."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesdml import targets
from bayesdml.study import Sample


def pairs(rng, count=40):
    frame = pd.DataFrame({"t": [0, 1] * count, "pair": np.arange(2 * count) // 2})
    frame["y"] = frame["t"] + rng.normal(size=count)[frame["pair"]] + rng.normal(size=2 * count)
    return Sample({"formula": "y ~ t + C(pair)", "data": frame}, {"slope": 1.0})


def cells(rng):
    """Eight binomial cells of unequal size, with two controls."""
    frame = pd.DataFrame(np.indices((2, 2, 2)).reshape(3, -1).T, columns=["t", "a", "b"])
    frame["m"] = rng.integers(50, 500, 8)
    frame["y"] = rng.binomial(frame["m"], expit(frame.eval("0.5 * t + 0.4 * a - 0.3 * b - 1")))
    arguments = {"formula": "y ~ t + a + b", "data": frame, "family": "binomial", "trials": "m"}
    return Sample(arguments, {"slope": 0.5})


def treated_clusters(formula, rng, treated=4, count=40, n=1000):
    cluster = np.arange(n) % count
    frame = pd.DataFrame({"t": 1 * (cluster < treated), "x": rng.normal(size=n), "g": cluster})
    frame["y"] = (
        frame["t"] + frame["x"] + 0.5 * rng.normal(size=count)[cluster] + rng.normal(size=n)
    )
    return Sample({"formula": formula, "data": frame, "cluster": "g"}, {"slope": 1.0})


def lognormal_weights(formula, rng, n=2000):
    frame = pd.DataFrame({"x": rng.normal(size=n), "w": rng.lognormal(0, 2, n)})
    frame["t"] = rng.binomial(1, expit(0.5 * frame["x"]))
    frame["y"] = frame["t"] + frame["x"] + rng.normal(size=n)
    return Sample({"formula": formula, "data": frame, "weights": "w"}, {"slope": 1.0})


_DESIGNS = {"pairs": pairs, "cells": cells} | {
    f"{design.__name__}{suffix}": partial(design, formula)
    for design in (treated_clusters, lognormal_weights)
    for suffix, formula in (("", "y ~ t + x"), ("_with_bar", "y ~ t | x"))
}
CASES = {name: (design, (targets.slope("t"),)) for name, design in _DESIGNS.items()}
