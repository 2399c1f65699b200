"""Names, users' own families and losses, and every refusal."""

import math
from dataclasses import replace

import cloudpickle
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.testing import assert_close

from bayesdml import families
from bayesdml.families import Rows, bind, from_loss, resolve

T = torch.linspace(-1, 1, 6, dtype=torch.float64).unsqueeze(1)
COUNTS = T.new_tensor([0, 1, 3, 2, 7, 4])
SOME = torch.tensor([True, False, False, True, False, False])
PHI = T.new_tensor([0.3, -0.4, 0.2]).expand(6, 3)


def bound(family, y=COUNTS, fixed=None, **extras):
    rows = Rows(y, T, **extras)
    return bind(resolve(family), rows, outcome="sales", terms=["price"], fixed=fixed), rows


def squared(y, t, theta):
    return (y - theta[:, 0] - theta[:, 1] * t) ** 2 / 2


def test_names_are_tolerant_and_a_bad_one_lists_the_valid():
    assert resolve(" Fractional Logit ") == resolve("fractional-logit")
    assert resolve("linear") == resolve(families.normal) == families.normal()
    assert families.tobit(upper=10) == resolve("tobit", lower=0, upper=10)
    with pytest.raises(ValueError, match=r"Unknown family 'possion'.*negbin, normal, ordinal"):
        resolve("possion")


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("quantile", {"tau": 25}, "between 0 and 1"),
        ("quantile", {"smoothing": 0}, "positive smoothing"),
        ("tobit", {"upper": -1}, "lower < upper"),
        ("tobit", {"lower": None}, "lower or an upper limit"),
        ("tobit", {"left": 0}, "options: lower, upper"),
        (squared, {}, "named 'eta'.*loss="),
    ],
)
def test_bad_declarations_are_refused(family, options, message):
    with pytest.raises(ValueError, match=message):
        resolve(family, **options)


def test_terms_of_further_indices():
    likelihood, _ = bound("zip")
    assert likelihood.names == ("Intercept", "price", "zero:Intercept", "zero:price")
    assert likelihood.slopes == (1, 3)
    assert likelihood.intercept_of == (None, (0, 0), None, (2, 0))


def test_choice_terms_shares_and_refusals():
    available = torch.tensor([[True, True, False], [True, True, True]])
    rows = Rows(T.new_tensor([0, 2]), T.view(2, 3, 1), available=available)
    names = {"outcome": "mode", "terms": ["cost"], "alternatives": ["car", "bus", "air"]}
    likelihood = bind(resolve("multinomial"), rows, **names)
    assert likelihood.terms == ("Intercept[bus]", "Intercept[air]", "cost")
    assert likelihood.slopes == (2,)
    shares = likelihood.mean(torch.zeros_like(PHI[:2]), rows)
    assert_close(shares, T.new_tensor([[1 / 2, 1 / 2, 0], [1 / 3] * 3]))
    for y, message in (([2, 2], "marked unavailable"), ([0, 3], "0 to 2")):
        with pytest.raises(ValueError, match=message):
            bind(resolve("multinomial"), replace(rows, y=T.new_tensor(y)), **names)


