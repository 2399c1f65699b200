"""DoubleML, run as a black box on our out-of-fold nuisance values, gives our answers."""

import numpy as np
import pandas as pd
import pytest
from doubleml import DoubleMLData, DoubleMLIRM
from fixtures.samples import FORMULA, assigned, first_order, fit
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.dummy import DummyClassifier, DummyRegressor

from bayesdml import targets


@pytest.fixture(scope="module", params=["normal", "logit"])
def case(request, assigned_fit):
    """A fit, and a function from a score's name to DoubleML's model on the same nuisances."""
    frame, fitted, link = assigned(), assigned_fit, np.asarray
    if request.param == "logit":
        frame = assigned(strength=0.3)
        frame["y"] = np.random.default_rng(1).binomial(1, expit(0.4 * frame.a + 0.8 * frame.t))
        fitted, link = fit(FORMULA, frame, family="logit", folds=3), expit
    # DoubleML's score has no second-order terms.
    fitted = first_order(fitted)
    result = fitted.debias()
    assert (result.diagnostics.eigenvalues > result.diagnostics.floor).all()
    theta = result.theta.to_numpy()
    nuisances = {
        "ml_g0": link(theta[:, :1]),
        "ml_g1": link(theta.sum(1, keepdims=True)),
        "ml_m": result.diagnostics.raw_propensities[:, 1:].copy(),
    }

    def reference(score):
        data = DoubleMLData(frame, "y", "t", ["a", "b", "c"])
        model = DoubleMLIRM(data, DummyRegressor(), DummyClassifier(), score=score)
        return model.fit(external_predictions={"t": nuisances})

    return frame, fitted, reference


SCORES = pytest.mark.parametrize(("target", "score"), [("ate", "ATE"), ("att", "ATTE")])


@SCORES
def test_average_effects(case, target, score):
    _, fitted, reference = case
    result, expected = fitted.debias(target), reference(score)
    assert_allclose(result.values, expected.coef, rtol=1e-8)
    assert_allclose(result.errors, expected.se, rtol=1e-8)


def assert_same_regression(result, expected):
    assert_allclose(result.values, expected.summary["coef"], rtol=1e-8)
    assert_allclose(result.errors, expected.summary["std err"], rtol=1e-8)


def test_group_effects(case):
    frame, fitted, reference = case
    result = fitted.debias(targets.groups("ate", targets.bins("b", 4), differences=False))
    groups = pd.get_dummies(pd.qcut(frame.b, 4, labels=list("wxyz")))
    assert_same_regression(result, reference("ATE").gate(groups))


def test_best_linear_projection(case):
    frame, fitted, reference = case
    result = fitted.debias(targets.projection(["a", "b"], "ate"))
    assert_same_regression(result, reference("ATE").cate(frame.assign(one=1.0)[["one", "a", "b"]]))


@SCORES
@pytest.mark.parametrize(
    "settings",
    [{"cf_y": 0.03, "cf_d": 0.03}, {"cf_y": 0.2, "cf_d": 0.05, "rho": -0.6, "level": 0.9}],
    ids=["default", "other"],
)
def test_sensitivity_bounds(case, target, score, settings):
    _, fitted, reference = case
    result = fitted.sensitivity(target, null=0.02, **settings)
    model = reference(score).sensitivity_analysis(null_hypothesis=0.02, **settings)
    expected = model.sensitivity_params
    ends = "lower", "upper"
    bounds = [result.bound_lower, result.bound_upper]
    assert_allclose(bounds, [expected["theta"][end] for end in ends], rtol=1e-8)
    assert_allclose(result.robustness_value, expected["rv"], atol=1e-4)
    # The two standard errors agree, but DoubleML 0.11 gives each bound the other one's.
    # test_sensitivity.py checks our pairing against the jackknife.
    reach = np.abs(np.subtract([result.lower, result.upper], bounds))
    theirs = np.abs([expected["ci"][end] - expected["theta"][end] for end in ends])
    assert_allclose(np.sort(reach, axis=0), np.sort(theirs, axis=0), rtol=1e-8)
