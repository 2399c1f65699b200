"""Past a size limit a call refuses at once, without allocating what it was asked for."""

import json
import re
import sys

import pytest
from fixtures.samples import confounded, fit, run_script

# Each request would take several gigabytes. The cap leaves 400 MB beyond what is already in use.
OVERSIZED = """
import json, resource

import numpy as np, pandas as pd, psutil
from fixtures.samples import FORMULA, confounded, fit

rng = np.random.default_rng(0)
tall = confounded(300_000)
for name, levels in {"shop": 5_000, "town": 1_900, "arm": 150, "offer": 500}.items():
    tall[name] = rng.integers(0, levels, len(tall))
many_draws = fit("y ~ t", tall[:20_000], draws=20_000)
requests = {
    "covariates": lambda: fit("y ~ t | C(shop):a", tall),
    "treatments": lambda: fit("y ~ C(offer) | a", tall),
    "cells": lambda: fit("y ~ t | C(town):a", tall),
    "theta": lambda: fit("y ~ C(arm) | a", tall[:20_000]),
    "draws": lambda: fit(FORMULA, tall[:500], draws=10**9),
    "predictions": lambda: many_draws.predict(draws=True),
    "log_likelihood": lambda: many_draws.to_idata(log_likelihood=True),
}
cap = psutil.Process().memory_info().vms + 400 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
messages = {}
for name, request in requests.items():
    try:
        request()
    except Exception as error:
        messages[name] = f"{type(error).__name__}: {error}"
print(json.dumps(messages))
"""


@pytest.fixture(scope="module")
def refusals():
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on memory")
    return json.loads(run_script(OVERSIZED))


@pytest.mark.parametrize(
    ("request_name", "size"),
    [
        ("covariates", "5,000 columns"),
        ("treatments", "499 columns"),
        ("cells", "300,000 rows"),
        ("theta", "150 components"),
        ("draws", "4,000,000,000"),
        ("predictions", "20,000"),
        ("log_likelihood", "20,000"),
    ],
)
def test_an_oversized_request_is_refused_under_a_memory_cap(refusals, request_name, size):
    assert re.match(f"ValueError: .*{size}.*limit is", refusals[request_name])


def test_nuts_past_its_limit_points_to_svi(monkeypatch):
    monkeypatch.setattr("bayesdml.inference.posterior.MAX_NUTS_CELLS", 1_000)
    with pytest.raises(ValueError, match=r"1,200 rows × weights.*method='svi'"):
        fit("y ~ t", confounded(), method="nuts")
