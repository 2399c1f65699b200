"""Workers and devices change where a fit runs, and never what it gives."""

import json

import joblib
import pytest
import torch
from dask.distributed import Client, LocalCluster
from fixtures.samples import FORMULA, TINY_NUTS, confounded, fit, numbers, run_script

# A notebook's day: a family in `__main__`, a fit that is interrupted, and the next fit.
NOTEBOOK = """
import json, os, signal, sys, threading, time
from pathlib import Path

import psutil, pyro, pyro.distributions as dist
from fixtures.samples import FORMULA, TINY_NUTS, confounded, fit, numbers

folder, parent = Path(sys.argv[1]), os.getpid()

def heavy_tails(eta, spread):
    if os.getpid() != parent:
        (folder / str(os.getpid())).touch()
    return dist.StudentT(5.0, eta, pyro.sample("scale", dist.HalfNormal(spread)))

def workers():
    return [int(path.name) for path in folder.iterdir()]

def interrupt_once_both_work():
    while len(workers()) < 2:
        time.sleep(0.05)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

def run(n_jobs):
    given = {"family": heavy_tails, "folds": 2, "repeats": 2, **TINY_NUTS}
    return numbers(fit(FORMULA, confounded(150), n_jobs=n_jobs, **given)).values.tolist()

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt_once_both_work, daemon=True).start()
report = {}
try:
    fit("y ~ t", confounded(), family=heavy_tails, method="nuts", chains=2, draws=50_000, n_jobs=2)
except KeyboardInterrupt:
    report["interrupted"] = workers()
    report["survivors"] = [pid for pid in workers() if psutil.pid_exists(pid)]
print(json.dumps({**report, "parallel": run(2), "serial": run(1), "all": workers()}))
"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    return json.loads(run_script(NOTEBOOK, tmp_path_factory.mktemp("workers")))


def test_an_interrupt_leaves_no_worker_running(notebook):
    assert len(notebook["interrupted"]) == 2
    assert notebook["survivors"] == []


def test_the_next_fit_works_and_workers_repeat_a_serial_run_exactly(notebook):
    assert set(notebook["all"]) > set(notebook["interrupted"])
    assert notebook["parallel"] == notebook["serial"]


def test_a_dask_cluster_repeats_a_serial_run_exactly(tmp_path):
    def run(n_jobs):
        return numbers(
            fit(FORMULA, confounded(150), folds=2, repeats=2, n_jobs=n_jobs, **TINY_NUTS)
        )

    with (
        LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path),
        ) as cluster,
        Client(cluster) as client,
    ):
        with joblib.parallel_config("dask"):
            distributed = run(-1)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(executed.values()) >= 2
    assert distributed.equals(run(1))


@pytest.mark.parametrize("device", [f"cuda:{torch.cuda.device_count()}", "tpu", "cuda:first"])
def test_a_missing_device_is_a_clear_error(no_training, device):
    with pytest.raises(ValueError, match=r"is not available.*device='cpu'"):
        fit(FORMULA, confounded(), device=device)
