"""With covariates, against the truth of simulated designs."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit

import bayesdml as bd
from bayesdml.adoption import average
from bayesdml.adoption.comparisons import Comparison
from bayesdml.adoption.odds import odds_of
from benchmarks.did_designs import FORMULA, Staggered

QUICK = {"folds": 2, "repeats": 1, "progress": False}


def test_all_three_rows_remove_the_confounding(confounded_panel, confounded_study):
    truth = Staggered().truth()
    table = confounded_study.compare("att", "event_study").to_frame()
    table["truth"] = [truth[key] for key in zip(table["target"], table["term"], strict=True)]
    att, events = table.iloc[:3], table.iloc[3:]
    assert att["truth"].between(att["lower"], att["upper"]).all()
    assert events["truth"].between(events["band_lower"], events["band_upper"]).all()
    assert att["se"].to_numpy() == pytest.approx(att["se"].iloc[1], rel=0.2)
    naive = bd.did("y ~ on", confounded_panel, unit="unit", time="period", progress=False).debias()
    assert naive.estimate - truth["att", "on"] > 5 * naive.se


@pytest.mark.parametrize(
    ("family", "paired"), [("normal", True), ("poisson", True), ("logit", True), ("poisson", False)]
)
def test_the_weights_undo_an_error_in_the_trend(family, paired):
    """Neyman orthogonality, with one 0/1 covariate whose true chances are known."""
    rng, count = np.random.default_rng(0), 6_000
    x = 1.0 * (rng.random(count) < 0.5)
    treated = rng.random(count) < 0.2 + 0.6 * x
    data = pd.DataFrame({"unit": np.arange(count), "x": x, "treated": treated})
    data = data.merge(pd.Series([0, 1], name="period"), how="cross")
    eta = data.eval("x - 0.5 + treated * (0.8 - 1.2 * x) + period * (0.2 + 0.6 * x)")
    draw = {"normal": rng.normal, "poisson": lambda e: rng.poisson(np.exp(e))}
    y = draw[family](eta) if family in draw else rng.random(len(eta)) < expit(eta)
    data = data.assign(y=y, on=data["treated"] * data["period"])
    role = {"unit": "unit"} if paired else {"group": "treated"}
    study = bd.did("y ~ on | x", data, time="period", family=family, **role, **QUICK)

    units, (split,) = study.estimator.units, study.estimator.held_out
    terms = study.estimator.estimand(average("att")).averages
    wrong = split.phi.clone()
    wrong[:, 1] += 0.05 * torch.tensor(units.problem.data.x[:, 0])
    plain, weighted = (
        np.subtract(*(Comparison(units, phi, odds)(terms).values[0] for phi in (wrong, split.phi)))
        for odds in (None, odds_of(units, split.chances))
    )
    assert abs(weighted) < 0.12 * abs(plain)

    # Within each value of x the estimate is a comparison of four means.
    index, mean = {"normal": (np.positive,) * 2, "poisson": (np.log, np.exp)}.get(
        family, (logit, expit)
    )
    cells = data.groupby(["treated", "period", "x"])["y"].mean()
    untreated = mean(index(cells[True, 0]) + index(cells[False, 1]) - index(cells[False, 0]))
    expected = np.average(cells[True, 1] - untreated, weights=np.bincount(x[treated].astype(int)))
    att = study.debias()
    assert att.estimate == pytest.approx(expected, abs=0.35 * att.se)


def test_a_covariate_that_the_treatment_moves_is_not_conditioned_on():
    data = Staggered(units=200, periods=3, dates=(1,)).sample(np.random.default_rng(0))
    moved = data.assign(x0=data["x0"] + 5 * data["on"] * data["y"])
    before, after = (
        bd.did("y ~ on | x0", each, unit="unit", time="period", **QUICK) for each in (data, moved)
    )
    assert after.debias().estimate == before.debias().estimate
    assert "first period" in after.compare().notes[-1]


def test_a_shock_to_one_kind_of_unit_in_one_period_is_learnt():
    design = Staggered(units=600, periods=9, dates=(4,), confounded=False)
    data = design.sample(np.random.default_rng(0))
    data["y"] += 6 * data["x4"] * (data["period"] == 6)
    study = bd.did(FORMULA, data, **design.options, **QUICK)
    errors = study.debias("event_study").se
    assert errors["2"] < 1.5 * errors["3"]


def test_an_exposure_is_carried_into_the_untreated_count():
    design = Staggered("poisson", 500, 2, (1,), confounded=False)
    data = design.sample(np.random.default_rng(0))
    grown = data.assign(y=data["y"] * (1 + data["on"]), size=np.log(1 + data["on"]) - 1)
    for formula in "y ~ on", "y ~ on | x0":
        plain = bd.did(formula, data, **design.options, **QUICK).debias()
        exposed = bd.did(formula, grown, offset="size", **design.options, **QUICK).debias()
        assert exposed.estimate == pytest.approx(2 * plain.estimate, rel=0.01)


def test_treated_units_unlike_any_control_widen_or_refuse():
    design = Staggered(units=600, periods=2, dates=(1,), confounded=False)
    data = design.sample(np.random.default_rng(0))

    def study(share):
        apart = (data["cohort"] == 1) & (data["unit"] < share * design.units)
        shifted = data.assign(x0=data["x0"] + 8 * apart)
        return bd.did("y ~ on | x0", shifted, **design.options, **QUICK)

    some = study(0.3).compare()
    assert any("Overlap is weak" in note for note in some.notes)
    assert some.debiased().se > 1.5 * study(0.0).debias().se
    with pytest.raises(ValueError, match="Overlap fails"):
        study(1.0).compare()


def test_a_pickled_study_keeps_its_link():
    """Workers get their copy this way."""
    design = Staggered("poisson", 100, 2, (1,))
    study = bd.did(
        "y ~ on | x0", design.sample(np.random.default_rng(0)), **design.options, **QUICK
    )
    trends = study.estimator.units.trends
    assert pickle.loads(pickle.dumps(trends)).link is trends.link


def test_nuts_agrees_and_a_seed_repeats():
    design = replace(Staggered(), units=150, periods=3, dates=(1, 2))
    data = design.sample(np.random.default_rng(0))
    options = {**design.options, **QUICK, "chains": 2, "draws": 200}
    first, shuffled, nuts = (
        bd.did("y ~ on | x0 + x1", rows, method=method, **options).compare().to_frame()
        for rows, method in ((data, "svi"), (data[::-1], "svi"), (data, "nuts"))
    )
    pd.testing.assert_frame_equal(first, shuffled)
    assert nuts["estimate"].to_numpy() == pytest.approx(first["estimate"], abs=0.3 * first["se"][1])
