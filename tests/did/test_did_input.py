"""What `bd.did` reads, what it leaves out and says so, and what it refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesdml as bd


def did(data, formula="l_homicide ~ post", **options):
    return bd.did(formula, data, **{"unit": "sid", "time": "year", **options}, progress=False)


def steps(data):
    return (data["year"] - 2000).astype(int)


TIMES = {
    "2030": lambda k: 2000 + 5 * k,
    "2000.5": lambda k: 2000 + k / 12,
    "2006": lambda k: pd.date_range("2000", periods=11, freq="YE")[k],
    "2000-07": lambda k: pd.date_range("2000", periods=11, freq="ME")[k],
    "2000-06-17": lambda k: pd.date_range("2000", periods=11, freq="28D")[k],
    "2000-04-12": lambda k: pd.date_range("2000-03-01", periods=11, freq="7D", tz="EST5EDT")[k],
    "2001Q3": lambda k: pd.period_range("2000", periods=11, freq="Q")[k],
    "e": lambda k: pd.Categorical.from_codes(k, list("kjihgfedcba"), ordered=True),
}


@pytest.mark.parametrize("first_cohort", TIMES)
def test_time_may_be_numbers_dates_periods_or_ordered_levels(castle, castle_study, first_cohort):
    study = did(castle.assign(year=TIMES[first_cohort](steps(castle))))
    assert study.cohorts["cohort"][0] == first_cohort
    assert study.debias().estimate == pytest.approx(castle_study.debias().estimate)


def test_polars_booleans_text_units_and_an_index(castle, castle_study):
    other = castle.assign(post=castle["post"] > 0, sid="s" + castle["sid"].astype(str))
    for data in pl.from_pandas(other), other.set_index(["sid", "year"]):
        assert did(data).debias().estimate == pytest.approx(castle_study.debias().estimate)
    assert castle_study.cohorts["units"].tolist() == [1, 13, 4, 2, 1, 29]
    assert castle_study.debias().psi.index.tolist() == sorted(set(castle["sid"]))


def at(data, sid, year):
    return (data["sid"] == sid) & (data["year"] == year)


BAD_DATA = {
    r"switches off in 1 unit of 'sid' \('10'\), first in 2009": lambda d: d.assign(
        post=d["post"] * ~at(d, 10, 2009)
    ),
    r"gap in 'year' for 1 unit of 'sid' \('4'\), first at 2003": lambda d: d[~at(d, 4, 2003)],
    r"duplicate rows .* \('4'\), first in 2003.*group='sid'": lambda d: pd.concat(
        [d, d[at(d, 4, 2003)]]
    ),
    "gap for every unit.*'2002 to 2004'": lambda d: d[d["year"] != 2003],
    "must be 0/1.*found '2'": lambda d: d.assign(post=2 * d["post"]),
    "'year' has 1 missing value": lambda d: d.assign(year=d["year"].mask(at(d, 4, 2003))),
    "No unit is seen both before and after": lambda d: d.assign(post=d["sid"] < 20),
    "Every unit adopts the treatment in the same": lambda d: d.assign(post=d["year"] > 2004),
    "8 usable units of 'sid', too few": lambda d: d[d["sid"].isin(d["sid"].unique()[:8])],
    "has 1 period": lambda d: d[d["year"] == 2008],
    "holds text": lambda d: d.assign(year="y" + d["year"].astype(str)),
}


@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_data_is_refused_by_name(castle, message):
    with pytest.raises((ValueError, TypeError), match=message):
        did(BAD_DATA[message](castle))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "l_homicide ~ post + poverty"}, "one treatment"),
        ({"formula": "l_homicide ~ post | poverty + sid"}, "'sid' is among the covariates"),
        ({"unit": None}, "Got neither"),
        ({"unit": "state"}, "no column 'state'"),
        ({"family": "negbin"}, "'poisson' suits"),
        ({"family": "poisson"}, "l_homicide"),
        ({"control": "later"}, "never, not_yet"),
        ({"anticipation": -1}, "0 or more"),
        ({"cluster": "year"}, "cluster= changes within 50 units"),
        ({"cluster": ["sid", "year"]}, "one column"),
    ],
)
def test_bad_options_are_refused(castle, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        did(castle, **options)


def test_a_group_must_adopt_as_one(castle):
    with pytest.raises(ValueError, match=r"both 0 and 1 within one period for .* of 'region'"):
        did(castle.assign(region=castle["sid"] % 3), unit=None, group="region")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda s: s.compare("slope"), "Valid names: att, event_study"),
        (lambda s: s.compare(window=(3, 1)), "first and the last period"),
        (lambda s: s.compare(window=(20, 30)), "wider window"),
        (lambda s: s.compare(balanced=True), "needs window="),
        (lambda s: s.compare(by="poverty"), r"pass data\['poverty'\]"),
        (lambda s: s.pretrend_test(window=(0, 3)), "no trend before adoption"),
        (lambda s: s.plot.overlap(), "no covariates"),
        (lambda s: bd.compare({"a": s, "b": s}).loo(), "no treated row"),
    ],
)
def test_bad_questions_are_refused(castle_study, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(castle_study)


def test_the_always_treated_are_counted_and_change_nothing(castle, castle_study):
    extra = castle[castle["sid"] < 3].assign(sid=lambda d: d["sid"] + 100, post=1.0)
    report = did(pd.concat([castle, extra], ignore_index=True)).compare()
    assert report.debiased().estimate == pytest.approx(castle_study.debias().estimate)
    assert "Left out 2 units of 'sid' ('101', '102')" in report.notes[0]


def test_periods_with_no_controls_are_counted(castle):
    adopters = castle[castle.groupby("sid")["post"].transform("max") > 0]
    report = did(adopters).compare("period")
    assert report.debiased().terms == ("2006", "2007", "2008", "2009")
    notes = " ".join(report.notes)
    assert "21 treated rows that have no controls, in '2010'" in notes
    assert "not yet treated" in notes
    with pytest.raises(ValueError, match="control='not_yet'"):
        did(adopters, control="never")


def test_missing_rows_may_be_dropped_but_never_move_a_date_of_adoption(castle):
    lost = at(castle, 4, 2003) | at(castle, 1, 2007)
    assert castle.loc[at(castle, 1, 2006) | at(castle, 1, 2007), "post"].tolist() == [0, 1]
    study = did(castle.assign(l_homicide=castle["l_homicide"].mask(lost)), missing="drop")
    assert study.cohorts["units"].tolist() == [1, 12, 4, 2, 1, 29]
    notes = " ".join(study.compare().notes)
    assert "Dropped 2 of 550 rows" in notes
    assert "('1') whose date of adoption is unknown" in notes
    assert np.isfinite(study.debias("event_study").errors).all()
