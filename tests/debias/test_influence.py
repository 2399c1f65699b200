"""ψ and Λ against formulas that are derived without autograd."""

from dataclasses import replace

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from fixtures.samples import (
    FORMULA,
    assert_near_truth,
    assigned,
    confounded,
    covariates,
    first_order,
    fit,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from bayesdml import Fit, targets
from bayesdml.debias.influence import influence
from bayesdml.nuisance.curvature import expected_hessians, regularise
from bayesdml.nuisance.remainder import estimate_remainder


def aipw(frame, theta, chance):
    residual = frame.y - theta.Intercept - theta.t * frame.t
    return theta.t + (frame.t / chance - (1 - frame.t) / (1 - chance)) * residual


@pytest.mark.parametrize("target", ["slope", "ate"])
def test_psi_is_the_aipw_score(assigned_fit, target):
    result = first_order(assigned_fit).debias(target)
    expected = aipw(assigned(), result.theta, result.diagnostics.raw_propensities[:, 1])
    assert_allclose(result.psi, expected, atol=1e-9)
    assert result.estimate == pytest.approx(expected.mean())
    assert result.se == pytest.approx(expected.std(ddof=0) / np.sqrt(len(expected)))
    assert_allclose(result.interval, result.estimate + np.array([-1, 1]) * 1.959964 * result.se)
    assert result.regime == "B"


def test_a_logit_effect_has_the_aipw_score_of_its_probabilities():
    frame = assigned()
    frame["y"] = (frame.y > 0.5) * 1.0
    estimator = fit(FORMULA, frame, family="logit", treatment="chance").estimator
    result = first_order(Fit(estimator)).debias("ate")
    theta, kept = result.theta, result.diagnostics.eigenvalues[:, 0] > result.diagnostics.floor
    low, high = expit(theta.Intercept), expit(theta.Intercept + theta.t)
    expected = (
        high
        - low
        + frame.t * (frame.y - high) / frame.chance
        - (1 - frame.t) * (frame.y - low) / (1 - frame.chance)
    )
    assert kept.mean() > 0.8
    assert_allclose(result.psi[kept], expected[kept], atol=1e-9)
    # That score is doubly robust, so the two second-order terms must cancel on average.
    whole = estimator.debias(targets.resolve("ate"), 0.95)
    assert abs(whole.estimate - result.estimate) < 0.02 * result.se


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_the_remainder_removes_the_bias_of_a_noisy_theta(family):
    """Each outcome is replaced by its mean, so that ψ's mean is its exact expectation."""
    frame, rng = covariates(4000)
    # Pairs of rows share a treatment and have opposite errors, so first-order noise cancels.
    frame["t"] = np.linspace(-2, 2, 2000).repeat(2)
    frame["y"] = rng.binomial(1, expit(frame.t)) if family == "logit" else rng.poisson(1.0, 4000)
    options = {"treatment": dist.Uniform(-2.0, 2.0), "folds": 2, "chains": 1, "draws": 10}
    estimator = fit(FORMULA, frame, family=family, **options).estimator
    problem, split = estimator.problem, estimator.splits[0]
    likelihood, estimand = problem.likelihood, estimator.estimand(targets.resolve("slope"))
    truth = torch.tensor([0.0, 0.8], dtype=torch.float64).expand(problem.n, -1)
    # The errors in the intercept and the slope are correlated, as they are under confounding.
    error = torch.tensor(np.resize([-0.2, 0.2], (problem.n, 1))).expand(-1, 2)
    exact = replace(problem.rows, y=likelihood.mean(truth, problem.rows))
    phi = truth + error
    score = likelihood.score(phi, exact)
    curvature = regularise(problem, expected_hessians(problem, phi, split.law, 0))
    remainder = estimate_remainder(problem, phi, error, likelihood.score(phi, problem.rows), 0)

    def bias(remainder):
        moved = replace(split, phi=phi, score=score, curvature=curvature, remainder=remainder)
        return abs(float(influence(problem, moved, estimand).psi.mean()) - 0.8)

    assert bias(None) > 0.015
    assert bias(remainder) < 0.25 * bias(None)


def test_lambda_is_the_second_moment_of_the_design():
    frame = assigned()
    result = fit(FORMULA, frame, treatment="chance", priors={"scale": 2.0}).debias()
    p = frame.chance.to_numpy()
    expected = np.array([[np.ones_like(p), p], [p, p]]).transpose(2, 0, 1) / 2.0**2
    assert_allclose(result.Lambda, expected, atol=1e-12)
    assert result.min_eigenvalue == pytest.approx(np.linalg.eigvalsh(expected).min())


def test_a_constant_slope_has_the_partially_linear_score():
    frame = confounded()
    law = dist.Normal(torch.tensor(0.7 * frame.a.to_numpy()), 1.0)
    result = fit(FORMULA, frame, varying={"t": "1"}, treatment=law, priors={"scale": 1.0}).debias()
    theta, innovation = result.theta, frame.t - 0.7 * frame.a
    assert (theta.t.groupby(result.fold).nunique() == 1).all()
    residual = frame.y - theta.Intercept - theta.t * frame.t
    expected = theta.t + innovation * residual / (innovation**2).mean()
    assert_allclose(result.psi, expected, atol=1e-6)
    assert_near_truth(result, 1.0, 0.1)


def means_at(estimator, target, shift):
    """The means of ψ and of the plug-in with φ moved by `shift`, and Λ as it was."""
    problem, split = estimator.problem, estimator.splits[0]
    phi = split.phi + shift
    moved = replace(split, phi=phi, score=problem.likelihood.score(phi, problem.rows))
    found = influence(problem, moved, estimator.estimand(targets.resolve(target)))
    return np.array([float(found.psi.mean()), float(found.plug_in.mean())])


@pytest.fixture(scope="module")
def beta_fit():
    frame, rng = covariates(3000)
    frame["t"] = 0.7 * frame.a + rng.normal(size=len(frame))
    mean = expit(0.5 * frame.a + (0.4 + 0.1 * frame.b) * frame.t)
    frame["y"] = rng.beta(20 * mean, 20 * (1 - mean))
    return fit(FORMULA, frame, family="beta", folds=2, chains=1, draws=10)


@pytest.mark.parametrize("target", ["slope", "ate", "ame"])
def test_psi_is_flat_in_theta_and_the_plug_in_is_not(beta_fit, target):
    estimator = beta_fit.estimator
    a = torch.tensor(estimator.problem.data.x[:, 0])
    # Moves the intercept and slope along the confounder, and the precision too.
    step = 1e-4 * torch.stack([a.tanh(), 1 + a.sin() / 2, torch.ones_like(a)], 1)
    debiased, plug_in = (
        means_at(estimator, target, step) - means_at(estimator, target, -step)
    ) / 2e-4
    assert plug_in > 0.1
    assert abs(debiased) < 0.1 * plug_in


@pytest.mark.parametrize("split", ["two-way", "three-way"])
def test_a_rows_outcome_never_reaches_its_own_fold(split):
    frame = confounded(300)
    before = fit(FORMULA, frame, split=split, folds=3).debias()
    frame.loc[7, "y"] += 2.0
    after = fit(FORMULA, frame, split=split, folds=3).debias()
    assert_array_equal(after.fold, before.fold)
    own = before.fold == before.fold[7]
    assert_array_equal(after.theta[own], before.theta[own])
    assert not np.allclose(after.theta[~own], before.theta[~own])


def test_a_second_target_retrains_nothing(assigned_fit, monkeypatch):
    monkeypatch.setattr("bayesdml.network.training._Layer", lambda *_: pytest.fail("Retrained."))
    assert assigned_fit.debias("ate").estimate == pytest.approx(assigned_fit.debias().estimate)
    assert len(assigned_fit.compare("ate").to_frame()) == 3
