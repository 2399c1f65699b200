"""Outcomes with several levels, and amounts with many zeros, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from fixtures.samples import assert_near_truth, covariates, fit
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesdml as bd

N, MODES, GRADES = 900, ["bus", "car", "walk"], ["poor", "fair", "good", "superb"]


def mode_shares(a, t):
    return softmax(np.column_stack([0 * a, 0.5 * a + t, 0.3 - 0.6 * t + 0 * a]), 1)


@pytest.fixture(scope="module")
def data():
    frame, rng = covariates(N)
    frame["t"] = rng.binomial(1, expit(0.5 * frame.a))
    frame["mode"] = np.array(MODES)[rng.multinomial(1, mode_shares(frame.a, frame.t)).argmax(1)]
    latent = rng.logistic(0.6 * frame.a + 0.8 * frame.t)
    frame["grade"] = pd.cut(latent, [-np.inf, -1, 0.3, 1.5, np.inf], labels=GRADES)
    spent = rng.gamma(2, 150 * np.exp(0.3 * frame.t + 0.2 * frame.a))
    return frame.assign(spend=spent * rng.binomial(1, expit(frame.t - 0.8)))


def test_categorical_is_the_multinomial_logit(data):
    fitted = fit("mode ~ t + a", data, family="categorical", base="car")
    codes = pd.Categorical(data["mode"], ["car", "bus", "walk"]).codes
    peer = sm.MNLogit(codes, sm.add_constant(data[["t", "a"]])).fit(disp=0)
    slope = fitted.debias()
    assert slope.terms == ("bus:t", "bus:a", "walk:t", "walk:a")
    assert_allclose(slope.values, peer.params.to_numpy()[1:].T.ravel(), atol=1e-4)
    assert_allclose(slope.errors, peer.bse.to_numpy()[1:].T.ravel(), rtol=0.08)
    margins = peer.get_margeff().margeff[1]
    assert_allclose(fitted.debias(bd.targets.ame("a")).values, margins, atol=1e-4)


def test_effects_on_shares_are_right_and_sum_to_zero(data, tmp_path):
    fitted = fit("mode ~ t | a + b", data, family="categorical", folds=3)
    change = mode_shares(data.a, 1) - mode_shares(data.a, 0)
    for target, rows in ("ate", slice(None)), ("att", data.t == 1):
        found = fitted.debias(target)
        assert found.terms == ("t: bus", "t: car", "t: walk")
        assert abs(found.values.sum()) < 1e-10
        assert_near_truth(found, change[rows].mean(0), 0.05)
    fitted.save(tmp_path / "fit")
    shares = bd.load(tmp_path / "fit").predict(data.head())
    assert list(shares) == MODES
    assert_allclose(shares, fitted.predict().head())
    assert set(fitted.simulate()) == set(MODES)


def test_ordinal_is_the_ordered_logit(data, tmp_path):
    fit("grade ~ t + a", data, family="ordinal").save(tmp_path / "fit")
    fitted = bd.load(tmp_path / "fit")
    peer = OrderedModel(data.grade, data[["t", "a"]], distr="logit").fit(method="newton", disp=0)
    assert_allclose(fitted.debias().values, peer.params[:2], atol=1e-3)
    shares = fitted.debias("mean_outcome")
    assert shares.terms == tuple(GRADES)
    assert_allclose(shares.values, peer.predict().mean(0), atol=1e-3)
    assert not fitted.estimator.companions


def test_ordinal_with_covariates(data):
    fitted = fit("grade ~ t | a + b", data, family="ordinal", folds=3)
    assert_near_truth(fitted.debias(), 0.8, 0.2)
    assert abs(fitted.debias("ate").values.sum()) < 1e-10


def test_odds_that_are_not_proportional_do_not_decide_the_shares():
    rng = np.random.default_rng(0)
    t = np.arange(N) % 2
    y = np.digitize(rng.logistic(0, 1 + 2 * t), [-1, 1])
    report = fit(y=y, t=t, family="ordinal").compare("ate")
    seen = pd.crosstab(t, y, normalize="index").diff().iloc[1]
    assert_allclose(report.debiased().values, seen, atol=1e-4)
    assert "does not fit the mean" in " ".join(report.notes)


def test_hurdle_is_a_logit_and_a_gamma_regression(data):
    fitted = fit("spend ~ t + a", data, family="hurdle")
    x, paid = sm.add_constant(data[["t", "a"]]), data.spend > 0
    gamma = sm.families.Gamma(sm.families.links.Log())
    amount, zero = sm.GLM(data.spend[paid], x[paid], gamma).fit(), sm.Logit(~paid, x).fit(disp=0)
    assert_allclose(fitted.debias().values, [*amount.params[1:], *zero.params[1:]], atol=1e-3)
    above = fitted.debias(bd.targets.exceedance(0.0)).estimate
    assert above == pytest.approx(paid.mean(), abs=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("mode ~ t", {"family": "ordinal"}, "needs the order of 'mode'.*ordered=True"),
        ("spend ~ t", {"family": "categorical"}, "2 to 25 levels, but 'spend' has"),
        ("mode ~ t", {"family": "categorical", "base": "tram"}, "'tram' is not among"),
        ("mode ~ t", {"family": "categorical", "offset": "b"}, "offset= needs"),
        ("grade ~ t", {"family": bd.families.ordinal(3)}, "levels=3, but 'grade' has 4"),
        ("I(spend + 1) ~ t", {"family": "hurdle"}, "needs zeros"),
        ("mode ~ t", {}, "family='categorical' or 'ordinal'"),
    ],
)
def test_refusals(data, no_training, formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, data, **options)
