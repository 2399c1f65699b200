"""Which of four products does a consumer buy, and how much does price matter on average?

Each consumer has a 64-dimensional embedding x, which sets their tastes β(x) for the log price and
for five style attributes. Product j is bought with probability ∝ exp(αⱼ + β(x)·attributesⱼ).
"""

import numpy as np
import pandas as pd

import bayesdml as bd

CONSUMERS, PRODUCTS, EMBEDDING = 2_000, 4, 64
TRUTH = pd.Series(
    {"log_price": -1.5, "formal": 0.5, "sporty": -0.3, "bright": 0.2, "slim": 0.4, "retro": 0.0}
)

rng = np.random.default_rng(0)
# As in a learnt embedding, a few directions carry most of the variation.
traits = rng.normal(size=(CONSUMERS, 3))
x = traits @ rng.normal(size=(3, EMBEDDING)) + 0.5 * rng.normal(size=(CONSUMERS, EMBEDDING))
tastes = np.tile(TRUTH, (CONSUMERS, 1))
tastes[:, :3] += 0.5 * np.tanh(traits)

attributes = rng.normal(size=(CONSUMERS, PRODUCTS, len(TRUTH)))
attributes[..., 0] *= 0.5
utility = np.einsum("njk,nk->nj", attributes, tastes) + rng.gumbel(size=(CONSUMERS, PRODUCTS))

# The long format: a row for each product that a consumer saw.
offers = pd.concat(
    [
        pd.DataFrame(attributes.reshape(-1, len(TRUTH)), columns=TRUTH.index),
        pd.DataFrame(x.repeat(PRODUCTS, axis=0)).add_prefix("embedding"),
    ],
    axis=1,
).assign(
    consumer=np.arange(CONSUMERS).repeat(PRODUCTS),
    product=np.tile(list("ABCD"), CONSUMERS),
    bought=(utility == utility.max(1, keepdims=True)).ravel(),
)

formula = f"bought ~ {' + '.join(TRUTH.index)} | ."
model = {"data": offers, "family": "multinomial", "case": "consumer", "alternative": "product"}
fits = {
    "svi": bd.fit(formula, **model),
    "nuts": bd.fit(formula, **model, method="nuts", chains=1, draws=150),
}

table = bd.compare(fits, bd.targets.slope("log_price")).to_frame()
table["truth"] = table["term"].map(TRUTH)
table = table.set_index(["term", "truth", "fit", "method"])
print(table[["estimate", "se", "lower", "upper"]].round(3))
