"""The keywords of `fit` that change the model or the sample, against independent answers."""

from dataclasses import replace

import numpy as np
import pyro.distributions as dist
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import torch
from fixtures.samples import (
    FORMULA,
    assert_near_truth,
    assigned,
    by_method,
    confounded,
    covariates,
    fit,
    numbers,
    plain_errors,
)
from numpy.testing import assert_allclose, assert_array_equal
from pyro.infer import Predictive
from scipy import optimize, stats
from scipy.special import expit


def assert_matches(result, reference, rtol=1e-3):
    terms = list(result.terms)
    assert_allclose(result.values, reference.params[terms], atol=0.01 * result.errors.min())
    assert_allclose(plain_errors(result), reference.bse[terms], rtol=rtol)


@pytest.mark.parametrize("sampler", [{}, {"method": "nuts", "chains": 1}], ids=["svi", "nuts"])
def test_priors_in_the_datas_units_give_the_conjugate_posterior(sampler):
    rng = np.random.default_rng(0)
    t = rng.normal(500, 200, 40)
    y = 30 + 0.05 * t + rng.normal(0, 20, 40)
    centre, spread = np.array([10.0, 0.02]), np.array([5.0, 0.01])
    priors = {"Intercept": dist.Normal(10.0, 5.0), "t": dist.Normal(0.02, 0.01), "scale": 20.0}
    fitted = fit("y ~ t", {"y": y, "t": t}, priors=priors, **sampler)

    design = sm.add_constant(t)
    covariance = np.linalg.inv(design.T @ design / 20**2 + np.diag(spread**-2))
    mean = covariance @ (design.T @ y / 20**2 + centre / spread**2)
    sd = np.sqrt(covariance.diagonal())
    draws = fitted.idata.posterior["mean_theta"].values.reshape(-1, 2)
    assert_allclose((draws.mean(0) - mean) / sd, 0, atol=0.2)
    assert_allclose(draws.std(0), sd, rtol=0.15)


def test_a_prior_with_narrower_support_bounds_the_draws():
    fitted = fit("y ~ t", confounded(), priors={"t": dist.Uniform(0.0, 0.9)})
    draws = fitted.idata.posterior["mean_theta"].sel(term="t").values
    assert draws.mean() > 0.8 and draws.max() < 0.9


@pytest.mark.parametrize("library", [dist, torch.distributions], ids=["pyro", "torch"])
def test_the_pyro_model_draws_from_the_stated_prior(library):
    fitted = fit("y ~ t", confounded(60), priors={"t": library.Normal(7.0, 0.01)})
    draws = Predictive(fitted.model, num_samples=20)(observe=False)
    assert_allclose(draws["t"], 7.0, atol=0.05)


def test_a_fixed_slope_is_an_offset():
    frame = confounded()
    result = fit("y ~ t + a", frame, priors={"t": 0.25}).debias()
    reference = smf.ols("I(y - 0.25 * t) ~ a", frame).fit(cov_type="HC2")
    assert_allclose(result.values, [0.25, reference.params["a"]], atol=1e-3)
    assert_allclose(result.errors, [0.0, reference.bse["a"]], atol=1e-5)


def test_a_fixed_scale_sets_the_posteriors_width_and_not_the_debiased_one():
    narrow, wide = (by_method(fit("y ~ t", confounded(), priors={"scale": s})) for s in (1, 3))
    assert wide.se["posterior"] / narrow.se["posterior"] == pytest.approx(3, rel=0.1)
    assert_allclose(wide.loc["debiased"], narrow.loc["debiased"], rtol=1e-4)


def test_a_parameter_reads_only_its_own_covariates():
    frame = confounded()
    fitted = fit(FORMULA, frame, varying={"t": "b"})
    theta, moved = fitted.theta(frame), fitted.theta(frame.assign(a=0.0, c=0.0))
    assert_allclose(moved.t, theta.t, atol=1e-12)
    assert np.corrcoef(theta.t, frame.b)[0, 1] > 0.9
    assert not np.allclose(moved.Intercept, theta.Intercept)


def test_a_varying_scale_follows_the_noise():
    frame, rng = covariates(800)
    frame["t"] = 0.5 * frame.a + rng.normal(size=800)
    frame["y"] = frame.a + frame.t + np.exp(0.6 * frame.c) * rng.normal(size=800)
    fitted = fit(FORMULA, frame, varying={"scale": "c"}, folds=3)
    estimator = fitted.estimator
    scale = estimator.problem.likelihood.natural(estimator.splits[0].phi)["scale"]
    assert np.abs(scale.log().numpy() - 0.6 * frame.c).mean() < 0.1
    assert_near_truth(fitted.debias(), 1.0, 0.1)
    assert np.isfinite(numbers(fitted, "slope", "ame").to_numpy()).all()


