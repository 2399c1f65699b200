"""The test of no heterogeneity, against Hotelling's test and on known effects."""

import numpy as np
import pytest
from fixtures.samples import FORMULA, confounded, covariates, first_order, fit
from statsmodels.stats import multivariate

from bayesdml import targets


def test_it_is_hotellings_test_on_the_debiased_covariances(confounded_fit):
    fitted, ranks = first_order(confounded_fit), confounded()[["a", "c"]].rank().to_numpy() / 400
    basis, psi = np.column_stack([ranks, ranks**2]), fitted.debias().psi.to_numpy()
    expected = multivariate.test_mvmean((psi - psi.mean())[:, None] * (basis - basis.mean(0)))
    result = fitted.heterogeneity_test(covariates=["a", "c"])
    assert result.df == 4
    # statsmodels divides the covariance by n − 1.
    assert result.statistic == pytest.approx(expected.t2 * 400 / 399)
    assert result.p_value == pytest.approx(expected.pvalue, abs=0.005)


def test_it_finds_the_covariate_that_matters(confounded_fit):
    assert confounded_fit.heterogeneity_test().p_value < 1e-3
    assert confounded_fit.heterogeneity_test("ame", covariates="b").p_value < 1e-4
    assert confounded_fit.heterogeneity_test(covariates="c").p_value > 0.01
    assert "no heterogeneity in 'slope' along" in str(confounded_fit.heterogeneity_test())


def test_it_finds_a_u_shape_and_a_factor_for_the_treatment_that_has_them():
    frame, rng = covariates(800)
    frame["region"] = rng.choice(["east", "north", "west"], 800)
    frame["t"], frame["s"] = rng.normal(size=(2, 800))
    effect = 0.5 * frame.a**2 + (frame.region == "west")
    frame["y"] = effect * frame.t + frame.s + frame.b + rng.normal(size=800)
    fitted = fit("y ~ t + s | a + b + region", frame, folds=3)
    for name in "a", "region":
        result = fitted.heterogeneity_test(targets.slope("t"), covariates=name)
        assert result.df == 2 and result.p_value < 1e-4
    assert fitted.heterogeneity_test(targets.slope("s")).p_value > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": "d"}, "'d'"),
        ({"covariates": "t"}, "not a covariate"),
        ({"covariates": []}, "is empty"),
        ({"target": "overlap"}, "function of several averages"),
    ],
)
def test_wrong_arguments_are_refused(confounded_fit, options, message):
    with pytest.raises(ValueError, match=message):
        confounded_fit.heterogeneity_test(**options)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ t + a", {}, "Every coefficient of this fit is constant"),
        (FORMULA, {"varying": {"t": "1"}}, "holds 'slope' constant"),
        (FORMULA, {"cluster": np.arange(200) % 10}, "count as 10"),
    ],
)
def test_a_fit_that_cannot_show_heterogeneity_is_refused(formula, options, message):
    fitted = fit(formula, confounded(200), folds=2, **options)
    with pytest.raises(ValueError, match=message):
        fitted.heterogeneity_test()
