"""Kumaraswamy regression with constant coefficients, by SVI and NUTS.

b ~ HalfNormal(2),  γ₀, γ₁ ~ Normal(0, 1),  y ~ Kumaraswamy(a = exp(γ₀ + γ₁x), b)
"""

import numpy as np
import pyro.distributions as dist

import bayesdml as bd

N = 64
TRUTH = {"Intercept": 0.3, "x": 0.7, "b": 1.6}
PRIORS = {"Intercept": dist.Normal(0.0, 1.0), "x": dist.Normal(0.0, 1.0), "b": dist.HalfNormal(2.0)}

rng = np.random.default_rng(1)
x = rng.normal(size=N)
a = np.exp(TRUTH["Intercept"] + TRUTH["x"] * x)
# The inverse of the distribution function 1 − (1 − y^a)^b.
y = (1 - rng.uniform(size=N) ** (1 / TRUTH["b"])) ** (1 / a)

model = {"data": {"y": y, "x": x}, "family": "kumaraswamy", "priors": PRIORS}
fits = {
    "svi": bd.fit("y ~ x", **model),
    "nuts": bd.fit("y ~ x", **model, method="nuts", chains=2, draws=250),
}

b = bd.targets.custom(lambda x, theta, gamma: gamma["b"], name="b", terms=["b"])
table = bd.compare(fits, bd.targets.slope("Intercept"), "slope", b).to_frame()
table["truth"] = table["term"].map(TRUTH)
table = table.sort_values("term", kind="stable").set_index(["term", "truth", "fit", "method"])
print(table[["estimate", "se", "lower", "upper"]].round(3))
