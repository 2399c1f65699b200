"""What a spreadsheet brings along: totals rows, stand-ins for gaps, and copies of rows."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from fixtures.samples import FORMULA, assigned, confounded, fit
from numpy.testing import assert_allclose
from scipy.special import expit

from bayesdml.data import prepare


def stores(n=200):
    rng = np.random.default_rng(0)
    price = rng.uniform(1, 5, n).round(2)
    sales = rng.normal(2000 - 200 * price, 50).round()
    return pd.DataFrame({"sales": sales, "price": price, "size": rng.integers(5, 50, n)})


def with_row(frame, row):
    return pd.concat([frame, pd.DataFrame([row], index=["Total"])])


TOTALS = {
    "foot": lambda f: with_row(f, f.sum()),
    "head": lambda f: with_row(f, f.sum()).iloc[::-1],
    "shuffled": lambda f: with_row(f, f.sum()).sample(frac=1, random_state=0),
    "rounded": lambda f: with_row(f, f.sum().round()),
    "means beside": lambda f: with_row(f, {**f.mean(), "sales": f.sales.sum()}),
    "gaps beside": lambda f: with_row(f, {"sales": f.sales.sum()}),
    "rows removed since": lambda f: with_row(f, f.sum())[20:],
    "empty rows below": lambda f: with_row(f, f.sum()).reindex([*f.index, "Total", "a", "b"]),
}


@pytest.mark.parametrize("formula", ["sales ~ price", "np.log(sales) ~ price | size"])
@pytest.mark.parametrize("kind", TOTALS)
def test_a_totals_row_is_named(formula, kind):
    with pytest.raises(ValueError, match=r"Row 'Total' looks like a totals row.*'sales'"):
        prepare(formula, TOTALS[kind](stores()))


def test_a_grand_total_is_found_by_its_label_beside_subtotals():
    frame = stores().assign(shop="a shop")
    sums = [frame[:80].sum(), frame[80:].sum(), {**frame.sum(), "shop": "Grand Total:"}]
    with pytest.raises(ValueError, match="Row 202 looks like a totals row: it is labelled"):
        prepare(
            "sales ~ price", pd.concat([frame, pd.DataFrame(map(dict, sums))], ignore_index=True)
        )


@pytest.mark.parametrize("twin", ["Zu\u0308rich", "Zürich.", "Ｚürich", "Zürich\u200b"])
def test_levels_that_only_look_alike_are_shown_escaped(twin):
    frame = stores().assign(city=["Bern", "Zürich"] * 99 + ["Bern", twin])
    with pytest.raises(ValueError, match=r"differ only in encoding.*Z\\xfcrich"):
        prepare("sales ~ price | city", frame)


@pytest.mark.parametrize("style", ["%d %B %Y", "%b %d, %Y", "%A, %d %b %Y"])
def test_dates_with_month_names_are_not_taken_for_levels(style):
    days = pd.date_range("2024-01-01", periods=10).repeat(20).strftime(style)
    with pytest.raises(ValueError, match="'day' holds dates stored as text"):
        prepare("sales ~ price | day", stores().assign(day=days))


def test_numbers_stored_as_text_show_the_cells_at_fault():
    margins = [f"{value:.1f}".replace("-", "\u2212") for value in np.linspace(-1, 5, 200)]
    with pytest.raises(ValueError, match="such as '\u22120"):
        prepare("sales ~ price | margin", stores().assign(margin=margins))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("y;t\n1;2\n", "wrong separator"), ("Report,,\ny,t,a\n1,2,3\n", "lines above its header")],
)
def test_a_misread_file_gets_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        prepare("y ~ t", pd.read_csv(io.StringIO(text)))


def test_a_totals_row_that_is_dropped_anyway_is_no_error():
    assert len(prepare("sales ~ price", TOTALS["gaps beside"](stores()), missing="drop").y) == 200


def test_heavy_tails_sorted_to_the_foot_are_not_totals():
    rng = np.random.default_rng(0)
    for _ in range(100):
        y, t = np.sort(rng.pareto(1.0, (2, 60)))
        prepare(y=y, t=t)


def answered(stray, rows=1):
    frame = assigned(200)
    frame["t"] = frame.t.map({0: "no", 1: "yes"}).astype(object)
    frame.loc[: rows - 1, "t"] = stray
    return frame


@pytest.mark.parametrize("formula", ["y ~ t", FORMULA])
@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("stray", ["?", "N/A", "-", ".", "#N/A", "null", " na "])
def test_a_placeholder_among_answers_is_refused(formula, rows, stray):
    with pytest.raises(ValueError, match=rf"'t' holds yes/no.* in {rows} row.*missing value"):
        prepare(formula, answered(stray, rows))


@pytest.mark.parametrize("formula", ["y ~ t", FORMULA])
@pytest.mark.parametrize("stray", ["maybe", "yse"], ids=["sorts first", "sorts last"])
def test_a_level_with_one_row_is_refused_wherever_it_sorts(no_training, formula, stray):
    with pytest.raises(ValueError, match=rf"'{stray}' in only 1 row"):
        fit(formula, answered(stray))


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("stray", ["?", "(blank)", "Unknown"])
def test_a_placeholder_is_never_the_base(stray, dtype):
    frame = answered(stray, 30).replace({"no": "control", "yes": "drug"}).astype({"t": dtype})
    assert prepare("y ~ t", frame).terms == ("t[drug]", f"t[{stray}]")


def test_a_dash_for_no_and_a_declared_level_are_kept():
    dashes = prepare("y ~ t", answered("-", 0).replace({"no": "-"}))
    assert_allclose(dashes.t[:, 0], assigned(200).t)
    assert prepare("y ~ C(t)", answered("?", 30)).terms == ("C(t)[yes]", "C(t)[?]")


def test_two_placeholders_do_not_hide_numbers_stored_as_text():
    frame = assigned(200).astype({"t": object})
    frame.loc[:1, "t"] = ["?", "n/a"]
    with pytest.raises(ValueError, match="numbers stored as text"):
        prepare("y ~ t", frame)


@pytest.mark.parametrize(("name", "code"), [("t", 9), ("t", -9), ("t", 999), ("y", -999)])
def test_a_numeric_code_for_a_gap_is_refused_unless_vouched_for(name, code):
    frame = assigned(200)
    frame.loc[:2, name] = code
    with pytest.raises(ValueError, match=rf"'{name}' has {code} in 3 rows.*missing value"):
        prepare("y ~ t", frame)
    prepare("I(y) ~ I(t)", frame)


def test_prices_that_end_in_nines_are_kept():
    prices = np.random.default_rng(0).choice([9, 19, 49, 999], 200)
    assert prepare("y ~ t", assigned(200).assign(t=prices)).t.max() == 999


def test_a_table_pasted_twice_keeps_its_standard_error():
    frame = confounded(300)
    expected = smf.ols("y ~ t + a", frame).fit(cov_type="HC2").bse["t"]
    twice = fit("y ~ t + a", pd.concat([frame, frame]))
    assert_allclose(twice.debias().errors[0], expected, rtol=0.03)
    assert "300 of 600 rows are exact copies" in " ".join(twice.compare().notes)


def test_copies_stay_in_one_fold():
    frame = confounded(100)
    once, copied = (fit(FORMULA, each).debias() for each in (frame, pd.concat([frame] * 5)))
    assert abs(copied.values[0] - 1) < 3 * copied.errors[0]
    assert 0.7 < copied.errors[0] / once.errors[0] < 1.6


def discrete(seed, n=2000, strength=1.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(0, [2, 2, 5, 60], (n, 4)), columns=["t", "a", "b", "c"])
    index = strength * (frame.t - frame.a + (frame.c - 30) / 15)
    active = rng.random(n) < 0.6
    return frame.assign(
        event=rng.binomial(1, expit(index)),
        rare=rng.binomial(1, 0.01, n),
        count=rng.poisson(100 + 300 * frame.t),
        rating=(index + rng.normal(size=n)).round(),
        spend=rng.lognormal(index / strength) * (rng.random(n) < 0.3),
        heaped=np.where(active, rng.integers(1, 9, n) * 1000, rng.uniform(0, 9000, n).round()),
        amount=rng.normal(size=n),
        visits=rng.normal(size=n) * active,
        paid=rng.normal(size=n) * active,
    )


@pytest.mark.parametrize("outcome", ["event", "rare", "count", "rating", "spend", "heaped"])
@pytest.mark.parametrize("right", ["t", "t | a + b", "t | a + b + c"])
def test_rows_that_tie_by_chance_count_in_full(outcome, right):
    for seed, (n, strength) in enumerate([(300, 1), (2000, 1), (2000, 4), (20_000, 4)]):
        assert prepare(f"{outcome} ~ {right}", discrete(seed, n, strength)).cluster is None


def test_many_rows_of_zeros_count_in_full():
    assert prepare("paid ~ visits", discrete(0)).cluster is None


@pytest.mark.parametrize("formula", ["amount ~ t", "event ~ t | amount", "spend ~ t | amount"])
def test_some_rows_copied_by_a_join_are_found(formula):
    frame = discrete(0, 500)
    rows = np.r_[:500, :100, :30]
    assert prepare(formula, frame.iloc[rows]).cluster.tolist() == rows.tolist()
    assert prepare(formula, frame.iloc[rows], cluster=np.arange(630)).cluster.max() == 629


def test_a_repeated_table_of_discrete_rows_keeps_its_chance_ties_apart():
    cluster = prepare("event ~ t | a + b", pd.concat([discrete(0)] * 3)).cluster
    assert np.bincount(cluster).tolist() == [3] * 2000