def test_the_scale_of_the_weights_changes_nothing():
    frame = confounded(300)
    weights = np.random.default_rng(1).uniform(0.3, 3, 300)
    small, large = (numbers(fit(FORMULA, frame, weights=weights * k, folds=3)) for k in (1e-6, 50))
    assert_allclose(small, large, rtol=1e-6)


def test_weights_move_the_average_to_their_population():
    frame = confounded(800)
    weights = np.where(frame.b > 0, 5.0, 1.0)
    truth = np.average(1 + frame.b / 2, weights=weights)
    table = by_method(fit(FORMULA, frame, weights=weights, folds=3))
    assert (abs(table.estimate - truth) < 3 * table.se).all()
    assert (table.estimate - 1 > 3 * table.se).all()


def test_weighted_and_clustered_errors_match_statsmodels():
    frame = confounded().assign(w=lambda f: np.exp(f.c / 2), shop=np.arange(400) % 25)
    model = smf.wls("y ~ t + a", frame, weights=frame.w)
    assert_matches(fit("y ~ t + a", frame, weights="w").debias(), model.fit(cov_type="HC0"))
    assert_matches(
        fit("y ~ t + a", frame, weights="w", cluster="shop").debias(),
        model.fit(cov_type="cluster", cov_kwds={"groups": frame.shop, "use_correction": False}),
    )


def test_an_offset_enters_the_index_with_a_coefficient_of_one():
    frame, rng = covariates(500)
    frame["t"] = rng.normal(size=500)
    frame["exposure"] = 0.5 * frame.t + rng.uniform(0, 1, 500)
    frame["y"] = rng.poisson(np.exp(frame.exposure + 0.3 * frame.a + 0.3 * frame.t))
    keywords = {"family": "poisson", "offset": "exposure"}
    reference = smf.poisson("y ~ t + a", frame, offset=frame.exposure).fit(cov_type="HC0", disp=0)
    assert_matches(fit("y ~ t + a", frame, **keywords).debias(), reference)
    assert_near_truth(fit(FORMULA, frame, folds=3, **keywords).debias(), 0.3, 0.1)


def test_trials_match_a_binomial_regression():
    frame, rng = covariates(400)
    frame["t"], frame["tries"] = rng.normal(size=400), rng.integers(1, 20, 400)
    frame["y"] = rng.binomial(frame.tries, expit(0.5 * frame.a + 0.4 * frame.t))
    keywords = {"family": "binomial", "trials": "tries"}
    model = smf.glm("y + I(tries - y) ~ t + a", frame, family=sm.families.Binomial())
    assert_matches(fit("y ~ t + a", frame, **keywords).debias(), model.fit(cov_type="HC0"))
    assert_near_truth(fit(FORMULA, frame, folds=3, **keywords).debias(), 0.4, 0.08)


def test_censored_durations_count_as_survivors():
    frame, rng = covariates(500)
    frame["t"] = 0.4 * frame.a + rng.normal(size=500)
    duration = np.exp(0.3 * frame.a + 0.6 * frame.t) * rng.weibull(1.5, 500)
    follow_up = rng.uniform(0.2, 2.5, 500)
    frame["y"], frame["open"] = np.minimum(duration, follow_up), duration > follow_up

    def loss(values):
        scale = np.exp(values[0] + values[1] * frame.t + values[2] * frame.a)
        law = stats.weibull_min(np.exp(values[3]), scale=scale)
        return -np.where(frame.open, law.logsf(frame.y), law.logpdf(frame.y)).sum()

    keywords = {"family": "weibull", "censored": "open"}
    best = optimize.minimize(loss, np.zeros(4)).x
    assert_allclose(fit("y ~ t + a", frame, **keywords).debias().values, best[1:3], atol=1e-3)
    assert_near_truth(fit(FORMULA, frame, folds=3, **keywords).debias(), 0.6, 0.08)


def test_regimes_are_named(confounded_fit):
    frame = assigned(300).assign(y=lambda f: f.y > 0.5)
    assert confounded_fit.debias().regime == "B"
    assert fit(FORMULA, frame, family="logit", folds=2).debias().regime == "C"
    assert fit(FORMULA, frame, family="logit", folds=2, treatment="chance").debias().regime == "A"


def chance_of(columns):
    return expit(0.6 * columns["a"])


def law_of(columns):
    return dist.Bernoulli(torch.tensor(chance_of(columns).to_numpy()))


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: "chance",
        lambda frame: frame.chance,
        lambda frame: frame.chance.to_numpy(),
        lambda frame: chance_of,
        law_of,
        lambda frame: law_of,
    ],
    ids=["name", "series", "array", "function", "distribution", "function to a distribution"],
)
def test_every_form_of_a_known_chance_is_used_as_given(form):
    frame = assigned(200)
    result = fit(FORMULA, frame, treatment=form(frame), folds=2).debias()
    assert result.regime == "A"
    assert_allclose(result.diagnostics.raw_propensities[:, 1], frame.chance, atol=1e-12)


