"""Untidy data gives the clean frame's arrays; bad data gets an error that names the cause."""

import decimal
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from bayesdml.data import prepare

N = 120
FORMULA = "y ~ price + offer | age + region"


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=N),
            "price": rng.uniform(1, 5, N),
            "offer": rng.choice(["no", "yes"], N),
            "age": rng.integers(18, 70, N),
            "region": rng.choice(["north", "south", "west"], N),
        }
    )


def assert_same_arrays(first, second):
    for name in ("y", "t", "x"):
        assert_array_equal(getattr(first, name), getattr(second, name))
    assert (first.terms, first.covariates) == (second.terms, second.covariates)


def test_arrays_hold_the_columns_in_raw_units(frame):
    data = prepare(FORMULA, frame)
    assert_array_equal(data.y, frame.y)
    assert_array_equal(data.t, np.column_stack([frame.price, frame.offer == "yes"]))
    assert_array_equal(data.x, np.column_stack([frame.age, pd.get_dummies(frame.region)]))
    assert data.covariates == ("age", "region[north]", "region[south]", "region[west]")
    assert data.sources == {"age": (0,), "region": (1, 2, 3)}
    assert list(data.columns) == ["price", "offer", "age", "region"]
    assert data.notes == ("In 'offer', 'yes' counts as 1 and 'no' as 0.",)


def mixed_case(f):
    return f.assign(offer=[[w, w.upper(), f"{w.title()} "][i % 3] for i, w in enumerate(f.offer)])


