"""Choice data as a long frame and as arrays."""

import numpy as np
import pandas as pd
import pytest
from fixtures.samples import reopen
from numpy.testing import assert_array_equal

from bayesdml.data import prepare

N, MODES = 60, ["air", "bus", "car"]
RNG = np.random.default_rng(0)
ATTRIBUTES, INCOME = RNG.uniform(1, 9, (N, 3, 2)), RNG.normal(size=N)
CHOSEN = np.arange(N) % 3
OFFERED = np.ones((N, 3), dtype=bool)
OFFERED[[0, 3], 1] = False


@pytest.fixture
def long():
    return pd.DataFrame(
        {
            "trip": np.repeat(100 + np.arange(N), 3),
            "mode": np.tile(MODES, N),
            "took": np.where(np.eye(3)[CHOSEN].ravel(), "yes", "no"),
            "cost": ATTRIBUTES[..., 0].ravel(),
            "time": ATTRIBUTES[..., 1].ravel(),
            "income": np.repeat(INCOME, 3),
        }
    )


def from_long(frame, **keywords):
    layout = {"case": "trip", "alternative": "mode", "choice": True}
    return prepare("took ~ cost + time | .", frame, **layout | keywords)


def from_arrays(**keywords):
    return prepare(**{"y": CHOSEN, "t": ATTRIBUTES, "x": INCOME, "choice": True} | keywords)


def test_every_layout_gives_the_same_cases_with_the_base_first(long):
    flagged = long.assign(open=OFFERED.ravel(), cost=long.cost.where(OFFERED.ravel()))
    arrays = {"available": OFFERED, "alternative": MODES, "base": "car"}
    order = [2, 0, 1]
    for data in (
        from_long(long[OFFERED.ravel()], base="car"),
        from_long(long[OFFERED.ravel()].sort_values("mode", kind="stable"), base="car"),
        from_long(flagged, available="open", base="car"),
        from_arrays(**arrays),
        from_arrays(y=np.eye(3)[CHOSEN], **arrays),
        from_arrays(y=np.array(MODES)[CHOSEN], **arrays),
    ):
        assert data.alternatives == ("car", "air", "bus")
        assert_array_equal(data.y, (CHOSEN + 1) % 3)
        assert_array_equal(data.t, (ATTRIBUTES * OFFERED[..., None])[:, order])
        assert_array_equal(data.available, OFFERED[:, order])
        assert_array_equal(data.x[:, 0], INCOME)


def test_new_cases_are_encoded_after_reopening(long):
    flagged = long.assign(open=OFFERED.ravel())
    arrays = {"x": INCOME[:2], "t": ATTRIBUTES[:2], "available": OFFERED[:2]}
    for data, new in (
        (from_long(flagged, available="open", base="bus"), {"new_data": flagged[:6]}),
        (from_arrays(available=OFFERED, base=1), arrays),
    ):
        rows = reopen(data).encoder.encode(**new)
        for name in ("t", "x", "available", "index"):
            assert_array_equal(getattr(rows, name), getattr(data, name)[:2])


def test_covariates_alone_come_long_or_one_row_a_case(long):
    data = from_long(long)
    for new in (long, data.columns):
        assert_array_equal(data.encoder.encode(new, treatments=False).x, data.x)
    assert_array_equal(data.align(long.income, "by"), INCOME)


def test_a_gap_drops_the_whole_case(long):
    data = from_long(long.assign(cost=long.cost.mask(long.index == 4)), missing="drop")
    assert_array_equal(data.index, np.delete(100 + np.arange(N), 1))
    holed = ATTRIBUTES.copy()
    holed[1, 0, 0] = np.nan
    assert_array_equal(from_arrays(t=holed, missing="drop").t, data.t)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f[1:], "exactly one.*1 case, first 100 with 0"),
        (lambda f: f.assign(took="yes"), "exactly one.*60 cases"),
        (lambda f: f.assign(took=f["mode"]), "'took' must be 0/1"),
        (lambda f: pd.concat([f, f[1:2]]), "'mode' repeats in 1 row, first 'bus' in case 100"),
        (lambda f: f.assign(income=f.cost**2), "'income' must be constant within a case"),
        (lambda f: f.assign(time=f.income), "'time' is the same for all alternatives"),
        (lambda f: f.assign(time=2 * f.cost + f.income), "'time' is collinear with 'cost'"),
        (lambda f: f.assign(time=np.tile([0.1, 0.7, 0.3], N)), "alternatives' intercepts"),
    ],
)
def test_bad_long_frames_are_refused(long, spoil, message):
    with pytest.raises(ValueError, match=message):
        from_long(spoil(long))


def test_a_case_with_nothing_on_offer_is_refused(long):
    with pytest.raises(ValueError, match="no alternative in 1 case, first 101"):
        from_long(long.assign(open=long.trip != 101), available="open")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"y": CHOSEN + 1}, "one of '0', '1', '2'"),
        ({"t": INCOME}, r"shape \(cases, alternatives, attributes\)"),
        ({"t": ATTRIBUTES[1:]}, "Unequal lengths"),
        ({"available": np.eye(3)[CHOSEN] == 0}, "unavailable alternative in 60 cases"),
        ({"available": OFFERED.T}, r"shape \(60, 3\)"),
        ({"base": "rail"}, "base='rail' is not among"),
        ({"alternative": ["a", "b"]}, "3 different names"),
    ],
)
def test_bad_choice_arrays_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(**keywords)


def test_a_choice_needs_no_covariates():
    rows = from_arrays(x=None).encoder.encode(t=ATTRIBUTES[:4], treatments=False)
    assert rows.t is None and rows.x.shape == (4, 0)