@pytest.mark.parametrize(
    ("family", "arguments", "message"),
    [
        ("fractional_logit", {"y": 10 * COUNTS}, "percentages: divide them by 100"),
        ("logit", {"y": 1 + SOME.double()}, "Recode its two values, 1 and 2"),
        ("logit", {"y": COUNTS / 7}, "fractional_logit"),
        ("gamma", {}, "family='poisson'"),
        ("negbin", {"y": COUNTS + 0.5}, "family='gamma'"),
        ("binomial", {}, "needs trials="),
        ("binomial", {"trials": 0 * COUNTS + 5}, "1 of 6 values .* above the row's number"),
        ("binomial", {"trials": COUNTS}, "whole numbers from 1 up"),
        ("poisson", {"trials": COUNTS + 1}, "trials= is for family='binomial'"),
        ("poisson", {"offset": COUNTS.log()}, "exposure zero"),
        ("normal", {"censored": SOME}, "needs a duration family"),
        ("weibull", {"y": COUNTS + 1, "censored": SOME | True}, "All 6 values"),
        ("normal", {"fixed": {"sigma": 1}}, "no global parameter 'sigma'.*scale"),
        ("normal", {"fixed": {"scale": 0}}, "between 0 and inf"),
        ("student_t", {"fixed": {"df": 1}}, "between 2 and inf"),
        ("multinomial", {}, r"shape \(rows, alternatives, 1\)"),
    ],
)
def test_bad_data_is_refused_with_a_way_forward(family, arguments, message):
    with pytest.raises(ValueError, match=message):
        bound(family, **arguments)


def test_poisson_on_non_integers_is_a_quasi_likelihood_without_tail_probabilities():
    assert not bound("poisson")[0].quasi
    likelihood, rows = bound("poisson", COUNTS / 2)
    assert likelihood.quasi
    with pytest.raises(ValueError, match="quasi-likelihood"):
        likelihood.exceedance(PHI[:, :2], rows, 1.0)


def test_missing_quantiles_name_the_families_that_have_them():
    likelihood, rows = bound("negbin")
    with pytest.raises(ValueError, match=r"no closed-form quantiles.*kumaraswamy"):
        likelihood.quantile(PHI, rows, 0.5)


def test_a_users_family_takes_the_same_route_and_survives_cloudpickle():
    def my_normal(eta, spread):
        return dist.Normal(eta, pyro.sample("noise", dist.HalfNormal(spread)))

    custom = cloudpickle.loads(cloudpickle.dumps(bound(my_normal)[0]))
    builtin, rows = bound("normal")
    assert custom.names == ("Intercept", "price", "noise")
    assert custom.theta_free_hessian
    assert_close(custom.derivatives(PHI, rows), builtin.derivatives(PHI, rows))
    assert_close(custom.information(PHI, rows, 0), builtin.information(PHI, rows, 0))
    assert_close(custom.quantile(PHI, rows, 0.3), builtin.quantile(PHI, rows, 0.3))
    assert_close(custom.start(rows), builtin.start(rows))


def test_a_users_family_without_closed_forms_has_its_information_simulated():
    def overdispersed(eta):
        size = pyro.sample("size", dist.LogNormal(1.0, 2.0))
        return dist.GammaPoisson(size, size / eta.exp())

    (custom, rows), (builtin, _) = bound(overdispersed), bound("negbin")
    simulated = custom.information(PHI.expand(300, 6, 3), rows, seed=0).mean(0)
    assert custom.family.discrete
    exact = builtin.information(PHI, rows, seed=0)
    assert_close(simulated[:, 0, 0], exact[:, 0, 0], rtol=0.12, atol=0)


def test_a_users_family_without_a_mean_says_so():
    likelihood, rows = bound(lambda eta: dist.Cauchy(eta, 1.0))
    with pytest.raises(ValueError, match=r"no mean outcome.*Cauchy"):
        likelihood.mean(PHI[:, :2], rows)


def test_a_users_duration_family_is_censored_through_its_cdf():
    custom, rows = bound(lambda eta: dist.Exponential((-eta).exp()), COUNTS + 1, censored=SOME)
    builtin, _ = bound("weibull", COUNTS + 1, {"shape": 1}, censored=SOME)
    assert_close(custom.derivatives(PHI[:, :2], rows), builtin.derivatives(PHI[:, :2], rows))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda eta: eta, "must return the outcome's distribution"),
        (lambda eta: dist.Normal(eta.mean(), 1.0), "one scalar distribution per row"),
        (lambda eta: dist.Bernoulli(logits=eta), "4 of 6 values .* outside its support"),
        (lambda eta: dist.Normal(eta, -1.0), "non-finite value"),
        (lambda eta: dist.Laplace(eta, 1.0), "Λ would be singular"),
        (lambda eta, unused: dist.Normal(eta, 1.0), "derivative in unused:Intercept"),
        (lambda eta: dist.Normal(eta, pyro.sample("k", dist.Poisson(1.0))), "scalar prior"),
        (lambda eta: pyro.sample("y", dist.Normal(eta, 1.0), obs=eta), "observes the site 'y'"),
    ],
)
def test_a_broken_family_is_refused_with_the_cause(function, message):
    with pytest.raises(ValueError, match=message):
        bound(function)


