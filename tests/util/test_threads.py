"""Threads change how long a fit takes, and never what it gives."""

import threading
import time

import pyro
import pyro.distributions as dist
import pytest
import torch
from fixtures.samples import FORMULA, confounded, fit, numbers

from bayesdml._util import threads
from bayesdml._util.isolation import isolated
from bayesdml._util.threads import in_threads, overlapping


@pytest.fixture
def cores(monkeypatch):
    """Sets torch's thread count, as a user would, on a machine of any size."""
    monkeypatch.setattr(threads, "_quota", lambda: 64)
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_only_marked_functions_overlap_and_results_keep_their_order(cores):
    cores(3)
    meet, inside, received = overlapping(threading.Barrier(3, timeout=60).wait), [], []

    def task(item):
        meet()
        inside.append(item)
        time.sleep(0.01)
        alone = inside == [item]
        inside.remove(item)
        return item, alone, torch.get_num_threads()

    with isolated():
        in_threads(task, range(6), received.append)
    assert received == [(item, True, 1) for item in range(6)]
    assert torch.get_num_threads() == 3


def test_an_error_stops_the_other_tasks(cores):
    cores(2)
    started = threading.Event()

    def task(item):
        if item == 0:
            overlapping(started.wait)(60)
            raise ValueError("the first task's")
        started.set()
        while True:
            overlapping(time.sleep)(0.001)

    with isolated(), pytest.raises(ValueError, match="first task"):
        in_threads(task, range(2), print)
    assert not any(each.name.startswith("bayesdml") for each in threading.enumerate())


def test_a_fit_is_the_same_on_any_number_of_cores(cores, monkeypatch):
    monkeypatch.setattr("bayesdml.estimation.training._THREADED_CELLS", 0)
    monkeypatch.setattr("bayesdml._util.runtime.CHUNK_ELEMENTS", 8_000)
    callers, results = [], []

    def heavy_tails(eta, spread):
        callers[-1].add(threading.get_ident())
        # A family may ask another fit a question.
        with isolated():
            return dist.StudentT(5.0, eta, pyro.sample("scale", dist.HalfNormal(spread)))

    for count in 1, 3:
        cores(count)
        callers.append(set())
        results.append(numbers(fit(FORMULA, confounded(400), family=heavy_tails, repeats=1)))
    assert len(callers[0]) == 1 < len(callers[1])
    assert results[0].equals(results[1])
