"""Worked values, and the numerical routes that the contract checks only loosely."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from bayesdml import families
from bayesdml.families import Rows, bind, resolve
from bayesdml.families.information import censoring_survival
from bayesdml.families.numerics import gamma_log_survival


def tensor(values):
    return torch.as_tensor(values, dtype=torch.float64)


def constant(family, y, fixed=None, **extras):
    """A likelihood with an intercept and no treatment, and its rows."""
    rows = Rows(tensor(y), torch.zeros(len(y), 0, dtype=torch.float64), **extras)
    return bind(resolve(family), rows, outcome="y", terms=[], fixed=fixed), rows


@pytest.mark.parametrize(
    ("family", "mean"),
    [
        ("logit", 0.6457),
        ("fractional_logit", 0.6457),
        ("probit", 0.7257),
        ("fractional_probit", 0.7257),
    ],
)
def test_mean_at_an_index_of_six_tenths(family, mean):
    likelihood, rows = constant(family, [1.0])
    assert likelihood.mean(tensor([[0.6]]), rows).item() == pytest.approx(mean, abs=5e-5)


@pytest.mark.parametrize(("mean", "criterion"), [(0.6, -0.7541), (0.7, -0.8651)])
def test_fractional_criterion(mean, criterion):
    likelihood, rows = constant("fractional_logit", [0.4])
    loss = likelihood.loss(tensor([[mean]]).logit(), rows)
    assert -loss.item() == pytest.approx(criterion, abs=5e-5)


def test_beta_with_fixed_precision():
    likelihood, rows = constant("beta", [0.2], fixed={"precision": 10})
    phi = tensor([[0.4]]).logit()
    assert likelihood.names == ("Intercept",)
    assert likelihood.natural(phi)["precision"].item() == 10
    assert likelihood.distribution(phi, rows).law.variance.item() == pytest.approx(
        0.02182, abs=5e-6
    )
    assert math.exp(-likelihood.loss(phi, rows)) == pytest.approx(1.321, abs=5e-4)


def test_exact_zero_and_one_are_outside_beta_and_inside_the_fractional_families():
    y = [0, 0.25, 0.4, 0.65, 0.8, 1]
    with pytest.raises(ValueError, match=r"2 of 6 values \(such as 0, 1\).*fractional_logit"):
        constant("beta", y)
    for family in ("fractional_logit", "fractional_probit", "zero_one_inflated_beta"):
        likelihood, rows = constant(family, y)
        assert likelihood.loss(likelihood.start(rows), rows).isfinite().all()


@pytest.mark.parametrize("shape", [0.05, 0.5, 1.0, 3.0, 40.0, 2000.0])
def test_gamma_survival_matches_scipy_over_both_tails(shape):
    law = stats.gamma(shape)
    x = np.r_[law.ppf([1e-9, 1e-3, 0.1, 0.5, 0.7]), shape, 1.001 * shape, law.isf([0.1, 1e-200])]
    np.testing.assert_allclose(
        gamma_log_survival(tensor(shape), tensor(x)), law.logsf(x), rtol=1e-5
    )


@pytest.mark.parametrize("df", [2.1, 5.0, 100.0])
def test_student_t_information_matches_its_closed_form(df):
    likelihood, rows = constant("student_t", [0.0], fixed={"df": df})
    information = likelihood.information(tensor([[0.0, 0.0]]), rows, seed=0)[0]
    expected = [(df + 1) / (df + 3), 2 * df / (df + 3)]
    np.testing.assert_allclose(information.diagonal(), expected, rtol=0.01)


def test_censoring_survival_is_kaplan_meier():
    rows = Rows(tensor([3, 1, 2, 2, 4]), torch.zeros(5, 0), censored=tensor([0, 0, 1, 0, 1]) > 0)
    times, survival = censoring_survival(rows)
    assert times.tolist() == [1, 2, 2, 3, 4]
    np.testing.assert_allclose(survival, [1, 1, 1, 2 / 3, 2 / 3, 0])


@pytest.mark.parametrize("family", ["weibull", "gamma"])
def test_exponential_information_is_the_chance_of_an_event_before_follow_up_ends(family):
    censored = torch.tensor([False, False, True])
    likelihood, rows = constant(family, [0.1, 0.3, 0.5], {"shape": 1}, censored=censored)
    eta = tensor([-2.0, 0.0, 3.0])
    information = likelihood.information(eta.unsqueeze(1), rows, seed=0)
    np.testing.assert_allclose(information.flatten(), -(-0.5 / eta.exp()).expm1(), rtol=1e-5)


@pytest.mark.parametrize("tau", [0.1, 0.5])
def test_quantile_information_is_the_residual_density_over_the_scale(tau):
    levels = (np.arange(20_000) + 0.5) / 20_000
    for law, uses_residuals in ((stats.norm(0, 3), False), (stats.uniform(0, 3), True)):
        y = law.ppf(levels)
        likelihood, rows = constant(families.quantile(tau), y)
        error = y - law.ppf(tau)
        scale = np.mean(error * (tau - (error < 0)))
        phi = tensor([law.ppf(tau), math.log(scale)])
        residuals = likelihood.residuals(phi, rows) if uses_residuals else None
        information = likelihood.information(phi, rows, seed=0, residuals=residuals)
        assert information[0, 0, 0] == pytest.approx(law.pdf(law.ppf(tau)) / scale, rel=0.02)
        assert abs(likelihood.score(phi, rows)[:, 0].mean()) * scale < 0.002
    assert likelihood.centre == f"{tau} quantile"


@pytest.mark.parametrize("family", ["normal", "student_t", "gumbel", "tobit", "quantile", "gamma"])
def test_start_follows_the_units_of_the_outcome(family):
    y = stats.gamma(3).rvs(200, random_state=0)
    results = []
    for unit in (1.0, 1e-6, 1e6):
        likelihood, rows = constant(family, unit * y)
        start = likelihood.start(rows)
        scale = likelihood.natural(start).get("scale", tensor(unit))
        results.append([likelihood.mean(start, rows)[0] / unit, scale / unit])
    np.testing.assert_allclose(results[1:], [results[0]] * 2, rtol=1e-9)


def test_start_ignores_rows_of_zero_weight_and_allows_for_the_offset():
    exposure = tensor([100.0, 200.0, 300.0, 400.0])
    likelihood, rows = constant("poisson", [1, 2, 3, 4], offset=exposure.log())
    changed = replace(rows, y=tensor([1, 2, 3, 4000]))
    start = likelihood.start(changed, weights=tensor([1e-6, 1e-6, 1e-6, 0]))
    assert start.item() == pytest.approx(math.log(0.01))


def test_default_priors_follow_the_outcome_and_keep_df_above_two():
    scale, df = constant("student_t", [0.0, 2000.0])[0].globals
    assert scale.prior.scale.item() == pytest.approx(2500)
    assert df.transform(tensor(-20.0)) > 2
    assert df.prior.expand([3]).log_prob(tensor(7.0))[0] == pytest.approx(
        stats.gamma(2, 2, 10).logpdf(7)
    )


def test_regime_is_read_from_the_hessian():
    y, censored = [0.5, 1.0, 2.0], torch.tensor([False, True, False])
    assert constant("normal", y)[0].theta_free_hessian
    assert constant("lognormal", y)[0].theta_free_hessian
    assert not constant("lognormal", y, censored=censored)[0].theta_free_hessian
    assert not constant("poisson", y)[0].theta_free_hessian
