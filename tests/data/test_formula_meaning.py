"""A formula means what its writer meant, in any container, zone or calling code."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from fixtures.samples import assigned, confounded, fit, reopen
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

import bayesdml as bd
from bayesdml.data import prepare
from bayesdml.data.scope import caller_scope
from bayesdml.storage.schema.encoder import pack_encoder, unpack_encoder


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ t + t**2", "I(t**2)"),
        ("y ~ t + t^2 | a", "I(t**2)"),
        ("y ~ t | a + (b)**3", "I(b**3)"),
        ("y ~ t + np.abs(t)**0.5", "I(np.abs(t)**0.5)"),
        ("y ~ t + `unit price`^2", "I(`unit price`**2)"),
        ("y ~ t*t", "I(t**2)"),
        ("y ~ t + t:t", "I(t**2)"),
        ("y**2 ~ t", "I(y**2)"),
        ("y ~ t + I(t^2)", "I(t**2)"),
        ("y ~ t - a", "I(t - a)"),
        ("y ~ np.abs(t) - np.abs(a)", "I(np.abs(t) - np.abs(a))"),
    ],
)
def test_algebra_that_does_nothing_gives_the_arithmetic(formula, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        prepare(formula, confounded(50).assign(**{"unit price": np.arange(50)}))


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("(a + b)**2", ("a", "b", "a:b")),
        ("(a + b + c)^2 - b:a - c", ("a", "b", "a:c", "b:c")),
        ("t*a + . - y - c", ("t", "a", "b", "t:a")),
    ],
)
def test_algebra_still_works(right, terms):
    assert set(prepare(f"y ~ {right}", confounded(50)).terms) == set(terms)


def test_a_wrapper_need_not_know_the_formulas_functions():
    def wrapper(formula):
        return fit(formula, confounded(50))

    def double(values):
        return 2 * values

    assert_allclose(wrapper("y ~ double(t)").debias().values, wrapper("y ~ t").debias().values / 2)


def test_given_names_come_first_and_threads_see_the_script(monkeypatch):
    monkeypatch.setattr("__main__.knot", 1, raising=False)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(caller_scope).result()["knot"] == 1
    knot = 2
    assert (caller_scope()["knot"], caller_scope({"knot": 3})["knot"]) == (knot, 3)


def timed(zone):
    frame = confounded(80)
    local = pd.Timestamp("2024-03-01 00:30") + pd.to_timedelta(np.arange(80) * 19, "h")
    return frame.assign(when=local.tz_localize("UTC").tz_convert(zone))


PARTS = "y ~ t | I(when.dt.hour) + I(when.dt.day_of_week) + I(when.dt.day_of_year)"
CONTAINERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "pandas on arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype({"when": object}),
}


def local_parts(frame):
    times = [each.timetuple() for each in frame.when]
    return [[each.tm_hour, each.tm_wday, each.tm_yday] for each in times]


@pytest.mark.parametrize("container", CONTAINERS)
def test_date_parts_are_local(container):
    frame = timed("America/New_York")
    assert_array_equal(prepare(PARTS, CONTAINERS[container](frame)).x, local_parts(frame))


@pytest.mark.parametrize(
    "zone", ["Asia/Tokyo", tz.gettz("US/Pacific"), timezone(timedelta(hours=-3.5))]
)
def test_new_dates_are_read_in_the_fitted_zone_after_saving(zone):
    frame = timed(zone)
    encoder = reopen(prepare(PARTS, frame)).encoder
    assert_array_equal(encoder.encode(timed("Europe/Paris")).x, local_parts(frame))
    with pytest.raises(TypeError, match=r"'when' held dates in the zone .* no zone"):
        encoder.encode(timed(None))


def test_the_fitted_rows_can_be_predicted_under_another_treatment(tmp_path):
    frame = timed("Asia/Tokyo")
    fit(PARTS, frame, folds=2, draws=20).save(tmp_path / "fit")
    reopened = bd.load(tmp_path / "fit")
    assert_allclose(reopened.predict(t=1), reopened.predict(frame.assign(t=1)))


def test_a_file_that_names_no_zone_keeps_its_parts_in_utc():
    saved = pack_encoder(prepare(PARTS, timed("Asia/Tokyo")).encoder)
    for factor in saved["covariates"]["factors"]:
        del factor["zones"]
    encoded = unpack_encoder(saved, {}).encode(timed("Asia/Tokyo"))
    assert_array_equal(encoded.x, local_parts(timed("UTC")))


def test_parts_of_dates_in_mixed_zones_are_refused():
    frame = timed("UTC").astype({"when": object})
    frame.loc[0, "when"] = frame.when[0].tz_convert("Asia/Tokyo")
    with pytest.raises(ValueError, match="'when' mixes time zones"):
        prepare(PARTS, frame)


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: t.to_pandas(types_mapper=pd.ArrowDtype)])
def test_an_ordered_arrow_dictionary_keeps_its_order(wrap):
    frame = assigned(50)
    arm = pd.Categorical.from_codes(frame.t, ["low", "high"], ordered=True)
    table = pa.table(frame.assign(t=arm))
    assert_array_equal(prepare("y ~ t", wrap(table)).t[:, 0], frame.t)


def with_ids(build):
    ids = [None, *(2**60 + row % 12 for row in range(1, 60))]
    return build({**confounded(60).to_dict("list"), "id": ids})


@pytest.mark.parametrize(
    "build",
    [dict, pl.DataFrame, pa.table, lambda d: pd.DataFrame({**d, "id": pd.array(d["id"], "Int64")})],
)
def test_huge_identifiers_stay_distinct_beside_a_gap(build):
    data = prepare("y ~ t", with_ids(build), cluster="id", missing="drop")
    assert_array_equal(data.cluster, np.arange(59) % 12)
    assert len(prepare("y ~ t | C(id)", with_ids(build), missing="drop").covariates) == 12


def test_identifiers_that_floats_have_merged_are_refused():
    with pytest.raises(ValueError, match="'id' holds identifiers as floats"):
        prepare("y ~ t", with_ids(pd.DataFrame), cluster="id", missing="drop")


def test_a_spline_continues_past_the_training_range():
    frame = confounded(80)
    low, high = frame.a.min(), frame.a.max()
    new = frame[:3].assign(a=[low - 0.1, 0.3, high + 0.1])
    knots = [low] * 4 + [0.0] + [high] * 4
    expected = BSpline.design_matrix(new.a, knots, 3, extrapolate=True).toarray()[:, 1:]
    assert_allclose(prepare("y ~ t | bs(a, knots=[0])", frame).encoder.encode(new).x, expected)
