"""Demand when the price follows a shock that the analyst cannot see, with a cost as instrument."""

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesdml as bd

rng = np.random.default_rng(0)
n = 4_000
income, cost, fashion = rng.normal(size=(3, n))
price = 4 + 0.3 * np.sin(income) + 0.5 * cost + 0.5 * fashion
slope = -1 + 0.25 * np.tanh(income)
bought = rng.binomial(1, expit(np.sin(income) + slope * (price - 4) + 0.7 * fashion))
data = pd.DataFrame({"bought": bought, "price": price, "income": income, "cost": cost})

formula = "bought ~ price | income"
fits = {
    "no instrument": bd.fit(formula, data, family="logit"),
    "cost": bd.fit(formula, data, family="logit", instruments="cost"),
}
print(bd.compare(fits, "slope", "elasticity"))
print(fits["cost"].first_stage())
print("true slope: -1")
