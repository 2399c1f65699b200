"""What `fit` refuses before training, what it leaves alone, and how it follows the data's units."""

import copy
import pickle
import random

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from fixtures.samples import FORMULA, TINY_NUTS, assigned, confounded, fit, numbers
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

SEEDED = settings(max_examples=5, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"family": "gausian"}, "Unknown family 'gausian'.*normal"),
        ({"family": "poisson"}, "'y' has \\d+"),
        ({"method": "mcmc"}, "svi, nuts"),
        ({"split": "four-way"}, "two-way, three-way"),
        ({"folds": 1}, "folds must be"),
        ({"repeats": 0}, "repeats must be"),
        ({"seed": -1}, "seed must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"priors": {"sigma": 1.0}}, "'sigma'.*Intercept, t, scale"),
        ({"priors": {"scale": -1.0}}, "cannot be fixed"),
        ({"priors": {"t": 1.0}, "varying": {"t": "a"}}, "both fixed"),
        ({"varying": {"slope": "1"}}, "'slope'.*Intercept, t, scale"),
        ({"theta_dim": 2}, "goes with loss="),
        ({"loss": torch.sub}, "needs theta_dim"),
        ({"loss": torch.sub, "theta_dim": 2, "family": "normal"}, "not both"),
        ({"cluster": np.arange(400) % 4}, "4 clusters"),
        ({"weights": np.full(400, -1.0)}, "negative"),
    ],
)
def test_a_bad_keyword_is_refused_before_training(no_training, keywords, message):
    with pytest.raises(ValueError, match=message):
        fit(FORMULA, confounded(), **keywords)


@pytest.mark.parametrize("prior", ["wide", dist.Poisson(1.0), dist.Normal(torch.zeros(2), 1.0)])
def test_a_prior_must_be_one_continuous_distribution(no_training, prior):
    with pytest.raises(TypeError, match=r"priors\['t'\]"):
        fit(FORMULA, confounded(), priors={"t": prior})


def test_too_few_rows_are_refused(no_training):
    with pytest.raises(ValueError, match="20 usable rows, too few"):
        fit(FORMULA, confounded(20))


def test_too_few_treated_rows_are_refused(no_training):
    with pytest.raises(ValueError, match=r"'t' differs from 0 in only 6 rows.*5 folds"):
        fit(FORMULA, assigned().assign(t=np.arange(500) < 6))


def test_an_unknown_target_is_answered_with_the_valid_ones(confounded_fit):
    with pytest.raises(ValueError, match=r"(?s)'slop'.*slope"):
        confounded_fit.compare("slop")
    with pytest.raises(ValueError, match="between 0 and 1"):
        confounded_fit.compare(level=95)


def test_the_callers_data_is_neither_changed_nor_kept():
    frame, weights = confounded(200), np.linspace(1, 2, 200)
    frame.loc[3, "a"] = np.nan
    originals = copy.deepcopy((frame, weights))
    fitted = fit(FORMULA, frame, weights=weights, missing="drop", folds=2)
    before = numbers(fitted)
    pd.testing.assert_frame_equal(frame, originals[0])
    assert np.array_equal(weights, originals[1])
    frame.iloc[:, :], weights[:] = 0.0, 0.0
    assert numbers(fitted).equals(before)


def test_arrays_give_the_formulas_answer(confounded_fit):
    frame = confounded()
    fitted = fit(y=frame.y.values, t=frame.t.values, x=frame[["a", "b", "c"]].values)
    assert numbers(fitted).equals(numbers(confounded_fit))


def global_state():
    return {
        "torch": torch.get_rng_state().tolist(),
        "numpy": pickle.dumps(np.random.get_state()),
        "python": random.getstate(),
        "dtype": torch.get_default_dtype(),
        "threads": torch.get_num_threads(),
        "grad": torch.is_grad_enabled(),
        "parameters": {name: value.tolist() for name, value in pyro.get_param_store().items()},
        "handlers": len(pyro.poutine.runtime._PYRO_STACK),
        "validation": (
            dist.is_validation_enabled(),
            pyro.infer.is_validation_enabled(),
            pyro.poutine.is_validation_enabled(),
            torch.distributions.Distribution._validate_args,
        ),
    }


@pytest.mark.parametrize("sampler", [{}, TINY_NUTS], ids=["svi", "nuts"])
@pytest.mark.parametrize("validation", [True, False])
def test_no_global_state_is_left_behind(sampler, validation):
    with pyro.get_param_store().scope(), pyro.validation_enabled(validation), torch.no_grad():
        pyro.param("AutoNormal.locs.u", torch.ones(2))
        before = global_state()
        fitted = fit(FORMULA, confounded(200), folds=2, **sampler)
        fitted.compare("slope", "ame")
        fitted.predict(interval="predictive")
        assert global_state() == before


@pytest.mark.parametrize("sampler", [{}, TINY_NUTS], ids=["svi", "nuts"])
def test_a_seed_repeats_exactly_whatever_ran_in_between(sampler):
    def run(seed):
        return fit(FORMULA, confounded(200), folds=2, seed=seed, **sampler)

    first = run(3)
    before = numbers(first)
    other = run(4)
    torch.rand(5)
    assert numbers(run(3)).equals(before)
    assert numbers(first).equals(before)
    assert (numbers(other).estimate != before.estimate).all()


@pytest.mark.parametrize("progress", [True, False])
def test_progress_is_shown_by_stage_on_request(capsys, progress):
    fit(FORMULA, confounded(200), folds=2, progress=progress)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert [stage in printed.err for stage in ("Network", "Folds", "SVI")] == [progress] * 3


scales = st.floats(-6, 6).map(lambda power: 10.0**power)
shifts = st.floats(-1e3, 1e3)


@pytest.mark.parametrize("column", ["y", "t", "a"])
@SEEDED
@given(scale=scales, shift=shifts)
def test_results_follow_the_units(confounded_fit, column, scale, shift):
    frame = confounded()
    frame[column] = scale * (frame[column] + shift)
    factor = {"y": scale, "t": 1 / scale, "a": 1.0}[column]
    expected = numbers(confounded_fit)
    assert_allclose(numbers(fit(FORMULA, frame)) / factor, expected, atol=0.01 * expected.se.min())


@SEEDED
@given(rows=st.lists(st.integers(0, 399), min_size=1, max_size=30))
def test_a_prediction_depends_on_its_own_row_alone(confounded_fit, rows):
    chosen = confounded().iloc[rows]
    pd.testing.assert_series_equal(
        confounded_fit.predict(chosen), confounded_fit.predict().iloc[rows], rtol=1e-12
    )
