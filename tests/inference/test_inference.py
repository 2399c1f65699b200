"""SVI and NUTS: that they agree, and that they say when they have failed."""

import warnings

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import statsmodels.formula.api as smf
from fixtures.samples import FORMULA, by_method, confounded, covariates, fit
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import bayesdml as bd
from bayesdml.inference import nuts
from benchmarks.thin_designs import pairs


def test_svi_and_nuts_agree_on_a_beta_outcome():
    frame, rng = covariates(600)
    frame["t"] = 0.5 * frame.a + rng.normal(size=600)
    mean = expit(0.5 * frame.a + (0.3 + 0.2 * frame.a) * frame.t)
    frame["y"] = rng.beta(8 * mean, 8 * (1 - mean))
    svi = fit(FORMULA, frame, family="beta", folds=2)
    sampled = fit(FORMULA, frame, family="beta", folds=2, method="nuts", chains=2, draws=200)
    assert svi.converged and sampled.converged

    def draws(fitted):
        posterior = fitted.idata.posterior
        return np.stack([posterior["mean_theta"].sel(term="t"), posterior["precision"]])

    ours, exact = draws(svi).reshape(2, -1), draws(sampled).reshape(2, -1)
    assert (abs(ours.mean(1) - exact.mean(1)) < 0.5 * exact.std(1)).all()
    assert_allclose(ours.std(1), exact.std(1), rtol=0.25)
    assert by_method(svi).loc["debiased"].equals(by_method(sampled).loc["debiased"])


def test_the_three_intervals_have_similar_widths_under_confounding(confounded_fit):
    table = by_method(confounded_fit)
    assert list(table.index) == ["posterior", "debiased", "corrected"]
    assert_allclose(table.se, table.se["debiased"], rtol=0.25)
    assert (table.lower < 1).all() and (table.upper > 1).all()


def test_svi_says_that_it_converged(confounded_fit):
    assert confounded_fit.converged
    assert confounded_fit.convergence_note.startswith("SVI converged")


def test_svi_says_when_it_ran_out_of_steps(monkeypatch):
    monkeypatch.setattr("bayesdml.inference.svi.MAX_STEPS", 5)
    monkeypatch.setattr("bayesdml.inference.optimisers.RunningMean._AT_REST", 0.0)
    with pytest.warns(RuntimeWarning, match="SVI did not converge"):
        fitted = fit("y ~ t", confounded())
    assert not fitted.converged
    assert "did not converge" in str(fitted.compare())


@pytest.mark.parametrize("normal", [True, False])
def test_nuts_matches_quadrature_under_either_force(monkeypatch, normal):
    """Nine events make the posterior of their log rate skewed, so its mean is not its mode."""
    if not normal:
        monkeypatch.setattr("bayesdml.inference.posterior.quarter_turns", lambda _: None)
    frame = pd.DataFrame({"y": [0, 1, 2, 0, 1, 0, 3, 0, 1, 1], "t": np.linspace(-1, 1, 10)})
    priors = {"Intercept": dist.Normal(0.0, 3.0), "t": 0.0}
    options = {"method": "nuts", "chains": 1, "draws": 3000}
    idata = fit("y ~ t", frame, family="poisson", priors=priors, **options).idata
    draws = idata.posterior["mean_theta"].sel(term="Intercept").values.ravel()

    def log_density(rate):
        return 9 * rate - 10 * np.exp(rate) - rate**2 / 18

    grid = np.linspace(-3, 2, 2001)
    mass = softmax(log_density(grid))
    assert abs(draws.mean() - mass @ grid) < 0.025 < abs(grid[mass.argmax()] - mass @ grid)
    assert draws.var() == pytest.approx(mass @ grid**2 - (mass @ grid) ** 2, rel=0.15)
    assert np.ptp(idata.sample_stats["lp"].values.ravel() - log_density(draws)) < 1e-5
    assert (idata.sample_stats["step_size"].values == np.pi / 2).all() == normal


def test_a_posterior_far_from_normal_follows_its_gradient():
    """With no event, the log rate's posterior is half of its wide prior."""
    frame = pd.DataFrame({"y": [0] * 9 + [1], "t": [0.0] * 5 + [1.0] * 5})
    options = {"method": "nuts", "chains": 1, "draws": 10, "warmup": 0}
    with warnings.catch_warnings(action="ignore"):
        idata = fit("y ~ t", frame, family="poisson", **options).idata
    assert (idata.sample_stats["step_size"].values != np.pi / 2).all()


def test_nuts_reports_divergences(monkeypatch):
    kernel = nuts._Kernel
    monkeypatch.setattr("bayesdml.inference.posterior.quarter_turns", lambda _: None)
    monkeypatch.setattr(
        nuts,
        "_Kernel",
        lambda **given: kernel(**given | {"step_size": 1e3, "adapt_step_size": False}),
    )
    with pytest.warns(RuntimeWarning, match="10 divergences"):
        fitted = fit("y ~ t", confounded(), method="nuts", chains=1, draws=10, warmup=5)
    assert not fitted.converged
    assert fitted.idata.sample_stats["diverging"].values.all()


def test_svi_on_a_sample_of_the_rows_matches_svi_on_all(monkeypatch):
    frame = confounded(800).assign(y=lambda f: f.y > 0)
    whole = by_method(fit("y ~ t", frame, family="logit")).loc["posterior"]
    monkeypatch.setattr("bayesdml.inference.posterior._SVI_EXACT_ROWS", 100)
    sampled = by_method(fit("y ~ t", frame, family="logit")).loc["posterior"]
    assert_allclose(sampled, whole, atol=0.15 * whole.se)


def test_the_three_intervals_agree_when_rows_share_bootstrap_weights():
    errors = by_method(fit(FORMULA, confounded(12_000), folds=2)).se
    assert_allclose(errors, errors["debiased"], rtol=0.15)


def test_copies_of_rows_add_nothing_to_a_network_once_they_are_clustered():
    frame = confounded(500)
    copies = pd.concat([frame] * 4).rename_axis("original").reset_index()
    once, clustered = fit(FORMULA, frame), fit(FORMULA, copies, cluster="original")
    assert_allclose(by_method(clustered).se, by_method(once).se, rtol=0.15)


def test_clusters_widen_all_three_intervals():
    frame = confounded(150)
    copies = frame.loc[frame.index.repeat(4)].reset_index(names="original")
    clustered = by_method(fit("y ~ t", copies, cluster="original"))
    assert_allclose(clustered.se, by_method(fit("y ~ t", frame)).se["debiased"], rtol=0.15)


def test_svi_counts_the_rows_that_many_coefficients_use_up():
    frame = pairs(np.random.default_rng(0)).arguments["data"]
    exact = smf.ols("y ~ t + C(pair)", frame).fit()
    table = fit("y ~ t + C(pair)", frame).compare(bd.targets.slope("t")).to_frame()
    assert table["se"][0] == pytest.approx(exact.bse["t"], rel=0.08)


def test_a_fit_reports_the_draws_that_it_is_given_and_keeps_its_debiased_row():
    fitted, rng = fit("y ~ t", confounded(200)), np.random.default_rng(0)
    own = {site.name: np.exp(rng.normal(0, 0.1, 500)) for site in fitted.model.sites}
    given = fitted.with_draws(own)
    assert given.theta()["t"].iloc[0] == pytest.approx(own["t"].mean())
    assert given.debias().estimate == fitted.debias().estimate
    assert fitted.theta()["t"].iloc[0] != given.theta()["t"].iloc[0]
