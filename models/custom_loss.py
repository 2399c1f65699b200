"""A robust regression from a loss alone, on heavy-tailed noise with a confounded treatment.

    ℓ(y, t, θ) = √(1 + (y − θ₀(x) − θ₁(x)·t)²)

A loss is not a likelihood, so its posterior's width is calibrated to the sandwich covariance.
"""

import numpy as np

import bayesdml as bd

N, TRUTH = 2_000, 1.0


def pseudo_huber(y, t, theta):
    residual = y - theta[:, 0] - theta[:, 1] * t
    return (1 + residual**2).sqrt()


rng = np.random.default_rng(0)
x = rng.normal(size=(N, 3))
t = rng.normal(np.sin(x[:, 0]))
y = x[:, 0] + (TRUTH + 0.5 * x[:, 1]) * t + rng.standard_t(2.5, N)

model = {"y": y, "t": t, "x": x, "loss": pseudo_huber, "theta_dim": 2}
fits = {"svi": bd.fit(**model), "nuts": bd.fit(**model, method="nuts", chains=2, draws=150)}

report = bd.compare(fits, "slope")
table = report.to_frame().assign(truth=TRUTH).set_index(["term", "truth", "fit", "method"])
print(table[["estimate", "se", "lower", "upper"]].round(3))
print(*report.notes, sep="\n")
