"""Confounding that both networks miss."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fixtures.samples import assert_near_truth, fit
from numpy.testing import assert_allclose

import bayesdml as bd
from bayesdml import targets
from bayesdml.nuisance import shared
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
