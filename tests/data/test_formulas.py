"""Formulas, the encoding of new rows, and saving."""

import cloudpickle
import numpy as np
import pandas as pd
import polars as pl
import pytest
from fixtures.samples import reopen
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayesdml.data import prepare
from bayesdml.storage.schema.dataset import pack_dataset, unpack_dataset

N = 90


def make_frame(seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=N),
            "price": rng.uniform(1, 5, N),
            "arm": rng.permutation(np.resize(["a", "b", "c"], N)),
            "age": rng.integers(18, 70, N),
            "income": rng.lognormal(size=N),
            "member": rng.choice(["no", "yes"], N),
            "day": pd.to_datetime(rng.integers(19_000, 19_050, N), unit="D"),
        }
    )


@pytest.fixture
def frame():
    return make_frame()


@pytest.mark.parametrize(
    ("right", "terms", "factors", "linked"),
    [
        ("1", (), {}, ()),
        ("arm + age", ("arm[b]", "arm[c]", "age"), {"arm": (0, 1)}, ()),
        ("price + I(price**2) + age", ("price", "I(price ** 2)", "age"), {}, ((0, 1),)),
        ("price * member", ("price", "member", "price:member"), {"member": (1,)}, ((0, 1, 2),)),
        ("price:member", ("price:member[no]", "price:member[yes]"), {}, ((0, 1),)),
        ("price + square", ("price", "square"), {}, ((0, 1),)),
    ],
)
def test_treatment_structure(frame, right, terms, factors, linked):
    data = prepare(f"y ~ {right}", frame.assign(square=frame.price**2))
    assert (data.terms, data.factors, data.linked) == (terms, factors, linked)
    assert data.t.shape == (N, len(terms)) and data.x.shape == (N, 0)


@pytest.mark.parametrize("term", ["base='b'", "Treatment('b')", "levels=['b', 'a', 'c']"])
def test_the_base_level_can_be_chosen(frame, term):
    data = prepare(f"y ~ C(arm, {term})", frame)
    assert_array_equal(data.t, np.column_stack([frame.arm == "a", frame.arm == "c"]))
    assert_array_equal(data.encoder.encode(frame.iloc[:1]).t, data.t[:1])


def test_values_of_expressions(frame):
    data = prepare(
        "I(y / y.max()) ~ {price / income} + I((age > 30) | (arm == 'a')) | I(age**12) + income",
        frame,
    )
    assert_allclose(data.y, frame.y / frame.y.max())
    assert_allclose(data.t[:, 0], frame.price / frame.income)
    assert_array_equal(data.t[:, 1], (frame.age > 30) | (frame.arm == "a"))
    assert_allclose(data.x[:, 0], frame.age.astype(float) ** 12)


def test_the_dot_with_algebra(frame):
    data = prepare("y ~ np.log(price) | . - arm - day + age:income", frame)
    assert data.covariates == ("age", "income", "member", "age:income")
    assert prepare("y ~ . | arm + day + member", frame).terms == ("price", "age", "income")


def test_columns_named_like_functions_or_with_dots(frame):
    frame = frame.rename(columns={"price": "log", "income": "net.pay", "age": "class"})
    data = prepare("y ~ log(log) | np.sqrt(net.pay) + I(class * 2)", frame)
    assert_allclose(data.t[:, 0], np.log(frame["log"]))
    assert_allclose(data.x, np.column_stack([np.sqrt(frame["net.pay"]), frame["class"] * 2]))


def test_varying_appends_its_own_columns(frame):
    data = prepare("y ~ price | age", frame, varying={"price": "1", "scale": "~ income + age"})
    assert data.covariates == ("age", "income") and data.main_inputs == (0,)
    assert data.varying == {"price": (), "scale": (1, 0)}
    assert prepare("y ~ price", frame, varying={"scale": "price"}).varying == {"scale": (0,)}
    arrays = prepare(y=frame.y, t=frame.price, x=data.x, varying={"scale": "x1"})
    assert arrays.varying == {"scale": (1,)}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y = price", "outcome ~ treatments"),
        ("y ~ price |", "outcome ~ treatments"),
        ("y ~ price | age | income", "outcome ~ treatments"),
        ("y + age ~ price", "one outcome"),
        ("y / 100 ~ price", r"I\("),
        ("y ~ prize", "no column 'prize'. Did you mean 'price'"),
        ("y ~ np.log(prize)", "no column 'prize'"),
        ("y ~ `unit price`", "no column 'unit price'"),
        ("y ~ price age", "backticks"),
        ("y ~ I(price", "Cannot read"),
        ("y ~ price - 1", "intercept"),
        ("y ~ soften(price)", r"soften\(\), which is not defined"),
        ("y ~ price | age + y", "outcome 'y' is among the covariates"),
        ("y ~ price | np.log(price)", "both sides of the bar"),
        ("y ~ price + price:age | age", "already varies"),
        ("y ~ np.log(age - 40)", "missing or infinite in .* rows, first where age ="),
        ("y ~ I(price - price.mean())", "depends on other rows"),
        ("y ~ I(price / np.max(price))", "depends on other rows"),
        ("y ~ I(price[0])", r"'price\[0\]' is not allowed"),
        ("y ~ np.log(arm)", "Cannot compute"),
        ("y ~ C(arm, base='z')", "no row has: 'z'"),
    ],
)
def test_bad_formulas_are_refused(frame, formula, message):
    with pytest.raises(ValueError, match=message):
        prepare(formula, frame)


