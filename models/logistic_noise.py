"""Linear regression with logistic noise and constant coefficients, by SVI and NUTS.

s ~ HalfNormal(2),  β₀ ~ Normal(0, 5),  β₁ ~ Normal(0, 2),  y ~ Logistic(β₀ + β₁x, s)
"""

import numpy as np
import pyro.distributions as dist

import bayesdml as bd

N = 64
TRUTH = {"Intercept": 1.0, "x": -1.5, "scale": 0.4}
PRIORS = {
    "Intercept": dist.Normal(0.0, 5.0),
    "x": dist.Normal(0.0, 2.0),
    "scale": dist.HalfNormal(2.0),
}

rng = np.random.default_rng(1)
x = rng.normal(size=N)
y = rng.logistic(TRUTH["Intercept"] + TRUTH["x"] * x, TRUTH["scale"])

model = {"data": {"y": y, "x": x}, "family": "logistic_noise", "priors": PRIORS}
fits = {
    "svi": bd.fit("y ~ x", **model),
    "nuts": bd.fit("y ~ x", **model, method="nuts", chains=2, draws=250),
}

scale = bd.targets.custom(lambda x, theta, gamma: gamma["scale"], name="scale", terms=["scale"])
table = bd.compare(fits, bd.targets.slope("Intercept"), "slope", scale).to_frame()
table["truth"] = table["term"].map(TRUTH)
table = table.sort_values("term", kind="stable").set_index(["term", "truth", "fit", "method"])
print(table[["estimate", "se", "lower", "upper"]].round(3))
