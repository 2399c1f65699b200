"""A curve skips the nodes of the treatment that it sets, and only those."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.samples import covariates, fit

from bayesdml import targets
from bayesdml.debias.influence import influence
from bayesdml.estimand import State


@pytest.mark.parametrize(
    ("terms", "moved", "nodes"),
    [("price + offer", "price", 2), ("price + offer", "offer", 14), ("price * offer", "price", 14)],
)
def test_skipping_nodes_leaves_the_influence_as_it_is(terms, moved, nodes):
    frame, rng = covariates(400)
    frame = frame.assign(price=frame.a + rng.normal(size=400), offer=rng.integers(2, size=400))
    frame["y"] = rng.poisson(np.exp(0.3 * frame.a - 0.3 * frame.price + 0.4 * frame.offer))
    options = {"family": "poisson", "folds": 2, "repeats": 1, "chains": 1, "draws": 10}
    estimator = fit(f"y ~ {terms} | a", frame, **options).estimator
    problem, (split,) = estimator.problem, estimator.splits
    state = State(problem, split.phi, problem.rows, slice(None))
    curve = targets.dose_response([0, 1], term=moved).estimand(state, split.curvature.inverse)
    short, whole = (
        influence(problem, split, e).psi for e in (curve, replace(curve, overwrites=()))
    )
    np.testing.assert_allclose(short, whole, rtol=1e-9, atol=1e-12)
    assert (split.law.without(curve.overwrites).size == 2) == (nodes == 2)
