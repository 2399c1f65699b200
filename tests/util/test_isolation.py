"""The caller's autograd mode and threads change no answer."""

from concurrent.futures import ThreadPoolExecutor

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from dask.distributed import Client
from fixtures.samples import FORMULA, confounded, fit, numbers

import bayesdml as bd
from bayesdml._util.isolation import isolated
from bayesdml._util.runtime import run_tasks

SMALL = {"folds": 2, "chains": 1, "draws": 40}


def answers(fitted):
    fitted.plot.overlap()  # first, so that it is what fills the fit's caches
    fitted.plot.effects()
    plt.close("all")
    found = [
        fitted.summary().to_frame(),
        numbers(fitted, "slope", "ame"),
        bd.compare({"one": fitted}, "ame").to_frame(),
        fitted.sensitivity().to_frame(),
        fitted.predict(interval="predictive"),
        fitted.theta(interval=True),
        fitted.simulate(),
    ]
    return [str(fitted), str(fitted.heterogeneity_test()), *(each.to_csv() for each in found)]


def with_prior():
    return fit(FORMULA, confounded(120), priors={"t": dist.Cauchy(1.0, 2.0)}, **SMALL)


@pytest.fixture(scope="module")
def expected():
    return answers(with_prior())


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_the_callers_autograd_mode_changes_nothing(expected, mode, tmp_path):
    with mode():
        fitted = with_prior()
        assert answers(fitted) == expected
        fitted.save(tmp_path / "fit")
        reopened = bd.load(tmp_path / "fit")
        assert answers(reopened) == expected
        assert not torch.is_grad_enabled()
    assert answers(reopened) == expected


def slope(seed, n_jobs=1):
    fitted = fit(FORMULA, confounded(80, seed), seed=seed, repeats=2, n_jobs=n_jobs, **SMALL)
    return numbers(fitted).values.tolist()


@pytest.fixture(scope="module")
def serial():
    return [slope(seed) for seed in range(2)]


def test_threads_repeat_a_serial_run_and_restore_the_generator(serial):
    before = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(slope, range(2))) == serial
    assert torch.equal(torch.get_rng_state(), before)


def test_a_threaded_backend_repeats_a_serial_run(serial):
    with joblib.parallel_config("threading"):
        assert slope(0, n_jobs=2) == serial[0]


def test_dask_workers_that_are_threads_of_this_process_repeat_a_serial_run(serial, tmp_path):
    client = Client(
        processes=False,
        host="127.0.0.1",
        protocol="tcp://",
        n_workers=1,
        threads_per_worker=2,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path),
    )
    with client, joblib.parallel_config("dask"):
        assert slope(0, n_jobs=2) == serial[0]
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0


def test_a_task_starts_no_workers_of_its_own(monkeypatch):
    monkeypatch.setattr(joblib, "Parallel", None)
    nested = run_tasks(lambda: list(run_tasks(abs, [(-1,), (-2,)], 2)), [()], 1)
    assert list(nested) == [[1, 2]]


def test_cuda_generators_are_seeded_and_restored(monkeypatch):
    gpus = ["the caller's"]
    stand_ins = {
        "is_initialized": lambda: True,
        "get_rng_state_all": gpus.copy,
        "set_rng_state_all": lambda states: gpus.__setitem__(slice(None), states),
        "manual_seed_all": lambda seed: gpus.__setitem__(0, seed),
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, function)
    with isolated(7):
        assert gpus == [7]
    assert gpus == ["the caller's"]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_study_finds_its_formulas_functions(n_jobs):
    def halve(values):
        return values / 2

    def source(rng):
        t = rng.normal(size=100)
        data = {"t": t, "y": t + rng.normal(0, 0.1, 100)}
        return bd.Sample({"formula": "y ~ halve(t)", "data": data}, {"slope": 2.0})

    study = bd.simulation_study(source, replications=2, n_jobs=n_jobs, progress=False, draws=20)
    assert not study.failures
    assert np.allclose(study.records.estimate, 2, atol=0.1)
