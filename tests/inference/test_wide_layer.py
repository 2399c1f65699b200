"""The posterior's doubt about what the grown network left out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from fixtures.samples import FORMULA, confounded, covariates, fit
from torch import nn

import bayesdml as bd
from bayesdml._util.runtime import isolated
from bayesdml.network import Activations


def slope_draws(fitted):
    return fitted.estimator.posterior.draws[..., 1].numpy().ravel()


@pytest.fixture(scope="module")
def flat():
    """The slope is 1 everywhere, so growth finds nothing in it."""
    frame, rng = covariates(800)
    frame["group"] = np.where(rng.random(800) < 0.5, "first", "second")
    frame["t"] = rng.normal(size=800)
    frame["y"] = frame.a + frame.t + rng.normal(size=800)
    return frame, fit(FORMULA + " + group", frame, folds=2)


def test_groups_may_differ_where_no_difference_was_found(flat):
    frame, fitted = flat
    drawn = fitted.theta(draws=400)["t"].groupby(frame.group).mean()
    # Least squares within each half gives the difference this standard error.
    assert 0.6 < (drawn.iloc[0] - drawn.iloc[1]).std() / (2 / 800**0.5) < 1.1


def test_rows_differ_a_little_and_their_intervals_hold_the_truth(flat):
    table = flat[1].theta(interval=True)["t"]
    assert 0 < table.estimate.std() < 0.06
    assert ((table.lower < 1) & (table.upper > 1)).mean() > 0.9


def test_weak_confounders_are_not_shrunk_into_the_slope():
    """Each is too weak for the outcome's network. Least squares on them all has no bias."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 40))
    t = 0.25 * x.sum(1) + rng.normal(size=600)
    y = 0.04 * x.sum(1) + rng.normal(size=600)
    reference = sm.OLS(y, sm.add_constant(np.column_stack([t, x]))).fit()
    draws = slope_draws(fit(y=y, t=t, x=x, folds=2))
    assert abs(draws.mean() - reference.params[1]) < 0.5 * reference.bse[1]
    assert draws.std() == pytest.approx(reference.bse[1], rel=0.15)


def test_most_of_a_diffuse_confounder_is_taken_out():
    """A draw from a Gaussian process of eight covariates, which no few units describe."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 8))
    waves = np.cos(x @ rng.normal(0, 0.5, (8, 300)) + rng.uniform(0, 2 * np.pi, 300))
    confounder = waves @ rng.normal(0, 150**-0.5, 300)
    t, y = 0.6 * confounder + rng.normal(size=1500), confounder + rng.normal(size=1500)
    bias = sm.OLS(y, sm.add_constant(np.column_stack([t, x, x**2]))).fit().params[1]
    draws = slope_draws(fit(y=y, t=t, x=x, folds=2))
    assert abs(draws.mean()) < 0.3 * bias and draws.std() < 0.05


def test_overdispersed_counts_widen_a_poisson_posterior():
    frame, rng = covariates(800)
    frame["t"] = rng.normal(size=800)
    frame["y"] = 4 * rng.poisson(np.exp(0.3 * frame.a + 0.3 * frame.t))
    fitted = fit(FORMULA, frame, family="poisson", folds=2)
    columns = sm.add_constant(frame[["t", "a"]])
    reference = sm.GLM(frame.y, columns, sm.families.Poisson()).fit(scale="X2")
    assert slope_draws(fitted).std() == pytest.approx(reference.bse["t"], rel=0.2)
    assert "overdispersed" in str(fitted.summary())


def test_rows_get_the_unseen_part_and_averages_do_not(tmp_path):
    frame, rng = covariates(600)
    frame["t"] = rng.normal(size=600)
    frame["y"] = (np.sin(3 * frame.a) + np.abs(frame.b)) * frame.t + 0.5 * rng.normal(size=600)
    fitted = fit(FORMULA, frame, folds=2)
    rows = fitted.theta(draws=True)["t"]
    seen = fitted.predict(t=1, draws=True) - fitted.predict(t=0, draws=True)
    unseen = float(fitted.estimator.posterior.unseen[1])
    assert (rows - seen).to_numpy().std() == pytest.approx(unseen, rel=0.05) and unseen > 0.02
    assert rows.mean().std() == pytest.approx(seen.mean().std(), rel=0.1)
    fitted.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(bd.load(tmp_path / "fit").theta(draws=True)["t"], rows)


def half_frozen():
    return nn.Sequential(nn.Linear(3, 4).requires_grad_(False), nn.Tanh(), nn.Linear(4, 2))


@pytest.mark.parametrize("build", [lambda: (5, 4), half_frozen], ids=["dense", "module"])
def test_a_networks_own_weights_are_random(build):
    with isolated():
        network = build()
    estimator = fit(FORMULA, confounded(200), network=network, folds=2, draws=50).estimator
    tangent = next(unit for unit in estimator.posterior.network.units if unit.kind == "tangent")
    deep, inputs = tangent.children[0], estimator.problem.inputs
    weights = [each.detach().clone().requires_grad_() for each in deep.trained_weights]
    if deep.module is None:
        hidden = inputs
        for layer in reversed(weights):
            hidden = nn.functional.silu(layer[:, :-1] @ hidden + layer[:, -1:])
    else:
        hidden = weights[2] @ (weights[0] @ inputs + weights[1][:, None]).tanh()
        hidden = hidden + weights[3][:, None]
        assert not tangent.values[:, :16].any()
    directions, multiples = tangent.values.tensor_split([-len(hidden)], 1)
    gradient = torch.cat(
        [g.ravel() for g in torch.autograd.grad(multiples[0] @ hidden[:, 7], weights)]
    )
    expected = directions @ gradient
    assert (Activations(inputs)[tangent][:, 7] - expected).norm() < 1e-3 * expected.norm()
