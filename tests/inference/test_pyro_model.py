"""The Pyro model, its reparameterisation, and other people's guides and samples."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from fixtures.samples import FORMULA, confounded, fit
from numpy.testing import assert_allclose
from pyro.infer import Predictive
from pyro.infer.autoguide import AutoLowRankMultivariateNormal, AutoNormal
from scipy.special import softmax

from bayesdml._util.runtime import isolated
from bayesdml.inference import (
    BayesianModel,
    check_guide,
    posterior_from_samples,
    sample_posterior,
)
from bayesdml.inference.optimisers import RunningMean
from bayesdml.inference.scales import describe_scale
from bayesdml.inference.whitening import Whitened, whiten

N = 200


@pytest.fixture(scope="module")
def estimator():
    priors = {"t": dist.Uniform(-3.0, 4.0)}
    return fit(FORMULA, confounded(N), priors=priors, folds=2, draws=50).estimator


@pytest.fixture(scope="module")
def model(estimator):
    return estimator.posterior.model(estimator.problem)


@pytest.fixture(scope="module")
def counts():
    """Three events, whose log rate has a posterior that is far from normal."""
    frame = pd.DataFrame({"y": [0, 1, 0, 0, 1, 0, 0, 0, 1, 0], "t": np.linspace(-1, 1, 10)})
    priors = {"Intercept": dist.Normal(0.0, 3.0), "t": 0.0}
    return fit("y ~ t", frame, family="poisson", priors=priors).estimator


def resample(estimator, guide=None, seed=0):
    with isolated(seed):
        network = estimator.posterior.network
        return sample_posterior(estimator.problem, network, estimator.settings, False, guide)


def test_the_samplers_density_is_pyros_own_times_the_jacobian(model):
    whitened = whiten(model, N)

    def site_values(u):
        point = whitened.coordinates(u)[0]
        return {site.name: site.onto(point[site.coordinates]) for site in model.sites}

    def flat(u):
        return torch.cat([value.reshape(-1) for value in site_values(u).values()])

    gaps = []
    for u in torch.tensor(np.random.default_rng(0).normal(size=(3, len(whitened.origin)))):
        joint = pyro.poutine.trace(pyro.condition(model, site_values(u))).get_trace().log_prob_sum()
        volume = torch.autograd.functional.jacobian(flat, u, vectorize=True).slogdet().logabsdet
        gaps.append(float(joint + volume - whitened.log_density(u)))
    assert "weight scales" in site_values(u)
    assert np.ptp(gaps) < 1e-6


def test_the_whitened_posterior_is_nearly_standard_normal(model):
    whitened = whiten(model, N)
    u = torch.tensor(np.random.default_rng(0).normal(size=(200, len(whitened.origin))))
    assert (whitened.log_density(u) + u.square().sum(1) / 2).std() < 1.2


def test_fitting_runs_the_model_function(counts, monkeypatch):
    """A factor that is added to the model function alone must move the posterior."""
    original = BayesianModel.__call__

    def tilted(self):
        pyro.factor("tilt", -3 * self.sample_weights()[..., 0])
        return original(self)

    plain = resample(counts).draws[..., 0].mean()
    monkeypatch.setattr(BayesianModel, "__call__", tilted)
    assert resample(counts).draws[..., 0].mean() < plain - 0.5


def test_a_scales_posterior_matches_the_normal_evidence():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 6)), rng.normal(size=30) * 2
    covariance = np.linalg.inv(x.T @ x + np.eye(6) / 0.5**2)
    given = (covariance @ x.T @ y, covariance, np.arange(2, 6), np.full(4, 0.5), np.array(0.0))
    chances = describe_scale(*map(torch.tensor, given)).chances

    def log_posterior(move):
        marginal = np.eye(30) + x * (0.5 * np.exp([0, 0, *[move] * 4])) ** 2 @ x.T
        evidence = np.linalg.slogdet(marginal)[1] + y @ np.linalg.solve(marginal, y)
        return -evidence / 2 - (move / 1.5) ** 2 / 2

    assert_allclose(
        chances, softmax([log_posterior(m) for m in np.linspace(-6, 6, 241)]), atol=1e-8
    )


def test_svi_improves_on_its_laplace_start(counts, monkeypatch):
    grid = np.linspace(-8, 2, 4001)
    mass = softmax(3 * grid - 10 * np.exp(grid) - grid**2 / 18)
    fitted = np.mean([float(resample(counts, seed=s).draws[..., 0].mean()) for s in range(3)])
    monkeypatch.setattr(RunningMean, "step", lambda *_: None)
    start = float(resample(counts).draws[..., 0].mean())
    assert abs(fitted - mass @ grid) < 0.05 and abs(start - mass @ grid) > 0.1


def test_svi_leaves_an_exact_start_alone():
    frame = confounded(100)
    priors = {"scale": 1.0, "Intercept": 0.0, "t": dist.Normal(0.0, 1.0)}
    found = fit("y ~ t", frame, priors=priors, draws=5_000).estimator
    for seed in range(3):
        spread = float(resample(found, seed=seed).draws[..., 1].std())
        assert spread == pytest.approx((frame.t @ frame.t + 1) ** -0.5, rel=0.015)


def test_a_density_that_is_not_a_number_has_not_converged(counts, monkeypatch):
    monkeypatch.setattr(Whitened, "log_density", lambda _, u: u.sum(-1) * torch.nan)
    posterior = resample(counts)
    assert not posterior.converged and "not finite" in posterior.note


@pytest.mark.parametrize("guide", [AutoLowRankMultivariateNormal, lambda m: AutoNormal(m)])
def test_other_guides_reach_the_posterior(counts, guide):
    grid = np.linspace(-8, 2, 4001)
    mass = softmax(3 * grid - 10 * np.exp(grid) - grid**2 / 18)
    posterior, names = resample(counts, guide), set(pyro.get_param_store())
    draws = posterior.draws[..., 0].numpy()
    assert posterior.converged and not names
    assert draws.mean() == pytest.approx(mass @ grid, abs=0.1)
    assert draws.std() == pytest.approx((mass @ grid**2 - (mass @ grid) ** 2) ** 0.5, rel=0.2)


def test_a_wrong_guide_is_refused(counts):
    with pytest.raises(TypeError, match="autoguide class"):
        check_guide("normal", "svi")
    with pytest.raises(ValueError, match="goes with method='svi'"):
        check_guide(AutoNormal, "nuts")
    with pytest.raises(ValueError, match="one latent site, 'u'"):
        resample(counts, lambda model: lambda: None)


@pytest.mark.parametrize("parallel", [False, True])
def test_own_samples_become_the_draws(estimator, model, parallel):
    with isolated():
        samples = Predictive(model, num_samples=12, parallel=parallel)(observe=False)
    posterior = posterior_from_samples(estimator.problem, estimator.posterior, samples)
    assert posterior.draws.shape[:2] == (1, 12) and "your own" in posterior.note
    assert_allclose(posterior.draws[0, :, 1], samples["t"].ravel())
    assert_allclose(posterior.draws[0, :, 2].exp(), samples["scale"].ravel())
    assert_allclose(posterior.draws[0, :, 3:], samples["weights"].reshape(12, -1))
    assert_allclose(posterior.network.weights, posterior.draws[0].mean(0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("scale"), "lacks the site 'scale'"),
        (lambda s: s.update(scale=-s["scale"]), "its prior rules out"),
        (lambda s: s.update(weights=s["weights"][..., :3]), r"samples\['weights'\] has shape"),
        (lambda s: s.update(t=s["t"][:11]), "differ in their numbers"),
    ],
)
def test_wrong_samples_are_refused(estimator, model, change, message):
    with isolated():
        samples = Predictive(model, num_samples=12, parallel=True)(observe=False)
    change(samples)
    with pytest.raises(ValueError, match=message):
        posterior_from_samples(estimator.problem, estimator.posterior, samples)


def test_a_parameter_that_the_data_press_against_its_bound():
    frame = confounded(2000)[["t"]].assign(y=lambda f: f.t)
    priors = {"scale": 1.0, "Intercept": 0.0, "t": dist.Uniform(-1.0, 0.0)}
    posterior = fit("y ~ t", frame, priors=priors).estimator.posterior
    # The normal's tail beyond the bound is all but exponential, at the rate of its slope there.
    assert posterior.converged
    assert float(posterior.draws[..., 1].mean()) == pytest.approx(-1 / (frame.t @ frame.t), rel=0.4)