def test_one_number_states_an_experiment():
    result = fit(FORMULA, assigned(300, strength=0.0), treatment=0.5, folds=2).debias()
    assert_array_equal(result.diagnostics.raw_propensities, 0.5)
    assert_near_truth(result, 1.0, 0.2)


def test_a_known_categorical_treatment():
    frame, rng = covariates(400)
    arm = rng.choice(3, 400, p=[0.5, 0.3, 0.2])
    frame["t"], frame["y"] = np.array(list("xyz"))[arm], frame.a + arm + rng.normal(size=400)
    law = dist.Categorical(torch.tensor([0.5, 0.3, 0.2]))
    result = fit(FORMULA, frame, treatment=law, priors={"scale": 1.0}, folds=2).debias()
    assert_allclose(result.Lambda[0], [[1, 0.3, 0.2], [0.3, 0.3, 0], [0.2, 0, 0.2]], atol=1e-6)
    assert_near_truth(result, [1.0, 2.0], 0.2)


def test_a_known_continuous_treatment_gives_lambda_its_moments():
    frame = confounded(300)
    mean = 0.7 * frame.a.to_numpy()
    law = dist.Normal(torch.tensor(mean), 1.0)
    result = fit(FORMULA, frame, treatment=law, priors={"scale": 1.0}, folds=2).debias()
    assert_allclose(result.Lambda[:, 0, 1], mean, atol=1e-8)
    assert_allclose(result.Lambda[:, 1, 1], mean**2 + 1, rtol=1e-4)


def test_a_known_chance_follows_the_rows_that_are_kept():
    frame = assigned(200)
    frame.loc[[3, 50], "a"] = np.nan
    result = fit(FORMULA, frame, treatment="chance", missing="drop", folds=2).debias()
    assert_allclose(result.diagnostics.raw_propensities[:, 1], frame.dropna().chance)


@pytest.mark.parametrize(
    ("treatment", "message"),
    [
        (1.0, "strictly between 0 and 1"),
        (np.full(7, 0.5), "7 values"),
        ("chances", "chances"),
        (dist.Bernoulli(torch.full((7,), 0.5)), "batch shape"),
    ],
)
def test_a_wrong_treatment_law_is_refused(no_training, treatment, message):
    with pytest.raises(ValueError, match=message):
        fit(FORMULA, assigned(), treatment=treatment)


def test_a_chance_is_refused_for_a_continuous_treatment(no_training):
    with pytest.raises(ValueError, match="pass a distribution"):
        fit(FORMULA, confounded(), treatment=0.5)


def test_a_three_way_split_recovers_the_slope():
    frame = assigned(800)
    frame["y"] = np.random.default_rng(1).binomial(1, expit(frame.a + frame.t))
    result = fit(FORMULA, frame, family="logit", split="three-way").debias()
    assert_near_truth(result, 1.0, 0.35)


def test_repeats_average_the_splits_and_add_their_variation():
    frame = confounded(300)
    fitted = fit(FORMULA, frame, repeats=3, folds=3)
    # The allowance for shared confounding is not a mean over the splits.
    splits = tuple(replace(each, shared=None) for each in fitted.estimator.splits)
    estimator = replace(fitted.estimator, splits=splits)
    singles = [type(fitted)(replace(estimator, splits=(s,))).debias() for s in estimator.splits]
    estimates = np.array([each.estimate for each in singles])
    result = type(fitted)(estimator).debias()
    assert len(set(estimates)) == 3
    assert result.estimate == pytest.approx(estimates.mean())
    assert result.se**2 == pytest.approx(np.mean([s.se**2 for s in singles]) + estimates.var())


def test_folds_are_stratified_on_rare_treatments_and_outcomes():
    frame, rng = covariates(400)
    frame["t"], frame["y"] = rng.binomial(1, 0.15, 400), rng.binomial(1, 0.15, 400)
    fold = fit(FORMULA, frame, family="logit").debias().fold
    counts = frame.groupby(["t", "y", fold]).size().unstack(fill_value=0)
    assert counts.shape == (4, 5)
    assert (counts.max(axis=1) - counts.min(axis=1) <= 1).all()


def test_folds_keep_clusters_whole():
    shop = np.arange(300) % 30
    fold = fit(FORMULA, confounded(300), cluster=shop, folds=3).debias().fold
    assert (fold.groupby(shop).nunique() == 1).all() and fold.nunique() == 3
