"""A curve answered from a few of its points equals the curve answered at all of them."""

import numpy as np
import pandas as pd
import pytest
from fixtures.samples import covariates, fit
from scipy.special import expit

from bayesdml import targets
from bayesdml.debias.skeleton import on_skeleton

ROWS, GRID = 20_000, np.linspace(1, 3, 40)


def _prices():
    frame, rng = covariates(ROWS)
    return frame.assign(price=2 + 0.3 * np.tanh(frame.a) + rng.uniform(-1.2, 1.2, ROWS)), rng


@pytest.fixture(scope="module")
def demand():
    frame, rng = _prices()
    frame["y"] = rng.binomial(1, expit(2 + frame.a - (1 + 0.3 * np.tanh(frame.b)) * frame.price))
    return fit("y ~ price | a + b", frame, family="logit")


def _assert_unchanged(fitted, target, most_points):
    model = fitted.estimator.answering(target)
    whole = model.estimand(target)
    thin = on_skeleton(whole, model.problem, model.splits)
    assert len(thin.moments.values) <= most_points < len(whole.moments.values)
    expected, found = model.debiaser(whole, 0.95, "population")[0], fitted.debias(target)
    np.testing.assert_allclose((found.values - expected.values) / expected.errors, 0, atol=2e-3)
    np.testing.assert_allclose(found.errors, expected.errors, rtol=1e-3)


def test_a_logit_curve(demand):
    _assert_unchanged(demand, targets.dose_response(GRID), 15)


def test_the_best_price(demand):
    _assert_unchanged(demand, targets.best_price(0.5), 15)


def test_a_best_price_at_a_bound_is_still_refused(demand):
    with pytest.raises(ValueError, match="highest at an end"):
        demand.debias(targets.best_price(0.5, (1.0, 1.5)))


def test_a_learnt_step_stays_a_step():
    frame, rng = _prices()
    frame["y"] = frame.a - 0.5 * frame.price - (frame.price > 2) + rng.normal(size=ROWS)
    fitted = fit("y ~ price | a", frame)
    _assert_unchanged(fitted, targets.dose_response(GRID), 15)
    drops = -np.diff(fitted.debias(targets.dose_response(GRID)).values)
    assert drops.argmax() == np.searchsorted(GRID, 2) - 1
    assert drops.max() == pytest.approx(1, abs=0.15)


def test_a_shape_that_only_a_few_rows_have():
    frame, rng = _prices()
    frame["rare"] = pd.Series(1.0, np.arange(1, 30)).reindex(frame.index, fill_value=0.0)
    frame["y"] = frame.price + 50 * frame.rare * frame.price**2 + rng.normal(size=ROWS)
    fitted = fit("y ~ price + rare:I(price**2)", frame)
    _assert_unchanged(fitted, targets.dose_response(GRID, term="price"), 3)