SPELLINGS = {
    "polars": pl.from_pandas,
    "polars categorical": lambda f: pl.from_pandas(f).cast({"region": pl.Categorical}),
    "polars enum": lambda f: pl.from_pandas(f).cast({"offer": pl.Enum(["yes", "no"])}),
    "polars decimal": lambda f: pl.from_pandas(f).cast({"age": pl.Decimal(10, 2)}),
    "arrow": pa.Table.from_pandas,
    "arrow dictionary": lambda f: pa.Table.from_pandas(f.astype({"region": "category"})),
    "dict of lists": lambda f: f.to_dict("list"),
    "nullable": lambda f: f.convert_dtypes(),
    "arrow dtypes": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda f: f.astype(object),
    "decimals": lambda f: f.assign(age=[decimal.Decimal(age) for age in f.age]),
    "sparse": lambda f: f.astype({"age": pd.SparseDtype(int)}),
    "unused level": lambda f: f.assign(
        region=pd.Categorical(f.region, ["a", *sorted({*f.region})])
    ),
    "boolean": lambda f: f.assign(offer=f.offer == "yes"),
    "nullable boolean": lambda f: f.assign(offer=(f.offer == "yes").astype("boolean")),
    "letter case": mixed_case,
    "initials": lambda f: f.assign(
        offer=f.offer.mask(f.index % 2 == 0, f.offer.str[0].str.upper())
    ),
    "sorts yes first": lambda f: f.assign(offer=f.offer.replace({"yes": "Yes"})),
    "empty rows": lambda f: f.reindex([-1, *range(60), -2, *range(60, N)]),
    "empty rows in polars": lambda f: pl.from_pandas(f.reindex([-1, *range(N)])),
    "empty text": lambda f: f.reindex([*range(N), -1]).fillna({"offer": "", "region": " "}),
    "empty column": lambda f: f.assign(blank=None),
    "constant and duplicate": lambda f: f.assign(one=1, site="a", years=f.age),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_clean_result(frame, spelling):
    data = prepare("y ~ price + offer | .", SPELLINGS[spelling](frame))
    assert_same_arrays(data, prepare(FORMULA, frame))


@pytest.mark.parametrize(
    ("spelling", "phrase"),
    [
        ("empty rows", "Dropped 2 wholly empty rows"),
        ("empty column", "empty columns: 'blank'"),
        ("constant and duplicate", "constant covariates: 'one', 'site'"),
        ("constant and duplicate", "'years', equal to 'age'"),
        ("sorts yes first", "'Yes' counts as 1"),
    ],
)
def test_what_was_changed_is_reported(frame, spelling, phrase):
    assert phrase in " ".join(prepare("y ~ price + offer | .", SPELLINGS[spelling](frame)).notes)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(N) // 2),
        pd.Index(np.arange(N)[::-1]),
        pd.MultiIndex.from_product([["a", "b"], range(N // 2)]),
    ],
)
def test_the_index_is_kept(frame, index):
    labelled = frame.set_axis(index)
    data = prepare("y ~ np.log(price) | age", labelled)
    assert_allclose(data.t[:, 0], np.log(frame.price))
    assert data.index.equals(index) and data.columns.index.equals(index)
    assert data.encoder.encode(labelled.iloc[3:9]).index.equals(index[3:9])


def test_dates_count_days(frame):
    days = np.random.default_rng(1).integers(19_000, 19_500, N)
    dates = pd.to_datetime(days, unit="D")
    for column in (dates, dates.date, dates.tz_localize("UTC"), dates.to_period("D")):
        assert_array_equal(prepare("y ~ price | day", frame.assign(day=column)).x[:, 0], days)
    dated = frame.assign(day=dates)
    assert_array_equal(prepare("y ~ price | day", pl.from_pandas(dated)).x[:, 0], days)
    assert_array_equal(prepare("y ~ price | I(day.dt.month)", dated).x[:, 0], dates.month)


@pytest.mark.parametrize(("shift", "scale"), [(1e12, 1), (0, 1e-200), (0, 1e200)])
def test_extreme_units_are_neither_constant_nor_collinear(frame, shift, scale):
    moved = frame.assign(price=frame.price * scale + shift, age=frame.age * scale + shift)
    assert_array_equal(prepare(FORMULA, moved).x[:, 0], moved.age)
    with pytest.raises(ValueError, match="determine"):
        prepare(FORMULA, moved.assign(price=2 * moved.age))


@pytest.mark.parametrize(
    "wrap",
    [
        np.ndarray.tolist,
        lambda a: torch.tensor(a, requires_grad=True),
        lambda a: a.reshape(N, -1),
        pd.DataFrame,
        np.ma.masked_invalid,
    ],
)
def test_lists_tensors_and_column_vectors(wrap):
    values = np.random.default_rng(2).normal(size=(N, 4))
    y, t, x = values[:, 0], values[:, 1], values[:, 2:]
    data = prepare(y=wrap(y), t=wrap(t), x=wrap(x))
    assert_array_equal(np.column_stack([data.y, data.t, data.x]), values)
    assert (data.outcome, data.terms, data.covariates) == ("y", ("t",), ("x0", "x1"))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_series_and_frames_keep_their_names(frame, convert):
    f = convert(frame)
    data = prepare(y=f["y"], t=f["offer"], x=f[["age", "region"]])
    assert_same_arrays(data, prepare("y ~ offer | age + region", frame))


def test_the_callers_data_is_neither_changed_nor_shared():
    values = np.asfortranarray(np.random.default_rng(3).uniform(size=(N, 5)))
    before = values.copy()
    y, t, extra = values.T[:3]
    data = prepare(y=y, t=t, x=values[:, 3:], offset=extra, weights=extra)
    assert_array_equal(values, before)
    for array in (data.y, data.t, data.x, data.offset, data.weights, data.columns["t"].to_numpy()):
        assert not np.shares_memory(array, values)
        assert not array.flags.writeable
    assert values.flags.writeable


def with_value(frame, name, value, rows=(3, 7)):
    return frame.assign(**{name: frame[name].astype(object).mask(frame.index.isin(rows), value)})


BAD_FRAMES = [
    (lambda f: with_value(f, "age", None), r"'age' has 2 missing values \(first at row 3\).*drop"),
    (lambda f: with_value(f, "region", ""), "'region' has 2 missing"),
    (lambda f: with_value(f, "price", -np.inf), "'price' has 2 infinite"),
    (lambda f: with_value(f, "age", "n/a"), "'age' holds numbers stored as text.*'n/a'"),
    (lambda f: with_value(f, "y", "?"), "'y' holds numbers stored as text"),
    (lambda f: with_value(f, "region", "North "), "'region'.*case or spaces: 'North ' and 'north'"),
    (lambda f: f.assign(day=[f"2024-01-{1 + i % 9:02}" for i in f.age]), "'day' holds dates"),
    (lambda f: f.assign(who=[f"user{i}" for i in range(N)]), "'who' looks like an identifier"),
    (lambda f: f.assign(row=np.arange(N)[::-1]), "'row'.*identifier.*'. - row'"),
    (lambda f: f.assign(shop_id=np.arange(N) // 3 * 17), "'shop_id'.*identifier"),
    (lambda f: f.assign(tags=[[1]] * N), "'tags' holds list"),
    (lambda f: f.assign(z=f.age * 1j), "'z' holds complex"),
    (lambda f: pd.concat([f, f.age], axis=1), "Duplicate column names: 'age'"),
    (lambda f: f.assign(copy=f.y), "'copy' is a copy of the outcome"),
    (lambda f: f.assign(y=2), "outcome 'y' is constant"),
    (lambda f: f.assign(y=f.region), "'y' has 3 levels"),
    (lambda f: f.assign(price=2), "'price' is constant"),
    (lambda f: f.assign(offer="yes"), "'offer' is constant"),
    (lambda f: f.assign(offer=3 - f.price), "collinear.*'offer'.*'price'"),
    (lambda f: f.assign(price=f.age / 7 + (f.region == "west")), "determine.*linear.*'age'"),
    (lambda f: f.assign(offer=f.region == "west"), "determine the treatment 'offer'"),
    (lambda f: f.assign(offer=f.age > 40), "'offer'.*exact function of 'age'"),
    (lambda f: f.assign(price=(f.age - 40) ** 2), "'price'.*exact function of 'age'"),
    (lambda f: f.assign(k=f.age % 5, offer=f.age % 5 % 2), "exact function of 'k'"),
    (lambda f: f.iloc[:0], "no rows"),
    (lambda f: "sales.csv", "must be a pandas, polars or Arrow table.*got str"),
    (lambda f: pl.from_pandas(f).lazy(), "got LazyFrame"),
]


@pytest.mark.parametrize(("spoil", "message"), BAD_FRAMES)
def test_bad_frames_are_refused(frame, spoil, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prepare("y ~ price + offer | .", spoil(frame))


@pytest.mark.parametrize("pattern", ["{},5", "{}%", "${}", "{} €", "1 0{}", "({})", "{}", "{} kg"])
@pytest.mark.parametrize("dtype", [str, "category"])
def test_numbers_stored_as_text_never_become_levels(frame, pattern, dtype):
    text = frame.age.map(pattern.format).astype(dtype)
    for formula in ("y ~ price | age", "y ~ age", "y ~ np.log(age)", "age ~ price"):
        with pytest.raises(ValueError, match="'age' holds numbers stored as text"):
            prepare(formula, frame.assign(age=text))


def test_a_few_declared_categories_may_be_named_by_numbers(frame):
    codes = frame.age % 3
    as_text = prepare("y ~ price | k", frame.assign(k=codes.astype(str).astype("category")))
    as_numbers = prepare("y ~ price | k", frame.assign(k=codes.astype("category")))
    assert as_text.covariates == as_numbers.covariates == ("k[0]", "k[1]", "k[2]")
    assert (as_text.x == as_numbers.x).all()


def test_the_user_can_insist_on_levels_or_an_identifier(frame):
    frame = frame.assign(zip=(frame.age % 3).astype(str), row=np.arange(N))
    assert prepare("y ~ price | C(zip)", frame).covariates[0] == "C(zip)[0]"
    assert "row" in prepare("y ~ price | . + row - zip", frame).covariates


def test_strong_confounding_and_cluster_level_treatments_are_accepted():
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=(2_000, 2)), rng.normal(size=2_000)
    by_cluster = np.repeat(np.arange(40), 50)
    designs = [
        (x[:, 0] + 0.05 * rng.normal(size=2_000) > 0, x),
        (x[:, 0] + 0.01 * rng.normal(size=2_000), x),
        (np.arange(2_000) < 3, x),
        (rng.integers(0, 2, 40)[by_cluster], x[by_cluster]),
    ]
    for t, covariates in designs:
        assert_array_equal(prepare(y=y, t=t, x=covariates).t[:, 0], t)


def test_a_dependence_in_the_sample_alone_is_not_refused():
    rng = np.random.default_rng(5)
    x = rng.normal(size=50_000)
    t = x.copy()
    t[[1, 2, 3]] += 5
    assert prepare(y=rng.normal(size=len(x)), t=t, x=x).terms == ("t",)


def test_dropping_reports_rows_and_forgets_their_levels(frame):
    spoilt = with_value(with_value(frame, "price", np.inf, [3]), "y", None, [7])
    data = prepare(FORMULA, with_value(spoilt, "region", "east", [3]), missing="drop")
    assert_same_arrays(data, prepare(FORMULA, frame.drop([3, 7])))
    assert_array_equal(data.kept, np.delete(np.arange(N), [3, 7]))
    assert "Dropped 2 of 120 rows" in data.notes[0] and data.n_input == N


def test_gaps_in_unused_columns_do_not_matter(frame):
    assert len(prepare("y ~ price", with_value(frame, "age", None)).y) == N


def test_lengths_and_indexes_must_agree(frame):
    with pytest.raises(ValueError, match="y has 120, t has 119"):
        prepare(y=frame.y, t=frame.price[1:])
    with pytest.raises(ValueError, match="index of t differs"):
        prepare(y=frame.y, t=frame.price[::-1])
    with pytest.raises(ValueError, match="index of weights differs"):
        prepare(FORMULA, frame, weights=frame.age[::-1])
    with pytest.raises(ValueError, match="outcome 'y' is among the covariates"):
        prepare(y=frame.y, t=frame.price, x=frame[["age", "y"]])


def test_roles_by_name_or_value_are_left_out_of_the_dot(frame):
    frame = frame.assign(w=frame.age * 1e-6, late=frame.offer.str.upper())
    data = prepare(
        "y ~ price | .", frame, weights="w", cluster="region", censored="late", trials=frame.age
    )
    assert data.covariates == ("offer", "age")
    assert_allclose(data.weights, frame.age / frame.age.mean())
    assert_array_equal(data.cluster, pd.factorize(frame.region)[0])
    assert_array_equal(data.censored, frame.offer == "yes")
    assert_array_equal(data.trials, frame.age)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"weights": "y"}, "weights 'y' must not be negative"),
        ({"weights": np.zeros(N)}, "All 120 weights are zero"),
        ({"weights": np.ones((N, 2))}, "must be one column"),
        ({"trials": "price"}, "whole numbers"),
        ({"censored": "age"}, "'age' must be 0/1"),
        ({"offset": "region"}, "'region' must hold numbers"),
        ({"cluster": "regoin"}, "Did you mean 'region'"),
        ({"cluster": [None] + ["a"] * (N - 1)}, "1 missing value"),
        ({"missing": "omit"}, "'raise' or 'drop'"),
        ({"case": "region"}, "only for choice data"),
        ({"x": np.ones(N)}, "or only the arrays"),
        ({"varying": "age"}, "varying must map"),
    ],
)
def test_bad_keywords_are_refused(frame, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prepare(FORMULA, frame, **keywords)


def test_limits_are_refused_before_allocating():
    rows = 6_000
    y = np.random.default_rng(6).normal(size=rows)
    frame = pd.DataFrame({"y": y, "t": y**2, "g": np.arange(rows) % 2_500})
    with pytest.raises(ValueError, match=r"2,500 columns; the limit is 2,000. 'C\(g\)'"):
        prepare("y ~ t | C(g)", frame)
    with pytest.raises(ValueError, match="2,499 columns; the limit is 200"):
        prepare("y ~ C(g)", frame)
    tall = np.broadcast_to(0.0, 1_000_000)
    with pytest.raises(ValueError, match="cells"):
        prepare(y=tall, t=tall, x=np.broadcast_to(0.0, (1_000_000, 600)))


def test_one_copy_of_the_covariates_is_made():
    values = np.random.default_rng(7).normal(size=(50_000, 42))
    tracemalloc.start()
    data = prepare(y=values[:, 0], t=values[:, 1], x=values[:, 2:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * data.x.nbytes


def test_plain_columns_do_not_import_formulaic():
    program = (
        "import sys; from bayesdml.data import prepare; "
        "prepare(y=[1, 2, 4], t=[0, 1, 0]); prepare('y ~ .', {'y': [1, 2, 4], 't': [0, 1, 0]}); "
        "print('formulaic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
