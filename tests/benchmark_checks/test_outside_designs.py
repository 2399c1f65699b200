"""The structure and outside designs state the right truth."""

import numpy as np
import pytest
import statsmodels.api as sm

from benchmarks.designs import OUTSIDE_HELD_OUT, OUTSIDE_TUNING, STRUCTURE

ALL = STRUCTURE | OUTSIDE_TUNING | OUTSIDE_HELD_OUT
BLACK_BOXES = [name for name in ALL if name.startswith("doubleml")]


@pytest.mark.parametrize("name", [name for name in ALL if name not in BLACK_BOXES])
def test_the_oracle_finds_the_truth(name):
    sample = ALL[name](np.random.default_rng(0), n=20_000)
    estimate, se = sample.reference["oracle"]["slope"]
    effects = sample.effects["t"]
    assert estimate == pytest.approx(sample.truth["slope"], abs=3.5 * se)
    assert effects.mean() == pytest.approx(sample.truth["slope"], abs=0.03 * effects.std() + 1e-12)


@pytest.mark.parametrize("name", BLACK_BOXES)
def test_a_generator_follows_our_seed_and_leaves_numpys_alone(name):
    before = np.random.get_state()[1].copy()
    first, again, other = (ALL[name](np.random.default_rng(s), n=50).arguments for s in (0, 0, 1))
    assert np.array_equal(first["x"], again["x"])
    assert not np.array_equal(first["x"], other["x"])
    assert np.array_equal(np.random.get_state()[1], before)


def test_the_interactive_design_has_its_stated_mean_effect():
    sample = ALL["doubleml_interactive"](np.random.default_rng(0), n=20_000)
    y, t, x = (sample.arguments[key] for key in "ytx")
    fitted = sm.OLS(y, np.column_stack([t, x * t[:, None]])).fit()
    assert fitted.params[0] == pytest.approx(sample.truth["slope"], abs=3.5 * fitted.bse[0])
