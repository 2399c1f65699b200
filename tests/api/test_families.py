"""Every family, and a user's own family or loss, from data to a comparison."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import statsmodels.api as sm
import torch
from fixtures.samples import (
    FORMULA,
    TINY_NUTS,
    assert_near_truth,
    by_method,
    confounded,
    covariates,
    fit,
    numbers,
)
from numpy.testing import assert_allclose
from scipy.special import expit, ndtr, softmax

from bayesdml import families

SLOPE, N = 0.6, 400


def beta_draws(rng, mean):
    return rng.beta(8 * mean, 8 * (1 - mean))


# Outcomes at the index η, drawn by NumPy so that they owe nothing to the package.
OUTCOMES = {
    "normal": lambda rng, eta: rng.normal(eta),
    "student_t": lambda rng, eta: eta + rng.standard_t(4, N),
    "logistic_noise": lambda rng, eta: rng.logistic(eta, 0.5),
    "gumbel": lambda rng, eta: rng.gumbel(eta),
    "tobit": lambda rng, eta: rng.normal(eta).clip(0),
    "quantile": lambda rng, eta: rng.normal(eta),
    "logit": lambda rng, eta: rng.binomial(1, expit(eta)),
    "probit": lambda rng, eta: rng.binomial(1, ndtr(eta)),
    "binomial": lambda rng, eta: rng.binomial(6, expit(eta)),
    "fractional_logit": lambda rng, eta: rng.binomial(5, expit(eta)) / 5,
    "fractional_probit": lambda rng, eta: rng.binomial(5, ndtr(eta)) / 5,
    "beta": lambda rng, eta: beta_draws(rng, expit(eta)),
    "kumaraswamy": lambda rng, eta: (1 - rng.random(N) ** (1 / 1.6)) ** np.exp(-eta),
    "zero_one_inflated_beta": lambda rng, eta: np.where(
        rng.random(N) < 0.3, rng.integers(0, 2, N), beta_draws(rng, expit(eta))
    ),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negbin": lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(2, 1 / 2, N)),
    "zip": lambda rng, eta: rng.poisson(np.exp(eta + 1)) * rng.binomial(1, 0.7, N),
    "gamma": lambda rng, eta: np.exp(eta) * rng.gamma(2, 1 / 2, N),
    "hurdle": lambda rng, eta: np.exp(eta) * rng.gamma(2, 1 / 2, N) * rng.binomial(1, 0.6, N),
    "lognormal": lambda rng, eta: rng.lognormal(eta, 0.7),
    "weibull": lambda rng, eta: np.exp(eta) * rng.weibull(1.5, N),
}


def sample(family):
    frame, rng = covariates(N)
    frame["t"] = 0.4 * frame.a + rng.uniform(-1.5, 1.5, N)
    frame["y"] = OUTCOMES[family](rng, (0.2 + 0.4 * frame.a + SLOPE * frame.t).to_numpy())
    return frame


def test_no_family_is_left_out():
    assert {*OUTCOMES, "multinomial", "categorical", "ordinal"} == set(families.BUILTINS)


@pytest.mark.parametrize("family", OUTCOMES)
def test_svi_recovers_the_slope(family):
    trials = np.full(N, 6) if family == "binomial" else None
    fitted = fit(FORMULA, sample(family), family=family, trials=trials, folds=3, chains=1)
    table = numbers(fitted, "slope", "ame")
    assert fitted.converged
    assert np.isfinite(table.to_numpy()).all()
    assert (table.lower < table.estimate).all() and (table.estimate < table.upper).all()
    slope = table.xs(("slope", "t"), level=["target", "term"])
    assert (abs(slope.estimate - SLOPE) < 3.5 * slope.se).all(), slope
    assert slope.se.max() < min(0.2, 1.6 * slope.se.min()), slope


@pytest.mark.parametrize("family", ["student_t", families.quantile(0.8)], ids=["t", "quantile"])
def test_a_robust_family_ignores_a_wild_outcome(family):
    frame = sample("normal")
    clean = fit(FORMULA, frame, family=family).debias()
    frame.loc[frame.y.idxmax(), "y"] = 999_999.0
    table = numbers(fit(FORMULA, frame, family=family), "slope")
    assert_allclose(table.estimate, clean.estimate, atol=clean.se)
    assert_allclose(table.se, clean.se, rtol=0.3)


@pytest.mark.parametrize("family", OUTCOMES)
def test_nuts_centres_on_the_maximum_likelihood_estimate(family):
    trials = np.full(N, 6) if family == "binomial" else None
    fitted = fit("y ~ t + a", sample(family), family=family, trials=trials, **TINY_NUTS)
    slope = numbers(fitted).xs(("slope", "t"), level=["target", "term"])
    se = slope.se["debiased"]
    assert abs(slope.estimate["debiased"] - SLOPE) < 3.5 * se
    assert abs(slope.estimate["posterior"] - slope.estimate["debiased"]) < se
    assert 0.5 * se < slope.se["posterior"] < 2 * se


def choices(n=500):
    """Three alternatives, of which the last is often not on offer. The taste for price is −1."""
    frame, rng = covariates(n)
    price = rng.normal(size=(n, 3, 1)) + 0.3 * frame.a.to_numpy()[:, None, None]
    available = rng.random((n, 3)) < [1, 1, 0.6]
    utility = np.outer(frame.a, [0, 0.5, -0.5]) - price[..., 0]
    y = rng.multinomial(1, softmax(np.where(available, utility, -np.inf), 1)).argmax(1)
    return {"y": y, "t": price, "x": frame, "available": available, "family": "multinomial"}


@pytest.mark.parametrize("sampler", [{}, TINY_NUTS], ids=["svi", "nuts"])
def test_a_choice_with_unavailable_alternatives(sampler):
    fitted = fit(**choices(), folds=3, **sampler)
    assert_near_truth(fitted.debias(), -1.0, 0.15)
    table = by_method(fitted)
    assert (abs(table.estimate + 1) < 3.5 * table.se).all()


def test_the_attributes_of_an_unavailable_alternative_do_not_matter():
    given = choices()
    changed = np.where(given["available"][..., None], given["t"], 9.0)
    first, second = (fit(**{**given, "t": t}, folds=2).debias() for t in (given["t"], changed))
    assert_allclose(second.psi, first.psi, atol=1e-8)


def own_normal(eta, spread):
    return dist.Normal(eta, pyro.sample("scale", dist.HalfNormal(2.5 * spread)))


def test_a_users_family_gives_the_built_ins_answer(confounded_fit):
    own = by_method(fit(FORMULA, confounded(), family=own_normal))
    built_in = by_method(confounded_fit)
    assert_allclose(own.estimate, built_in.estimate, atol=0.25 * built_in.se["debiased"])
    assert_allclose(own.se, built_in.se, rtol=0.1)


def residual(y, t, theta):
    return y - theta[:, 0] - theta[:, 1] * t


def squared(y, t, theta):
    return residual(y, t, theta) ** 2


def pseudo_huber(y, t, theta):
    return (1 + residual(y, t, theta) ** 2).sqrt()


@pytest.mark.parametrize(("loss", "regime"), [(squared, "B"), (pseudo_huber, "C")])
def test_a_loss_recovers_the_slope_with_a_calibrated_posterior(loss, regime):
    fitted = fit(FORMULA, confounded(), loss=loss, theta_dim=2, folds=3)
    assert fitted.debias().regime == regime
    assert_near_truth(fitted.debias(), 1.0, 0.12)
    table = by_method(fitted)
    assert_allclose(table.se, table.se["debiased"], rtol=0.35)


@pytest.mark.parametrize("factor", [1e-4, 1.0, 1e4])
def test_a_squared_loss_of_any_size_is_least_squares(factor):
    frame = confounded()
    fitted = fit("y ~ t", frame, loss=lambda *given: factor * squared(*given), theta_dim=2)
    reference = sm.OLS(frame.y, sm.add_constant(frame.t)).fit(cov_type="HC2")
    table = by_method(fitted)
    assert_allclose(table.estimate, reference.params["t"], atol=0.2 * reference.bse["t"])
    assert table.se["debiased"] == pytest.approx(reference.bse["t"], rel=1e-3)
    assert_allclose(table.se, reference.bse["t"], rtol=0.15)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ t"])
@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, t, theta: squared(y, t, theta).sum(), "one value per row"),
        (lambda y, t, theta: squared(y, t, theta) + torch.log(y), "non-finite"),
        (lambda y, t, theta: (y - theta[:, 0]) ** 2, "singular"),
        (lambda y, t, theta: (y - theta.sum(1) * t) ** 2, "singular"),
    ],
    ids=["shape", "not finite", "unused parameter", "only a sum"],
)
def test_a_broken_loss_is_refused_with_its_cause(formula, loss, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, confounded(), loss=loss, theta_dim=2, folds=2)


@pytest.mark.parametrize(
    ("terms", "truth"),
    [
        ("dose + price", {"dose": 1.0, "price": -0.5}),
        ("offer + member", {"offer": 0.7, "member": -1.0}),
        ("arm", {"arm[y]": 0.5, "arm[z]": 1.5}),
        ("dose + offer + arm", {"dose": 1.0, "offer": 0.7, "arm[y]": 0.5, "arm[z]": 1.5}),
    ],
)
def test_several_treatments_have_a_row_each_and_a_joint_covariance(terms, truth):
    n = 800
    frame, rng = covariates(n)
    frame["dose"] = 0.6 * frame.a + rng.normal(size=n)
    frame["price"] = 0.6 * frame.dose + rng.normal(size=n)
    frame["offer"] = rng.binomial(1, expit(0.6 * frame.a))
    frame["member"] = rng.binomial(1, expit(1.5 * frame.offer - 0.7))
    arm = rng.multinomial(1, softmax(np.outer(frame.a, [0, 0.3, 0.6]), 1))
    frame["arm"] = np.array(["x", "y", "z"])[arm.argmax(1)]
    design = frame.assign(**{"arm[y]": arm[:, 1], "arm[z]": arm[:, 2]})[list(truth)]
    frame["y"] = frame.a + design @ pd.Series(truth) + rng.normal(size=n)

    fitted = fit(f"y ~ {terms} | a + b + c", frame, folds=3)
    result = fitted.debias()
    assert result.terms == tuple(truth)
    assert_near_truth(result, list(truth.values()), 0.15)
    assert len(numbers(fitted)) == 3 * len(truth)
    # The slopes are constant, so least squares is efficient and its correlations are the limit.
    reference = sm.OLS(frame.y, sm.add_constant(design.assign(a=frame.a))).fit()
    scale = np.outer(result.errors, result.errors)
    expected = reference.cov_params().loc[list(truth), list(truth)]
    assert_allclose(result.covariance / scale, expected / scale, atol=0.35)
