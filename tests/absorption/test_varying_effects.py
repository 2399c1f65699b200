"""Absorbed effects beside a network: targets, predictions, the plain formula, and refusals."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fixtures.panels import panel
from fixtures.samples import TINY_NUTS, assert_near_truth, fit, numbers
from scipy.special import expit

import bayesdml as bd
from bayesdml import targets
from bayesdml.data import prepare

FORMULA, QUICK = "y ~ t | a + b", {"folds": 3}
MEANS = {"normal": lambda eta: eta, "poisson": np.exp, "logit": expit, "gamma": np.exp}


@cache
def fitted(family):
    frame = panel(family, 600, 4, seed=1)
    return frame, fit(FORMULA, frame, family=family, absorb="store + week", **QUICK)


def said(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize(
    ("family", "largest"), [("normal", 0.04), ("poisson", 0.06), ("logit", 0.11), ("gamma", 0.04)]
)
def test_short_panels_give_the_slope_and_the_mean_effect(family, largest):
    frame, model = fitted(family)
    assert_near_truth(model.debias(), -0.6, largest)
    moved = [MEANS[family](frame["index"] + h * frame["slope"]).mean() for h in (1e-4, -1e-4)]
    ame = (moved[0] - moved[1]) / 2e-4
    assert_near_truth(model.debias("ame"), ame, 0.25 * abs(ame))
    table = numbers(model).droplevel(["target", "term"])
    assert (abs(table["estimate"] + 0.6) < 3.5 * table["se"]).all()
    assert ("correlated random effects" in said(model)) == (family in ("logit", "gamma"))


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_the_slope_still_varies(family):
    frame, model = fitted(family)
    assert np.corrcoef(model.theta()["t"], frame["slope"])[0, 1] > 0.8
    halves = model.debias(by=targets.bins("b", 2))
    low, high = frame.groupby(frame["b"] > frame["b"].median())["slope"].mean()
    assert_near_truth(halves, [low, high, high - low], 0.1)
    assert model.heterogeneity_test().p_value < 0.01


def test_a_dose_response_averages_over_the_units():
    frame, model = fitted("poisson")
    truth = [np.exp(frame["index"] + (t - frame["t"]) * frame["slope"]).mean() for t in (-1, 1)]
    assert_near_truth(model.debias(targets.dose_response([-1, 1])), truth, 0.5)


@pytest.mark.parametrize("family", MEANS)
def test_predictions_use_the_units_effect(family):
    frame, model = fitted(family)
    truth, known = MEANS[family](frame["index"]), model.predict(frame)
    np.testing.assert_allclose(known, model.predict())
    nameless = model.predict(frame.drop(columns="store"), unseen="average")
    assert (known - truth).abs().mean() < 0.9 * (nameless - truth).abs().mean()
    everywhere = model.predict(frame.iloc[[0] * len(frame)].assign(store=frame["store"].array))
    if family in ("normal", "poisson"):
        assert nameless[0] == pytest.approx(everywhere.mean())
    assert everywhere.quantile(0.25) < nameless[0] < everywhere.quantile(0.8)
    new = frame[:3].assign(store=["s0", "elsewhere", "s0"])
    with pytest.raises(ValueError, match=r"'store' has levels .* 1 row.*'elsewhere'.*unseen="):
        model.predict(new)
    expected = [known[0], nameless[1], known[2]]
    np.testing.assert_allclose(model.predict(new, unseen="average"), expected)


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_credible_intervals_hold_the_doubt_about_a_units_effect(family):
    frame, model = fitted(family)
    ends, truth = model.predict(interval="credible"), MEANS[family](frame["index"])
    assert 0.88 < truth.between(ends["lower"], ends["upper"]).mean() < 0.995


@pytest.mark.parametrize("family", ["normal", "logit", "gamma"])
def test_a_saved_fit_gives_the_same_answers(family, tmp_path):
    frame, model = fitted(family)
    model.save(tmp_path / "panel")
    again = bd.load(tmp_path / "panel")
    pd.testing.assert_frame_equal(numbers(again, "slope", "ame"), numbers(model, "slope", "ame"))
    pd.testing.assert_series_equal(again.predict(frame[:9]), model.predict(frame[:9]))


@pytest.mark.parametrize("family", ["normal", "logit"])
def test_every_other_question_runs_or_is_refused(family):
    frame, model = fitted(family)
    assert model.effects(frame[:5]).shape == (5, 3)
    assert len(model.policy().assign(frame[:5].assign(store="new"))) == 5
    assert model.balance().to_frame()["after"].abs().max() < 0.1
    assert model.importance("slope").to_frame()["covariate"][0] == "b"
    assert "t | week=3" in model.debias(by="week").terms
    assert abs(model.simulate().corr(frame["y"])) > 0.25
    assert "store, week" in said(bd.table(model))
    with pytest.raises(ValueError, match="no prior"):
        model.to_idata(prior=True)


def test_the_conditional_logit_has_no_intercept_to_ask_about():
    with pytest.raises(ValueError, match="reads the intercept"):
        fitted("logit")[1].debias(targets.slope("Intercept"))


def test_units_that_never_switch_are_no_failure_of_overlap():
    frame = panel("normal", 500, 3, binary=True)
    assert (frame.groupby("store")["t"].nunique() == 1).mean() > 1 / 3
    model = fit(FORMULA, frame, absorb="store + week", **QUICK)
    assert_near_truth(model.debias("ate"), -0.6, 0.12)
    assert_near_truth(model.debias("att"), -0.6, 0.12)


def test_a_curve_is_found_within_units():
    frame = panel("normal", 300, 4).assign(y=lambda f: f["y"] + 0.4 * f["t"] ** 2)
    model = fit(FORMULA, frame, absorb="store + week", **QUICK)
    assert "curved" in said(model)
    assert_near_truth(model.debias(targets.contrast(2, 0)), 0.4, 0.2)
    assert "curved" not in said(fitted("normal")[1])


@pytest.mark.parametrize(
    ("family", "largest"), [("normal", 0.07), ("poisson", 0.1), ("logit", 0.16)]
)
def test_instruments_work_within_units(family, largest):
    frame = panel(family, 300, 6, endogenous=True)
    model = fit(FORMULA, frame, family=family, absorb="store + week", instruments="z", **QUICK)
    assert_near_truth(model.debias(), -0.6, largest)
    assert not model.first_stage().weak


def test_weak_instruments_within_units_give_a_wide_set():
    frame = panel("normal", 100, 5, endogenous=True)
    frame["z"] = frame.groupby("store")["z"].transform("mean") + 0.2 * frame["c"]
    model = fit(FORMULA, frame, absorb="store", instruments="z", **QUICK)
    assert model.first_stage().f_statistic < 8 and np.ptp(model.debias().interval) > 2


@pytest.mark.parametrize(
    ("stores", "weeks", "cluster", "coded"),
    [(25, 40, "store", False), (100, 4, None, False), (200, 5, None, True)],
)
def test_the_plain_formula_absorbs_stores(stores, weeks, cluster, coded):
    frame = panel("normal", stores, weeks)
    if coded:
        frame["store"] = frame["store"].str[1:].astype(int)
    plain = fit("y ~ t | a + b + store", frame, cluster=cluster, **QUICK)
    assert "acts as in absorb=" in said(plain)
    formula = FORMULA + " + store" * coded
    explicit = fit(formula, frame, absorb="store", **QUICK)
    assert plain.debias().estimate == explicit.debias().estimate


def test_the_many_traits_of_a_hidden_unit_are_not_all_absorbed():
    rng = np.random.default_rng(0)
    house = np.arange(12000) // 30
    # Each trait is sometimes another house's, so none explains away the others' jumps.
    donors = np.where(
        rng.random((12000, 8)) < 0.6, rng.integers(400, size=(12000, 8)), house[:, None]
    )
    traits = pd.DataFrame(np.take_along_axis(rng.integers(300, size=(400, 8)), donors, 0))
    traits = traits.add_prefix("trait")
    own = rng.normal(size=(2, 400))[:, house]
    t, y = own + 0.3 * rng.normal(size=(2, 12000))
    data = prepare("y ~ t | .", traits.assign(t=t, y=y), find_units=True)
    assert len(data.encoder.absorbed) == 4


@pytest.mark.parametrize(("weeks", "sets"), [(9, ["store"]), (12, ["store", "week"])])
def test_periods_beside_units_are_absorbed_and_may_still_shape_the_effect(weeks, sets):
    frame = panel("logit", 40, weeks)
    frame["region"] = "r" + (frame["store"].str[1:].astype(int) % 10).astype(str)
    formula = "y ~ t | a + store + region + C(week)"
    data = prepare(formula, frame, cluster="store", find_units=True)
    assert [each.name for each in data.encoder.absorbed] == sets
    assert data.x.shape[1] >= 1 + 9 + weeks - 1


def test_ordinary_covariates_are_not_absorbed():
    frame = panel("normal", 200, 5)
    age = (40 + 10 * frame["a"]).round()
    frame = frame.assign(age=age, y=frame["y"] + 2 * (age > 45), t=frame["t"] + (age > 45))
    frame["kind"] = np.array(list("pqrstu"))[frame["store"].factorize()[0] % 6]
    data = prepare("y ~ t | age + kind", frame, cluster="store", find_units=True)
    assert data.units is None


def test_arrays_polars_and_nuts_agree_with_the_formula():
    frame = panel("normal", 30, 5)
    expected = fit("y ~ t", frame, absorb="store + week").debias().estimate
    sets = [frame["store"].to_numpy(), frame["week"].to_numpy()]
    arrays = fit(y=frame["y"], t=frame["t"], absorb=sets)
    listed = fit("y ~ t", pl.from_pandas(frame), absorb=["store", "week"], **TINY_NUTS)
    assert [arrays.debias().estimate, listed.debias().estimate] == pytest.approx([expected] * 2)
    assert listed.theta()["t"][0] == pytest.approx(expected, abs=0.1)


def test_singletons_and_empty_units_are_counted():
    frame = panel("poisson", 40, 4)
    frame.loc[frame["store"].isin(["s1", "s2"]), "y"] = 0
    frame = frame.assign(y=frame["y"] + ~frame["store"].isin(["s1", "s2"])).drop(index=[0, 1, 2])
    model = fit("y ~ t", frame, family="poisson", absorb="store")
    assert "9 of 157 rows say nothing" in said(model)
    assert "1 level of store with a single row; 2 levels of store with 'y' always 0" in said(model)
    assert 0 < model.predict()[4] < model.predict().mean() / 4


@pytest.mark.parametrize(("binary", "absorb"), [(False, "store"), (True, "store + week")])
def test_separation_within_units_is_named(binary, absorb):
    frame = panel("logit", 60, 4, binary=binary)
    stores = frame.groupby("store")
    if binary:
        frame["y"] = np.maximum(frame["y"], frame["t"] * stores["y"].transform("max"))
    else:
        frame["y"] = 1 * (frame["t"] > stores["t"].transform("median"))
    with pytest.raises(ValueError, match="Separation: 't'"):
        fit("y ~ t", frame, family="logit", absorb=absorb).debias()


@pytest.mark.parametrize("absorb", ["store + week", "store"])
def test_staggered_adoption_is_sent_to_did(absorb):
    frame = panel("normal", 40, 6)
    frame["t"] = frame["week"] >= frame["store"].factorize()[0] % 4 + 2
    model = fit("y ~ t + C(week)" if absorb == "store" else "y ~ t", frame, absorb=absorb)
    for target in "ate", "att":
        with pytest.raises(ValueError, match=r"negative weights.*bd\.did.*'store'.*'week'"):
            model.debias(target)
    assert "no average effect" in said(model.compare())
    frame["t"] = (frame["week"] >= 3) & (frame["store"].factorize()[0] % 2 == 0)
    assert np.isfinite(fit("y ~ t", frame, absorb="store + week").debias("att").se)


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ t + size", {}, "'size' does not vary within the effects of store"),
        ("size ~ t", {}, "outcome 'size' does not vary within"),
        ("y ~ trend", {"absorb": "store + week"}, "'trend' does not vary within"),
        ("y ~ shifted | a + b", {}, "'shifted' is determined by 'a' within"),
        ("y ~ t", {"instruments": "size"}, "instrument 'size' does not vary"),
        ("y ~ t", {"absorb": "store:week"}, "nothing to estimate from"),
        ("y ~ t", {"absorb": "stor"}, "'stor'.*'store'"),
        ("y ~ t", {"absorb": "store +"}, "Cannot read absorb="),
        ("y ~ t", {"absorb": "t"}, "'t', which is the outcome or a treatment"),
        ("y ~ t", {"absorb": "typed"}, "differ only in case or spaces"),
        ("y ~ t", {"absorb": "gaps"}, "'gaps'.*missing='drop'"),
        ("y ~ t", {"cluster": ["store", "week", "size"]}, "one column or two"),
        ("y ~ t", {"cluster": ["store", "week"]}, "4 clusters, too few"),
        ("y ~ t | a", {"treatment": 0.5}, "treatment= or absorb="),
    ],
)
def test_bad_panels_are_refused_by_name(formula, keywords, message):
    frame = panel("normal", 30, 4)
    size = frame.groupby("store")["c"].transform("mean")
    frame = frame.assign(size=size, trend=size + frame["week"], shifted=size + frame["a"])
    frame["typed"] = frame["store"].mask(frame.index == 0, "S0 ")
    frame["gaps"] = frame["store"].mask(frame.index == 0)
    with pytest.raises(ValueError, match=message):
        fit(formula, frame, **{"absorb": "store", **keywords})


@pytest.mark.parametrize("family", ["normal", "gamma"])
def test_units_far_apart_are_no_failure_of_overlap(family):
    frame = panel(family, 150, 6)
    frame["t"] += 8 * frame.groupby("store")["c"].transform("first")
    model = fit("y ~ t | a + c", frame, family=family, absorb="store + week", **QUICK)
    assert_near_truth(model.debias(), -0.6, 0.07)


def test_a_probability_borrows_for_units_that_never_switch():
    frame = panel("logit", 600, 3, binary=True)
    untreated = frame["index"] - frame["slope"] * frame["t"]
    ate = (expit(untreated + frame["slope"]) - expit(untreated)).mean()
    model = fit(FORMULA, frame, family="probit", absorb="store + week", **QUICK)
    assert_near_truth(model.debias("ate"), ate, 0.045)


def test_a_dense_network_trains_beside_absorbed_effects():
    model = fit(
        FORMULA, panel("poisson", 150, 5), family="poisson", absorb="store", network=4, folds=2
    )
    assert_near_truth(model.debias(), -0.6, 0.1)
