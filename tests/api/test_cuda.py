"""On a GPU, every kind of fit gives the CPU's answers and takes every question."""

from functools import partial

import numpy as np
import pytest
import torch
from fixtures import saved_fits
from fixtures.samples import FORMULA, TINY_NUTS, assigned, confounded, fit, numbers
from numpy.testing import assert_allclose

import bayesdml as bd
from bayesdml import targets

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("sampler", [{}, TINY_NUTS], ids=["svi", "nuts"])
def test_a_gpu_gives_the_cpus_answer_and_its_fit_opens_on_either(confounded_fit, tmp_path, sampler):
    fitted = fit(FORMULA, confounded(), device="cuda", **sampler)
    assert fitted.estimator.posterior.draws.is_cuda
    found, expected = numbers(fitted, "slope", "ame"), numbers(confounded_fit, "slope", "ame")
    assert_allclose(found.estimate, expected.estimate, atol=0.75 * expected.se.min())
    fitted.save(tmp_path / "fit")
    for device in "cpu", "cuda":
        reopened = bd.load(tmp_path / "fit", device=device)
        assert_allclose(numbers(reopened, "slope", "ame"), found, rtol=1e-8)


@pytest.mark.parametrize("kind", saved_fits.KINDS)
def test_each_kind_of_fit_agrees_with_the_cpu(kind, monkeypatch):
    expected = saved_fits.KINDS[kind]()
    monkeypatch.setattr(saved_fits, "fit", partial(fit, device="cuda"))
    found = saved_fits.KINDS[kind]()
    assert found.estimator.posterior.draws.is_cuda
    for target in "slope", "ame":
        own, other = found.debias(target), expected.debias(target)
        assert (np.abs(own.values - other.values) <= other.errors).all()
    assert np.isfinite(numbers(found, "slope", "ame")).all(axis=None)
    assert np.isfinite(found.theta(interval=True)).all(axis=None)
    assert np.isfinite(found.predict(interval="credible")).all(axis=None)
    assert len(found.simulate()) == len(found.theta()) and len(found.summary().to_frame())


@pytest.mark.parametrize(
    "question",
    [
        lambda f: f.compare("att", by=targets.bins("b", 2)).to_frame()["estimate"],
        lambda f: f.policy(cost=1.0).compare().to_frame()["estimate"],
        lambda f: f.policy(cost=1.0, depth=2).compare().to_frame()["estimate"],
        lambda f: f.effects()["estimate"],
        lambda f: f.predict(interval="predictive")["upper"],
        lambda f: f.ranking().to_frame()["estimate"],
        lambda f: f.importance().to_frame()["p_value"],
        lambda f: f.balance().to_frame()["after"],
        lambda f: f.heterogeneity_test().p_value,
        lambda f: f.sensitivity("ate").to_frame().select_dtypes("number"),
        lambda f: f.to_idata("ate", log_likelihood=True).log_likelihood["y"].mean("draw"),
    ],
)
def test_a_saved_fit_answers_alike_on_either(question, assigned_fit, tmp_path):
    assigned_fit.save(tmp_path / "fit")
    found, expected = question(bd.load(tmp_path / "fit", device="cuda")), question(assigned_fit)
    assert_allclose(found, expected, rtol=0.05, atol=0.05)


def test_prices_and_plots_run():
    frame = assigned(1_500).assign(p=lambda f: 3 + f["a"] / 2 + f["c"] / 2)
    frame["y"] = np.random.default_rng(0).poisson(np.exp(3 - frame["p"] / 2 + frame["a"] / 4))
    fitted = fit("y ~ p | a + b", frame, family="poisson", device="cuda")
    best = fitted.debias(targets.best_price(1.0))
    assert best.estimate["price"] == pytest.approx(3, abs=4 * best.se["price"])
    plots = fitted.plot.overlap(), fitted.plot.predictive(), fitted.plot.effects()
    assert all(each is not None for each in plots)