def test_new_rows_take_many_forms(frame):
    data = prepare("y ~ price | age + member", frame.astype({"price": "Float64"}))
    row = frame.iloc[[5]]
    shouted = row.assign(member=row.member.str.upper())
    flagged = row.assign(member=row.member == "yes")
    for new in (row, frame.iloc[5], frame.iloc[5].to_dict(), pl.from_pandas(row), shouted, flagged):
        encoded = data.encoder.encode(new)
        assert_array_equal(np.hstack([encoded.t, encoded.x]), np.hstack([data.t, data.x])[[5]])
    assert_array_equal(data.encoder.encode(frame, t=2).t, np.full((N, 1), 2))
    assert data.encoder.encode(frame[["age", "member"]], treatments=False).t is None
    assert_array_equal(data.encoder.encode(data.columns).x, data.x)


def test_new_rows_of_an_array_fit(frame):
    x = np.column_stack([frame.age, np.ones(N), frame.income])
    encoder = prepare(y=frame.y, t=frame.price, x=x, offset=x[:, 2]).encoder
    assert_array_equal(encoder.encode(x, treatments=False).x, x[:, [0, 2]])
    one = encoder.encode(x=x[4], t=1.5, offset=0.5)
    assert (one.x.tolist(), one.t.tolist(), one.offset) == ([[x[4, 0], x[4, 2]]], [[1.5]], [0.5])
    with pytest.raises(ValueError, match="x has 2 columns; expected 3"):
        encoder.encode(x[:, :2], treatments=False)
    with pytest.raises(ValueError, match="pass offset="):
        encoder.encode(x, t=frame.price)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.assign(arm="d"), "'arm' has levels the fit has not seen, in 90 rows: 'd'"),
        (lambda f: f.drop(columns="age"), "missing columns that the fit uses: 'age'"),
        (lambda f: f.drop(columns="income"), "add the column 'income' or pass offset="),
        (lambda f: f.assign(age=np.nan), "'age' has 90 missing"),
        (lambda f: f.assign(age="3,5"), "'age' holds numbers stored as text"),
        (lambda f: f.assign(day=5), "'day' held dates"),
        (lambda f: f.assign(price=0), r"'np.log\(price\)' is missing or infinite"),
        (lambda f: f.iloc[:0], "no rows"),
    ],
)
def test_bad_new_rows_are_refused(frame, spoil, message):
    encoder = prepare("y ~ np.log(price) | arm + age + day", frame, offset="income").encoder
    with pytest.raises((ValueError, TypeError), match=message):
        encoder.encode(spoil(frame))


def test_new_rows_of_a_fit_without_covariates(frame):
    t = frame[["price", "income"]].to_numpy()
    data = prepare(y=frame.y, t=t)
    for new in ({"new_data": t}, {"t": t}, {"t": t, "x": data.x}):
        assert_array_equal(data.encoder.encode(**new).t, t)


def test_take_resamples_every_part(frame):
    data = prepare("y ~ price | age", frame, cluster="arm", weights="income")
    rows = np.array([7, 7, 2, 40])
    part = data.take(rows)
    assert_array_equal(part.x, data.x[rows])
    assert_array_equal(part.columns.price, frame.price[rows])
    assert_array_equal(part.cluster, pd.factorize(frame.arm[rows])[0])
    assert_allclose(part.weights, frame.income[rows] / frame.income[rows].mean())
    assert_array_equal(part.align(frame.income, "by"), frame.income[rows])