def test_squared_loss_has_the_derivatives_of_a_unit_normal_under_batches():
    (loss, rows), (normal, _) = bound(from_loss(squared, 2)), bound("normal", fixed={"scale": 1})
    phi, at_nodes = PHI[:, :2], rows.at(torch.stack([T, 2 * T]))
    assert (loss.terms, loss.slopes) == (("theta0", "theta1"), (1,))
    assert loss.quasi and loss.theta_free_hessian
    assert_close(loss.derivatives(phi, at_nodes)[1:], normal.derivatives(phi, at_nodes)[1:])
    without_y = replace(at_nodes, y=None)
    assert_close(loss.information(phi, without_y, 0), normal.information(phi, without_y, 0))
    assert_close(
        loss.distribution(phi, rows).log_prob(rows.y),
        -normal.loss(phi, rows) + math.log(2 * math.pi) / 2,
    )


def test_nonlinear_least_squares_has_the_gauss_newton_information():
    def loss(y, t, theta):
        return (y - torch.sigmoid(theta[:, 0] + theta[:, 1] * t)) ** 2 / 2

    likelihood, rows = bound(from_loss(loss, 2))
    phi, design = PHI[:, :2], torch.cat([torch.ones_like(T), T], 1)
    mean = torch.sigmoid((design * phi).sum(1))
    gradient = design * (mean * (1 - mean))[:, None]
    assert_close(likelihood.information(phi, rows, 0), gradient[:, :, None] * gradient[:, None])


def test_a_loss_has_no_mean_simulator_or_expectation_over_y():
    likelihood, rows = bound(from_loss(lambda *a: (1 + squared(*a)).sqrt(), 2))
    assert likelihood.information(PHI[:, :2], rows, seed=0) is None
    with pytest.raises(ValueError, match="defines no mean outcome"):
        likelihood.mean(PHI[:, :2], rows)
    with pytest.raises(ValueError, match="no distribution to simulate"):
        likelihood.simulate(PHI[:, :2], rows, seed=0)


def test_a_loss_that_is_undefined_at_zero_gets_a_finite_start():
    def gaussian(y, t, theta):
        return squared(y, t, theta) / theta[:, 2] + theta[:, 2].log() / 2

    likelihood, rows = bound(from_loss(gaussian, 3))
    assert likelihood.loss(likelihood.start(rows), rows).isfinite().all()


@pytest.mark.parametrize(
    ("loss", "theta_dim", "message"),
    [
        (lambda *a: squared(*a).mean(), 2, "one value per row"),
        (lambda y, t, theta: (y - theta) ** 2, 1, "one value per row"),
        (lambda y, t, theta: (y - theta) ** 2, 2, "could not be evaluated"),
        (lambda y, t, theta: squared(y.log(), t, theta), 2, "non-finite value for 1 of 6"),
        (lambda *a: squared(*a).detach(), 2, "no gradient"),
        (lambda *a: -squared(*a), 2, "sign is reversed"),
        (squared, 3, "derivative in theta2"),
        (squared, 1, "theta_dim=1"),
        (squared, 0, "1 or more"),
    ],
)
def test_a_broken_loss_is_refused_with_the_cause(loss, theta_dim, message):
    with pytest.raises(ValueError, match=message):
        bound(from_loss(loss, theta_dim))
