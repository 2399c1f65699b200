"""Confounding that both networks miss."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fixtures.samples import assert_near_truth, fit
from numpy.testing import assert_allclose

import bayesdml as bd
from bayesdml import targets
from bayesdml.nuisance import crossfit, shared
from bayesdml.nuisance.curvature import expected_hessians
from bayesdml.nuisance.marginal import with_marginal_confounding
from benchmarks.designs import STRUCTURE

QUICK = {"folds": 3, "chains": 1, "draws": 10}


def uncorrected(fitted):
    splits = tuple(replace(split, shared=None) for split in fitted.estimator.splits)
    return replace(fitted.estimator, splits=splits).debias(targets.resolve("slope"), 0.95)


def rough(seed, n=1200):
    """Covariates, and a draw of unit variance from a process that is too rough to be grown."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 6))
    waves = np.cos(0.8 * x @ rng.normal(size=(6, 300)) + rng.uniform(0, 2 * np.pi, 300))
    values = waves @ rng.normal(size=300)
    return x, values / values.std(), rng


@pytest.fixture(scope="module")
def missed():
    x, confounder, rng = rough(0)
    t = 0.6 * confounder + rng.normal(size=len(x))
    return fit(y=confounder + 0.5 * t + rng.normal(size=len(x)), t=t, x=x, **QUICK)


def test_the_bias_is_found_removed_and_reported(missed):
    before, after = uncorrected(missed), missed.debias()
    assert before.estimate - 0.5 > 6 * before.se
    assert abs(after.estimate - 0.5) < 0.5 * (before.estimate - 0.5)
    assert after.interval[0] < 0.5 < after.interval[1]
    assert "shared" in after.diagnostics.fired


def test_the_correction_is_saved(missed, tmp_path):
    missed.save(tmp_path / "fit")
    assert_allclose(bd.load(tmp_path / "fit").debias().psi, missed.debias().psi)


def test_blocks_of_rows_correct_a_count_outcome(monkeypatch):
    monkeypatch.setattr(shared, "_BLOCK_ROWS", 700)
    x, confounder, rng = rough(1, 2000)
    t = 0.6 * confounder + rng.normal(size=len(x))
    y = rng.poisson(np.exp(1 + 0.4 * confounder + 0.1 * t))
    fitted = fit(y=y, t=t, x=x, family="poisson", **QUICK)
    assert abs(fitted.debias().estimate - 0.1) < 0.4 * (uncorrected(fitted).estimate - 0.1)
    assert fitted.estimator.splits[0].shared.error[:, 0].all()


def test_structure_in_the_outcome_alone_is_not_called_confounding():
    x, baseline, rng = rough(2)
    t = rng.normal(size=len(x))
    result = fit(y=baseline + 0.5 * t + rng.normal(size=len(x)), t=t, x=x, **QUICK).debias()
    assert "shared" not in result.diagnostics.fired
    assert_near_truth(result, 0.5, 0.05)


def test_the_folds_gaps_give_the_product_of_the_two_errors(missed):
    """With a normal outcome the slope's bias is the mean of δ·e over T's variance."""
    estimator = missed.estimator
    problem, split = estimator.problem, estimator.splits[0]
    moved = 0.1 * problem.inputs[0]
    beside = replace(split.law, centres=split.law.centres - moved[:, None])
    expected = tuple(expected_hessians(problem, split.phi, law, 0) for law in (split.law, beside))
    gap = torch.zeros_like(split.phi)
    gap[:, 0] = 2 * moved
    found = with_marginal_confounding(None, problem, gap, expected, folds=3)
    slope = targets.resolve("slope")
    result = replace(estimator, splits=(replace(split, shared=found),)).debias(slope, 0.95)
    bias = (2 * moved.square() / split.law.scale[:, 0].square()).mean() / split.law.masses.matmul(
        split.law.residuals[:, 0].square()
    )
    assert result.shared_shift[0] == pytest.approx(-float(bias), rel=0.05)


@pytest.mark.parametrize("clustered", [False, True])
def test_the_prediction_is_unbiased_for_the_kernels_diagonal(clustered):
    """With the kernel's own columns as values, Σ wᵢ(MK)ᵢᵢ must be Σ wᵢKᵢᵢ."""
    generator = torch.Generator().manual_seed(0)
    points, weights = torch.randn(30, 2, generator=generator), torch.rand(30, generator=generator)
    kernel = (-torch.cdist(points, points).square()).exp()
    cluster = torch.arange(30) // 3 if clustered else None
    predicted, _ = shared._predict(kernel.clone(), kernel[:, None], weights, cluster)
    assert float(weights @ predicted[:, 0].diagonal()) == pytest.approx(float(weights.sum()), 1e-5)
    matrix = shared._predict(kernel.clone(), torch.eye(30)[:, None], weights, cluster)[0][:, 0]
    assert not matrix.diagonal().any()
    assert bool(matrix[0, 1] == 0) == clustered


def test_a_hundred_stores_are_adjusted_for():
    sample = STRUCTURE["many_stores"](np.random.default_rng(3))
    result = fit(**sample.arguments, **QUICK).debias()
    assert result.estimate == pytest.approx(sample.reference["oracle"]["slope"][0], abs=0.03)
    assert result.se < 0.03


def test_rules_near_the_threshold_of_growth_are_allowed_for(monkeypatch):
    monkeypatch.setattr(crossfit, "shared_error", lambda *_: None)
    rng = np.random.default_rng(0)
    x, columns = rng.random((2000, 8)), rng.integers(8, size=(2, 40))
    rules = (x[:, columns[0]] > rng.random(40)) & (x[:, columns[1]] > rng.random(40))
    confounder = rules @ rng.normal(0, 0.3, 40)
    t = confounder + rng.normal(size=2000)
    y = confounder + 0.5 * t + rng.normal(size=2000)
    fitted = fit(y=y, t=t, x=x, chains=1, draws=10)
    best = np.linalg.lstsq(np.column_stack([t, confounder, np.ones(2000)]), y)[0][0]
    before, after = uncorrected(fitted).estimate - best, fitted.debias().estimate - best
    assert abs(after) < 0.8 * before