def test_align_takes_input_rows_kept_rows_or_a_name(frame):
    data = prepare("y ~ price | arm", frame.assign(y=frame.y.mask(frame.index < 2)), missing="drop")
    for values in ("arm", frame.arm, frame.arm[2:], frame.arm.tolist(), pl.Series(frame.arm)):
        assert_array_equal(data.align(values, "by"), frame.arm[2:])
    for values, message in [
        ("age", r"pass data\['age'\]"),
        ([1, 2], "2 values.*90 input rows or for each of the 88 kept"),
        (frame.arm[::-1], "index of by differs"),
        (np.full(N, np.nan), "88 missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.align(values, "by")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(5, 5 + N, name="row"),
        pd.Index([f"r{i // 2}" for i in range(N)]),
        pd.date_range("2024-01-01", periods=N, tz="Europe/Paris"),
        pd.date_range("2024-01-01", periods=N),
        pd.period_range("2024-01", periods=N, freq="M"),
        pd.MultiIndex.from_product([["a", "b"], range(N // 2)], names=["firm", "year"]),
    ],
)
def test_saving_keeps_the_index_and_columns(frame, index):
    data = prepare("y ~ price | .", frame.set_axis(index), cluster="arm")
    loaded = reopen(data)
    pd.testing.assert_frame_equal(loaded.columns, data.columns, check_freq=False)
    assert_array_equal(loaded.cluster, data.cluster)


def test_own_functions_are_pickled_but_never_saved(frame):
    context = {"soften": lambda values, by: np.log(values + by), "shift": 2}
    data = prepare("y ~ soften(price, shift)", frame, context=context)
    assert_allclose(data.t[:, 0], np.log(frame.price + 2))
    for copy in (cloudpickle.loads(cloudpickle.dumps(data)), reopen(data, functions=context)):
        assert_array_equal(copy.encoder.encode(frame).t, data.t)
        assert not copy.t.flags.writeable
    with pytest.raises(ValueError, match=r"functions=\{'soften'"):
        reopen(data)


@pytest.mark.parametrize(
    "code",
    [
        "__import__('math').sqrt({})",
        "np.load({})",
        "{}.to_csv('out.csv')",
        "{}.__class__",
        "np.log.__call__({})",
        "(lambda v: v)({})",
        "[v for v in {}]",
    ],
)
def test_a_saved_formula_is_held_to_the_allow_list(frame, code):
    meta = pack_dataset(prepare("y ~ np.log(price)", frame))
    factor = meta["encoder"]["treatments"]["factors"][0]
    factor["code"] = code.format(factor["inputs"][0][0])
    with pytest.raises(ValueError, match=r"not allowed|not a built-in"):
        unpack_dataset(meta, {})


SEEDED = settings(max_examples=40, derandomize=True, deadline=None, database=None)
TREATMENTS = ["price", "arm", "np.log(price)", "price * arm", "poly(price, 2)", "center(price)"]
COVARIATES = [
    *["age", "member", "day", "age:member", "scale(income)", "bs(income, df=4)", "C(age > 40)"],
    *["cr(income, df=3)", "I(member == 'yes')", "np.where(age > 30, income, 0)", "C(age // 30)"],
]


@SEEDED
@given(
    seed=st.integers(0, 999),
    treatment=st.sampled_from(TREATMENTS),
    covariates=st.lists(st.sampled_from(COVARIATES), min_size=1, max_size=3, unique=True),
    rows=st.lists(st.integers(0, N - 1), min_size=1, max_size=3),
)
def test_any_rows_encode_as_in_training_after_reopening(seed, treatment, covariates, rows):
    frame = make_frame(seed)
    data = prepare(f"y ~ {treatment} | {' + '.join(covariates)}", frame)
    loaded = reopen(data)
    new = loaded.encoder.encode(frame.iloc[rows])
    assert_allclose(new.t, data.t[rows], atol=1e-12)
    assert_allclose(new.x, data.x[rows], atol=1e-12)
    assert_array_equal(loaded.x, data.x)
    for name in ("terms", "covariates", "factors", "linked", "sources", "notes"):
        assert getattr(loaded, name) == getattr(data, name)


NAMES = st.text(" ~|+-*:.()[]{}'\"\\$%/#µéß名a1_\n", min_size=1, max_size=6)


@SEEDED
@given(names=st.lists(NAMES, min_size=4, max_size=4, unique=True))
def test_any_column_name_works_in_backticks_and_under_the_dot(names):
    frame = make_frame()[["y", "price", "age", "income"]]
    outcome, treatment, *rest = names
    data = prepare(f"`{outcome}` ~ np.log(`{treatment}`) | .", frame.set_axis(names, axis=1))
    assert (data.outcome, data.covariates) == (outcome, tuple(rest))
    assert_allclose(data.t[:, 0], np.log(frame.price))
    assert_array_equal(reopen(data).encoder.encode(data.columns).t, data.t)


@SEEDED
@given(holes=st.sets(st.tuples(st.integers(0, N - 1), st.integers(0, 6)), max_size=12))
def test_dropping_equals_dropna_in_pandas_and_polars(holes):
    frame = make_frame().astype({"age": "Int64"})
    for row, column in holes:
        frame.iloc[row, column] = None
    expected = prepare("y ~ price + arm | .", frame.dropna())
    for table in (frame, pl.from_pandas(frame)):
        data = prepare("y ~ price + arm | .", table, missing="drop")
        assert_array_equal(np.hstack([data.t, data.x]), np.hstack([expected.t, expected.x]))
        assert_array_equal(data.kept, expected.index)


@settings(SEEDED, max_examples=200)
@given(st.lists(st.sampled_from([*"+-*:/|~().`'10 ,^", "price", "arm", "I(", "C("]), max_size=7))
def test_any_formula_gives_finite_arrays_or_a_plain_error(tokens):
    try:
        data = prepare("y ~ " + "".join(tokens), make_frame())
    except ValueError as error:
        assert "_column_" not in str(error)
    else:
        assert np.isfinite(data.t).all() and data.t.shape == (N, len(data.terms))
