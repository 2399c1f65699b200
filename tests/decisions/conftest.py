"""One experiment that the tests of decisions share."""

import numpy as np
import pytest
from fixtures.samples import covariates, fit
from scipy.special import expit


@pytest.fixture(scope="session")
def offers():
    """The effect is 1 + b, and 1 more in the north. Only `a` confounds, and c is a baseline."""
    frame, rng = covariates(1500, 1)
    frame["region"] = rng.choice(["east", "north", "west"], 1500)
    frame["noise"], frame["postage"] = rng.normal(size=1500), rng.uniform(0.5, 2.5, 1500)
    frame["chance"] = expit(0.8 * frame.a)
    frame["t"] = rng.binomial(1, frame.chance)
    frame["effect"] = 1 + frame.b + (frame.region == "north")
    frame["baseline"] = frame.a + 2 * (frame.c > 0.5)
    frame["y"] = frame.baseline + frame.effect * frame.t + rng.normal(size=1500)
    return frame.set_axis(np.arange(1500) * 2 + 7)


@pytest.fixture(scope="session")
def offers_fit(offers):
    return fit("y ~ t | a + b + c + region + noise", offers)


@pytest.fixture(scope="session")
def flat_fit(offers):
    """The same rows, with an effect of 1 in all."""
    y = offers.y + (1 - offers.effect) * offers.t
    return fit("y ~ t | a + b + c + region + noise", offers.assign(y=y))
