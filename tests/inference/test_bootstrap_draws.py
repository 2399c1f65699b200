"""The bootstrap against closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import torch
from fixtures.samples import FORMULA, by_method, confounded, covariates, fit

from bayesdml.debias import Bootstrap
from bayesdml.estimand import Estimand


def mean_of(moments, finish=None):
    return Estimand("mean", ("mean",), "", moments, finish, uses_treatment=False)


SLOPE = mean_of(lambda state: state.theta[..., 1:2])


def slope_representer(frame, estimator):
    """Λ⁻¹H_θ of a normal outcome with constant coefficients and a centred treatment."""
    representer = torch.zeros(len(frame), 3, 1, dtype=torch.float64)
    variance = float(estimator.posterior.network.weights[2].mul(2).exp())
    representer[:, 1] = variance / frame.t.var(ddof=0)
    return representer


@pytest.fixture(scope="module")
def line():
    """Noise that grows with |t|, so that the sandwich is wider than the posterior."""
    rng = np.random.default_rng(0)
    t = rng.normal(size=500)
    frame = pd.DataFrame({"t": t, "y": t + np.abs(t) * rng.normal(size=500)})
    return frame, fit("y ~ t", frame).estimator


def test_a_fixed_quantity_gets_rubins_bootstrap(line):
    frame, estimator = line
    outcome = mean_of(lambda state: state.rows.y[:, None] + 0 * state.phi[..., :1])
    none = torch.zeros(500, 3, 1, dtype=torch.float64)
    plain, _ = estimator.bootstrap.draw(outcome, none)
    assert float(plain.std()) == pytest.approx(frame.y.std(ddof=0) / 501**0.5, rel=0.07)
    for draws in estimator.bootstrap.draw(outcome, none, over="sample"):
        np.testing.assert_allclose(draws, frame.y.mean())


@pytest.mark.parametrize("over", ["population", "sample"])
def test_the_correction_takes_a_biased_posterior_to_least_squares(line, over):
    frame, estimator = line
    reference = smf.ols("y ~ t", frame).fit(cov_type="HC0")
    shift, posterior = torch.tensor([0.0, 0.1, 0.0]), estimator.posterior
    network = replace(posterior.network, weights=posterior.network.weights + shift)
    biased = replace(posterior, network=network, draws=posterior.draws + shift)
    bootstrap = Bootstrap(estimator.problem, biased, 0)
    plain, corrected = bootstrap.draw(SLOPE, slope_representer(frame, estimator), over)
    slope, error = reference.params["t"], reference.bse["t"]
    assert float(plain.mean()) == pytest.approx(slope + 0.1, abs=0.1 * error)
    assert float(corrected.mean()) == pytest.approx(slope, abs=0.2 * error)
    assert float(corrected.std()) == pytest.approx(error, rel=0.12)


def test_a_correction_with_too_little_curvature_does_not_overshoot(line):
    frame, estimator = line
    representer = slope_representer(frame, estimator)
    right, wild = (estimator.bootstrap.draw(SLOPE, representer * k)[1] for k in (1.001, 1e6))
    np.testing.assert_allclose(wild, right, atol=0.01)


def test_the_samples_draws_are_means_over_the_fitted_rows(confounded_fit):
    bootstrap = confounded_fit.estimator.bootstrap
    none = torch.zeros(bootstrap.problem.n, 3, 1, dtype=torch.float64)
    plain, _ = bootstrap.draw(SLOPE, none, over="sample")
    np.testing.assert_allclose(plain[::2, 0], bootstrap.draws[:, 1])


def test_a_small_group_in_many_rows_gets_its_exact_width():
    frame = confounded(20_000)
    estimator = fit("y ~ t", frame).estimator
    member = torch.arange(20_000) % 800 == 7

    def moments(state):
        inside = member[state.part, None].to(state.phi)
        return torch.cat(torch.broadcast_tensors(inside * state.theta[..., 1:], inside), -1)

    group = mean_of(moments, lambda means: means[..., :1] / means[..., 1:])
    for seed in range(4):
        bootstrap = Bootstrap(estimator.problem, estimator.posterior, seed)
        plain, _ = bootstrap.draw(group, torch.zeros(20_000, 3, 2, dtype=torch.float64))
        np.testing.assert_allclose(plain[::2, 0], bootstrap.draws[:, 1])


def test_an_outcome_without_noise_gives_its_slope_three_times():
    frame, rng = covariates(400)
    frame["t"] = frame.a + rng.normal(size=400)
    frame["y"] = frame.a + 2 * frame.t
    table = by_method(fit(FORMULA, frame, folds=2))
    np.testing.assert_allclose(table[["estimate", "lower", "upper"]], 2, atol=0.01)
