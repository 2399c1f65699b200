"""Each diagnostic on data where it must fire, and on data where it must not."""

from dataclasses import replace
from typing import get_args

import numpy as np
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
from numpy.testing import assert_allclose

from bayesdml.debias.diagnostics import Check
from bayesdml.estimand import Estimand, Target


@pytest.mark.parametrize("check", get_args(Check))
def test_nothing_fires_on_easy_data(confounded_fit, assigned_fit, check):
    for fitted in confounded_fit, assigned_fit:
        diagnostics = fitted.debias().diagnostics
        assert check not in diagnostics.fired
        assert not diagnostics.to_frame().set_index("check").fired[check]


def test_good_overlap_changes_nothing(assigned_fit):
    result = first_order(assigned_fit).debias()
    assert not result.added_variance.any()
    assert_allclose(result.diagnostics.used_propensities, result.diagnostics.raw_propensities)


def test_weak_overlap_is_regularised_and_widens_the_interval():
    fitted = fit(FORMULA, assigned(strength=4.0))
    result = fitted.debias()
    diagnostics = result.diagnostics
    assert {"regularised", "overlap"} <= diagnostics.fired
    assert diagnostics.share_regularised == np.mean(
        diagnostics.eigenvalues[:, 0] < diagnostics.floor
    )
    assert diagnostics.used_propensities.min() > 10 * diagnostics.raw_propensities.min()
    assert result.se > 1.1 * result.psi.sem()
    assert result.interval[0] < 1 < result.interval[1]
    assert "Overlap is weak" in str(fitted.compare())


def test_failed_overlap_is_refused_and_the_overlap_target_still_answers():
    fitted = fit(FORMULA, assigned(800, strength=15.0), folds=3)
    with pytest.raises(ValueError, match=r"Overlap fails.*'overlap'"):
        fitted.compare()
    assert_near_truth(fitted.debias("overlap"), 1.0, 0.5)


def test_a_network_that_misses_the_confounder_needs_a_large_correction():
    result = fit(FORMULA, confounded(800), varying={"Intercept": "c", "t": "1"}, folds=3).debias()
    assert "correction" in result.diagnostics.fired
    assert result.diagnostics.correction[0] < -2
    assert_near_truth(result, 1.0, 0.1)


def test_a_row_that_decides_the_estimate_is_named():
    frame = confounded().rename(index="row {}".format)
    frame.loc["row 7", ["t", "y"]] = 2.5, 40.0
    diagnostics = fit(FORMULA, frame, folds=3).debias().diagnostics
    assert "influence" in diagnostics.fired
    assert diagnostics.influential[0].row == "row 7"
    assert diagnostics.influential[0].shift > 0.5


def test_a_network_that_memorises_clusters_loses_to_a_constant(monkeypatch):
    # The folds keep clusters whole, but the network is not told of them.
    monkeypatch.setattr(
        "bayesdml.core.training.learning_objective",
        lambda problem: replace(problem.objective, cluster=None),
    )
    shops, rng = covariates(40)
    shops["luck"] = rng.normal(size=40)
    frame = shops.loc[shops.index.repeat(20)].reset_index(names="shop")
    frame["t"] = rng.normal(size=800)
    frame["y"] = frame.luck + frame.t + 0.3 * rng.normal(size=800)
    diagnostics = fit(FORMULA, frame, cluster="shop", folds=3).debias().diagnostics
    assert diagnostics.loss_gain < 0
    assert "held_out_loss" in diagnostics.fired


def test_a_network_that_finds_real_structure_beats_a_constant(confounded_fit):
    diagnostics = confounded_fit.debias().diagnostics
    assert diagnostics.loss_gain > 3 * diagnostics.loss_gain_se


class BoundedSlope(Target):
    def __init__(self, upper):
        self.bounds = (0.0, upper)

    def estimand(self, state, inverse_curvature):
        return Estimand("bounded", ("t",), "y", lambda s: s.theta[..., 1:], bounds=self.bounds)


@pytest.mark.parametrize(("upper", "fires"), [(0.5, True), (2.0, False)])
def test_an_impossible_estimate_is_flagged_and_not_clipped(confounded_fit, upper, fires):
    result = confounded_fit.debias(BoundedSlope(upper))
    assert ("feasibility" in result.diagnostics.fired) == fires
    assert result.estimate == pytest.approx(confounded_fit.debias().estimate)


def log_cosh(y, t, theta):
    residual = y - theta[:, 0] - theta[:, 1] * t
    return torch.logaddexp(residual, -residual)


@pytest.fixture(scope="module")
def loss_fit():
    """Its Hessian depends on y, so Λ cannot be built from the treatment's law."""
    frame, rng = covariates(1500)
    frame["t"] = 0.8 * frame.a + rng.normal(size=1500)
    frame["y"] = 0.4 * frame.a + 0.3 * frame.t + 0.35 * rng.normal(size=1500)
    return fit(FORMULA, frame, loss=log_cosh, theta_dim=2, folds=3)


def learnt_error(fitted):
    """Λ⁻¹ has −E[t | x] off its diagonal. The error is in units of that entry's spread."""
    learnt = fitted.estimator.splits[0].curvature.inverse[:, 0, 1].numpy()
    return learnt / 0.8 + fitted.estimator.problem.data.x[:, 0]


def test_lambda_is_learnt_directly_where_it_cannot_be_built(loss_fit):
    result = loss_fit.debias()
    assert result.diagnostics.learnt_curvature
    assert_near_truth(result, 0.3, 0.02)
    assert np.quantile(np.abs(learnt_error(loss_fit)), 0.9) < 0.4


def test_the_learnt_lambda_holds_in_the_tails(loss_fit):
    assert np.sqrt(np.mean(learnt_error(loss_fit) ** 2)) < 0.4


def test_a_built_lambda_that_fits_is_kept(confounded_fit):
    assert not confounded_fit.debias().diagnostics.learnt_curvature
