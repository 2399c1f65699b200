"""Sensitivity bounds against regressions that do see the confounder."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from fixtures.samples import FORMULA, assigned, confounded, covariates, fit
from numpy.testing import assert_allclose
from scipy import stats

from bayesdml import targets


def hidden(n):
    """The true slope is 1, and the fits leave out the confounder u."""
    frame, rng = covariates(n)
    frame["u"], frame["w"] = rng.normal(size=n), rng.uniform(0.3, 3, n)
    frame["t"] = 0.5 * frame.a + 0.6 * frame.u + rng.normal(size=n)
    frame["y"] = frame.t + frame.a + 0.8 * frame.u + rng.normal(0, 2, n)
    return frame


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_bound_at_a_confounders_own_strength_is_the_long_regression(weights):
    frame = hidden(500)

    def regress(formula):
        return smf.wls(formula, frame, weights=frame[weights] if weights else 1.0).fit()

    long = regress("y ~ t + a + u")
    result = fit("y ~ t + a", frame, weights=weights).sensitivity(
        targets.slope("t"),
        cf_y=1 - long.ssr / regress("y ~ t + a").ssr,
        cf_d=1 - regress("t ~ a + u").ssr / regress("t ~ a").ssr,
    )
    assert_allclose(result.bound_lower, long.params["t"], rtol=1e-4)


def test_the_robustness_value_of_least_squares_has_its_closed_form():
    frame = hidden(500)
    short = smf.ols("y ~ t + a", frame).fit()
    f2 = short.tvalues[["t", "a"]] ** 2 / short.df_resid
    result = fit("y ~ t + a", frame).sensitivity()
    assert_allclose(result.robustness_value, (np.sqrt(f2**2 + 4 * f2) - f2) / 2, rtol=1e-4)


@pytest.mark.parametrize("varying", [None, {"t": "1"}], ids=["varying", "constant slope"])
def test_a_networks_bound_has_the_size_of_the_true_bias(varying):
    left = 1 / 1.36  # The variance of u given t and a.
    strength = {"cf_y": 0.64 * left / (0.64 * left + 4), "cf_d": 0.36 / 1.36}
    result = fit(FORMULA, hidden(3000), varying=varying, folds=2).sensitivity(**strength)
    assert_allclose(result.estimate - result.bound_lower, 0.8 * 0.6 / 1.36, rtol=0.06)
    assert result.lower < 1 < result.estimate - 0.2


def test_each_limit_has_the_jackknife_error_of_its_own_bound():
    # Skewed noise correlates the estimate with σν, so the two bounds have unequal errors.
    rng = np.random.default_rng(0)
    t = rng.binomial(1, 0.25, 2000)
    y = t + rng.exponential(0.5 + 2 * t)

    def bounds(kept):
        means = np.array([y[kept & (t == arm)].mean() for arm in (0, 1)])
        reach = (y - means[t])[kept].std() / t[kept].std() * np.sqrt(0.3 * 0.3 / 0.7)
        return means[1] - means[0] + np.array([-reach, reach])

    errors = np.std([bounds(np.arange(2000) != i) for i in range(2000)], axis=0) * np.sqrt(1999)
    result = fit(y=y, t=t).sensitivity(cf_y=0.3, cf_d=0.3)
    reach = np.ravel([result.bound_lower - result.lower, result.upper - result.bound_upper])
    assert errors[1] > 1.5 * errors[0]
    assert_allclose(reach, 1.644854 * errors, rtol=0.01)


def test_without_confounding_the_limits_are_the_debiased_ones(confounded_fit):
    by = targets.bins("b", 2)
    result = confounded_fit.sensitivity(by=by, cf_y=0.0, level=0.975)
    lower, upper = confounded_fit.debias(by=by).interval
    assert_allclose([result.lower, result.upper], [lower, upper])


def test_clusters_widen_the_limits_and_leave_the_bounds():
    copies = hidden(100).loc[np.arange(400) % 100].rename_axis("original").reset_index()
    copies["y"] += 1e-9 * copies.index  # Exact copies would be clustered unasked.
    fits = [fit("y ~ t", copies, cluster=c) for c in (None, "original")]
    plain, clustered = (each.sensitivity() for each in fits)
    assert_allclose(clustered.bound_upper, plain.bound_upper, rtol=1e-5)
    reach = [each.upper - each.bound_upper for each in (clustered, plain)]
    few, many = (stats.t.ppf(0.95, each.debias().freedom) for each in fits[::-1])
    assert_allclose(reach[0] / few, 2 * reach[1] / many, rtol=0.03)


def test_the_result_prints_and_cannot_be_changed(confounded_fit):
    result = confounded_fit.sensitivity(cf_y=0.1)
    assert "cf_y=0.1" in str(result) and "robustness_value" in result.to_html()
    assert result.to_frame()["scale"].tolist() == ["outcome per unit"]
    with pytest.raises(ValueError, match="read-only"):
        result.lower[0] = 0.0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cf_y": 3}, r"shares in \[0, 1\)"),
        ({"cf_d": 1}, r"shares in \[0, 1\)"),
        ({"rho": 2}, "between -1 and 1"),
        ({"null": np.nan}, "null must be a finite number"),
        ({"level": 95}, "level"),
        ({"target": targets.quantile(0.5)}, "linear in the mean outcome"),
    ],
)
def test_wrong_settings_are_refused(confounded_fit, settings, message):
    with pytest.raises(ValueError, match=message):
        confounded_fit.sensitivity(**settings)


def test_models_outside_the_theory_are_refused():
    binary = assigned(200).assign(y=lambda f: f.y > 0.5)
    with pytest.raises(ValueError, match="do not hold for family 'logit'"):
        fit("y ~ t + a", binary, family="logit").sensitivity("ate")
    with pytest.raises(ValueError, match="Use 'ate' or 'att'"):
        fit(FORMULA, binary, family="logit", folds=2).sensitivity("slope")
    with pytest.raises(ValueError, match="Hold the scale constant"):
        fit(FORMULA, confounded(200), varying={"t": "1", "scale": "a"}, folds=2).sensitivity()
