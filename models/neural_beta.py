"""A Beta outcome whose intercept and slope are neural functions of five covariates.

    y ~ Beta(mean μ, precision 5),  logit μ = α(x) + β(x)·t,  α = 0.5x₀,  β = 0.3 + 0.2x₀

The effect of t is reported on the logit scale ("slope") and as a proportion ("ame").
"""

import numpy as np
from scipy.special import expit

import bayesdml as bd

PRECISION = 5
rng = np.random.default_rng(0)


def draw(n):
    """Covariates, the treatment, and each row's slope and mean."""
    x, t = rng.normal(size=(n, 5)), rng.normal(size=n)
    slope = 0.3 + 0.2 * x[:, 0]
    return x, t, slope, expit(0.5 * x[:, 0] + slope * t)


x, t, _, mean = draw(2_000)
y = rng.beta(PRECISION * mean, PRECISION * (1 - mean))

# The marginal effect has no closed form, so a large population stands in for it.
_, _, slope, mean = draw(1_000_000)
truth = {"slope": 0.3, "ame": np.mean(slope * mean * (1 - mean)).round(4)}

model = {"y": y, "t": t, "x": x, "family": "beta"}
fits = {"svi": bd.fit(**model), "nuts": bd.fit(**model, method="nuts", chains=2, draws=150)}

table = bd.compare(fits, "slope", "ame").to_frame()
table["truth"] = table["target"].map(truth)
table = table.sort_values("target", ascending=False, kind="stable")
table = table.set_index(["scale", "truth", "fit", "method"])
print(table[["estimate", "se", "lower", "upper"]].round(4))
