"""What the network can learn, that it stays bounded, and `network=`."""

import copy

import numpy as np
import pytest
import torch
from fixtures.samples import FORMULA, assert_near_truth, confounded, covariates, fit
from torch import nn

SLOPES = {
    "line": lambda f: f.b,
    "step": lambda f: np.sign(f.b - 0.3),
    "kink": lambda f: 1.5 * f.b.abs(),
    "interaction": lambda f: f.b * f.c,
    "oscillation": lambda f: 1.4 * np.cos(3 * f.b),
    "ridge": lambda f: 1.4 * np.sin(f.a + f.b - 0.7 * f.c),
    "even ridge": lambda f: 1.4 * np.cos(f.b - f.c),
    "triple product": lambda f: f.a * f.b * f.c,
    "bent product": lambda f: 2 * np.tanh(f.b * f.c),
}


def root_mean_square(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("shape", SLOPES)
def test_the_slope_is_learnt_in_every_shape(shape):
    frame, rng = covariates(800)
    slope = SLOPES[shape](frame)
    frame["t"] = rng.normal(size=800)
    frame["y"] = frame.a + slope * frame.t + rng.normal(size=800)
    assert root_mean_square(fit(FORMULA, frame, folds=2).theta().t - slope) < 0.35 * slope.std()


def test_confounding_along_a_ridge_is_removed_beside_an_offset():
    frame, rng = covariates(1500)
    confounder = np.sin(frame.a + frame.b - frame.c)
    frame["t"] = confounder + rng.normal(size=1500)
    frame["exposure"] = rng.normal(0, 0.3, 1500)
    frame["y"] = rng.poisson(np.exp(frame.exposure + 0.5 + confounder + 0.2 * frame.t))
    fitted = fit(FORMULA, frame, family="poisson", offset="exposure", folds=3)
    assert_near_truth(fitted.debias(), 0.2, 0.04)


def test_many_weak_squares_are_learnt_together():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(1000, 25)), rng.normal(size=1000)
    slope = 0.07 * (x**2).sum(1)
    fitted = fit(y=slope * t + rng.normal(size=1000), t=t, x=x, folds=2, repeats=1)
    assert root_mean_square(fitted.theta().t - slope) < 0.5 * slope.std()


def test_irrelevant_columns_are_ignored():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(600, 40)), rng.normal(size=600)
    y = x[:, 0] + (1 + 0.5 * x[:, 1]) * t + rng.normal(size=600)
    assert root_mean_square(fit(y=y, t=t, x=x, folds=2).theta().t - 1 - 0.5 * x[:, 1]) < 0.2


def test_a_heavy_tailed_covariate_under_a_log_link_does_not_blow_up():
    frame, rng = covariates(800)
    frame["t"] = 0.5 * frame.a + rng.normal(size=800)
    frame["y"] = rng.poisson(np.exp(0.5 * frame.a + 0.3 * frame.t))
    frame["a"], frame["b"] = np.exp(2 * frame.a), rng.standard_cauchy(800)
    assert_near_truth(fit(FORMULA, frame, family="poisson", folds=3).debias(), 0.3, 0.08)


def test_theta_is_constant_beyond_the_training_range(confounded_fit):
    frame = confounded()
    edge, beyond = (confounded_fit.theta(frame.assign(b=b)) for b in (frame.b.max(), 1e9))
    assert beyond.equals(edge)


def test_a_width_adds_a_dense_network():
    fitted = fit(FORMULA, confounded(300), network=[6, 4], folds=2)
    assert "silu" in {unit.kind for unit in fitted.estimator.posterior.network.units}
    assert_near_truth(fitted.debias(), 1.0, 0.12)


class Radius(nn.Module):
    """Knows the feature that the slope is made of."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return self.gain * torch.cos(2.5 * x.norm(dim=1, keepdim=True))


def test_a_module_supplies_features_and_is_left_untrained():
    frame, rng = covariates(400)
    frame = (frame - frame.mean()) / frame.std()
    slope = 2 * np.cos(2.5 * np.linalg.norm(frame, axis=1))
    frame["t"] = rng.normal(size=400)
    frame["y"] = slope * frame.t + rng.normal(size=400)
    module = Radius()
    before = copy.deepcopy(module.state_dict())
    fitted = fit(FORMULA, frame, network=module, folds=2)
    assert root_mean_square(fitted.theta().t - slope) < 0.2 * slope.std()
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training and module.gain.requires_grad


@pytest.mark.parametrize(
    ("formula", "network", "message"),
    [
        (FORMULA, 0, "width from 1"),
        (FORMULA, "big", "width from 1"),
        (FORMULA, nn.Linear(5, 2), r"shape \(n, 3\)"),
        (FORMULA, nn.Flatten(0), r"gave shape \(9,\)"),
        ("y ~ t", 8, "needs covariates"),
    ],
)
def test_a_wrong_network_is_refused(no_training, formula, network, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, confounded(), network=network)
