"""Rules against the best ones, and their values against the truth."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures.samples import covariates, fit
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.special import expit

import bayesdml as bd
from bayesdml.decisions import trees


def values(rule):
    return rule.compare().debiased().to_frame().set_index("term")


def test_row_effects_follow_the_truth(offers, offers_fit):
    found = offers_fit.effects()
    assert list(found) == ["estimate", "lower", "upper"] and found.index.equals(offers.index)
    assert (found.estimate - offers.effect).std() < 0.3
    assert offers.effect.between(found.lower, found.upper).mean() > 0.85
    new = offers.drop(columns=["t", "y"]).iloc[::-50]
    pd.testing.assert_frame_equal(offers_fit.effects(new), found.iloc[::-50])


def test_the_rule_is_near_the_best_and_its_value_is_true(offers, offers_fit):
    rule, gain = offers_fit.policy(cost=1.5), offers.effect - 1.5
    given = rule.assign()
    assert (gain.clip(0) - gain * given).mean() < 0.03
    truth = {
        "rule": (offers.baseline + gain * given).mean(),
        "rule vs treat all": (gain * (given - 1)).mean(),
        "rule vs treat none": (gain * given).mean(),
    }
    table = values(rule).rename(index=lambda name: name.removesuffix(" (best uniform)"))
    for term, value in truth.items():
        assert abs(table.estimate[term] - value) < 3 * table.se[term] < 0.25
    assert rule.spent == pytest.approx(1.5 * given.mean())


def test_the_value_is_the_out_of_fold_rules_aipw_score(offers):
    fitted = fit("y ~ t | a + b", offers, treatment="chance", folds=3)
    alpha, beta = fitted.debias().theta.to_numpy().T
    treat = beta > 1.5
    chance = np.where(treat, offers.chance, 1 - offers.chance)
    mean = alpha + beta * treat
    score = mean - 1.5 * treat + (offers.t == treat) / chance * (offers.y - mean)
    found = fitted.policy(1.5).compare().debiased()
    assert found.estimate["rule"] == pytest.approx(score.mean(), abs=2e-3)
    assert found.se["rule"] >= score.sem() * 0.99


def test_a_tree_fitted_to_noise_is_not_flattered(flat_fit):
    rule = flat_fit.policy(cost=1, depth=3)
    psi = flat_fit.debias("ate").psi - 1
    table = values(rule).filter(like="rule vs treat none", axis=0).iloc[0]
    assert (psi * rule.assign()).mean() > 0.15
    assert table.lower < 0 < table.upper and table.estimate < 0.1


@pytest.mark.parametrize("depth", [None, 1, 2])
@pytest.mark.parametrize("budget", [0.0, 0.1, 0.45])
def test_a_budget_is_never_exceeded(offers, offers_fit, flat_fit, budget, depth):
    for fitted, cost in (offers_fit, offers.postage), (flat_fit, None):
        rule = fitted.policy(cost, budget, depth)
        again = rule.assign(offers, cost="postage" if cost is not None and not depth else None)
        assert_array_equal(again, rule.assign())
        spent = (again * (1 if cost is None else cost)).mean()
        assert (0 if depth else budget - 0.005) <= spent <= budget


def test_a_budget_is_spent_as_a_linear_programme_would(offers, offers_fit):
    gain, n = offers_fit.effects().estimate - offers.postage, len(offers)
    best = linprog(-gain, [offers.postage], [0.2 * n], bounds=(0, 1))
    rule = offers_fit.policy(offers.postage, 0.2)
    assert gain @ rule.assign() == pytest.approx(-best.fun, rel=0.01)
    assert "best uniform (1 for a random 40%)" in values(offers_fit.policy(0.5, 0.2)).index
    with pytest.raises(ValueError, match="Pass cost= for the new rows"):
        rule.assign(offers)


def brute_force(x, rewards, depth, least):
    best = rewards.sum(0).max()
    for column in x.T if depth else ():
        for below in (column <= cut for cut in np.unique(column)):
            if least <= below.sum() <= len(x) - least:
                sides = (brute_force(x[s], rewards[s], depth - 1, least) for s in (below, ~below))
                best = max(best, sum(sides))
    return best


@pytest.mark.parametrize(("depth", "options", "least"), list(product([1, 2], [2, 4], [1, 6])))
def test_a_tree_matches_brute_force(depth, options, least):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, rewards = rng.integers(0, [2, 7, 15], (40, 3)), rng.normal(size=(40, options))
        chosen = trees.choices(trees.grow(x.T, rewards, depth, least), x.T)
        assert rewards[range(40), chosen].sum() == pytest.approx(
            brute_force(x, rewards, depth, least)
        )


def test_a_tree_finds_a_pure_interaction_among_many_features():
    rng = np.random.default_rng(0)
    bins = rng.integers(20, size=(200, 3000))
    gain = np.where((bins[171] <= 9) ^ (bins[188] <= 9), 1.0, -1.0)
    rewards = np.c_[np.zeros(3000), gain + rng.normal(size=3000)]
    chosen = trees.choices(trees.grow(bins, rewards, 2, 10), bins)
    np.testing.assert_array_equal(chosen, gain > 0)


def test_a_tree_prints_the_rule_that_it_applies(offers, offers_fit):
    rule = offers_fit.policy(1.5, depth=2, covariates=["b", "region"])
    table, given = rule.to_frame(), rule.assign(offers)
    assert table.share.sum() == pytest.approx(1) and "north" in str(rule)
    for where, option, share in table.to_numpy():
        for level in "east", "north", "west":
            where = where.replace(f"is not {level}", f"!= '{level}'")
            where = where.replace(f"is {level}", f"== '{level}'")
        inside = offers.eval(where)
        assert inside.mean() == pytest.approx(share) and set(given[inside]) == {int(option)}


def test_minimising_mirrors_maximising(offers, offers_fit):
    given = offers_fit.policy(0.25, minimise=True).assign()
    assert_array_equal(given, offers_fit.effects().estimate < -0.25)


@pytest.mark.parametrize("depth", [None, 2])
def test_a_reopened_fit_gives_the_same_rule(offers, offers_fit, tmp_path, depth):
    offers_fit.save(tmp_path / "fit")
    rules = [each.policy(1.0, 0.3, depth) for each in (offers_fit, bd.load(tmp_path / "fit"))]
    pd.testing.assert_series_equal(*(rule.assign(offers.head(200)) for rule in rules))
    pd.testing.assert_frame_equal(*map(values, rules))


def test_arms_with_their_own_costs():
    frame, rng = covariates(1200)
    arms = {"control": 0 * frame.a, "email": 0.5 + frame.a, "visit": 2 - frame.a}
    frame["arm"] = rng.choice(list(arms), 1200)
    frame["y"] = np.select([frame.arm == k for k in arms], list(arms.values())) + rng.normal(
        size=1200
    )
    rule = fit("y ~ arm | a + b", frame, folds=3).policy({"email": 0.8, "visit": 2.2})
    best = (pd.DataFrame(arms) - [0, 0.8, 2.2]).idxmax(axis=1)
    assert (rule.assign(frame[["a", "b"]]).astype(str) == best).mean() > 0.85
    assert (values(rule).filter(like="rule vs", axis=0).lower > 0).all()


@pytest.fixture(scope="module")
def demand():
    """Log demand falls by 0.5 or 1 for a unit of price, so the best price is the cost + 2 or 1."""
    frame, rng = covariates(1500)
    frame["price"], frame["ad"] = rng.uniform(1, 4.5, 1500), rng.binomial(1, 0.5, 1500)
    frame["slope"], frame["days"] = np.where(frame.a > 0, 1, 0.5), rng.uniform(0, 1, 1500)
    frame["q"] = rng.poisson(np.exp(4 + frame.days + 0.3 * frame.ad - frame.slope * frame.price))
    return frame, fit("q ~ price + ad | a + b", frame, family="poisson", offset="days", folds=3)


def test_prices(demand):
    frame, fitted = demand
    rule = fitted.policy(1, term="price", objective="profit")
    price = rule.assign(frame[["a", "b", "days"]])
    assert (price - 1 - 1 / frame.slope).abs().median() < 0.1
    earned = (price - 1) * np.exp(4 + frame.days + 0.3 * frame.ad - frame.slope * price)
    table = values(rule)
    assert abs(table.estimate["rule"] - earned.mean()) < 3 * table.se["rule"]
    assert table.lower.iloc[-1] > 0
    few = fitted.policy(1, term="price", objective="profit", options=[2, 3, 9], depth=1)
    assert (few.assign() == np.where(frame.a > 0, 2, 3)).mean() > 0.95


def test_the_effect_of_a_dose_is_at_the_rows_own(demand):
    frame, fitted = demand
    found = fitted.effects(frame.head(50))
    assert_allclose(
        found["price", "estimate"], (fitted.theta().price * fitted.predict())[:50], 1e-6
    )
    on, off = (fitted.predict(frame.head(50).assign(ad=ad)) for ad in (1, 0))
    assert_allclose(found["ad", "estimate"], on - off)
    with pytest.raises(ValueError, match="missing columns that the fit uses: 'price'"):
        fitted.effects(frame.drop(columns="price"))


def test_a_term_that_reads_a_covariate_reads_the_new_rows(offers):
    frame = offers.assign(size=offers.postage)
    fitted = fit("y ~ I(t / size) | b + size", frame, folds=2)
    new = frame.head(30).assign(size=frame["size"].to_numpy()[30:60])
    change = fitted.predict(new.assign(t=1)) - fitted.predict(new.assign(t=0))
    assert_allclose(fitted.effects(new.drop(columns="t")).estimate, change)
    assert_array_equal(fitted.policy(1.0).assign(new), change > 1)


@pytest.fixture(scope="module")
def together():
    """Three changes on a logit, of which `u` and `w` were never run together."""
    frame, rng = covariates(3000)
    run = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1]])
    frame[["u", "v", "w"]] = run[rng.integers(0, 6, 3000)]

    def chance(u, v, w):
        return expit(-0.5 + 0.5 * frame.a + u - 0.6 * v + 0.8 * w)

    frame["y"] = rng.binomial(1, chance(frame.u, frame.v, frame.w))
    frame["v"] = np.where(frame.v, "yes", "no")
    return fit("y ~ u + v + w | a", frame, family="logit", folds=2), chance


def test_combinations(together):
    fitted, chance = together
    report = fitted.compare("combinations")
    table = report.to_frame().query("method == 'debiased'").set_index("term")
    for term, row in table.iterrows():
        truth = (chance(*(name in term for name in "uvw")) - chance(0, 0, 0)).mean()
        assert row.band_lower < truth < row.band_upper and row.se < 0.05
    assert list(table.index[table.extrapolation]) == ["u + w", "u + v + w"]
    assert any("highest is 'u + w', which was never run" in note for note in report.notes)


def test_a_rule_keeps_to_the_combinations_that_were_run(together):
    fitted, _ = together
    given = fitted.policy({"u": 0.02}).assign()
    assert list(given) == ["u", "v", "w"] and not (given.u * given.w).any()
    bold = fitted.policy(options=["none", "u + w"])
    assert bold.assign().iloc[0].tolist() == [1, "no", 1] and "never tried" in bold.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": -1}, "below 0, which the cheapest"),
        ({"cost": "postage"}, r"pass data\['postage'\]"),
        ({"cost": "t"}, "'t' is a treatment"),
        ({"cost": {2: 1.0}}, "cost names 2"),
        ({"cost": np.nan}, "finite"),
        ({"depth": 9}, "from 0 to 4"),
        ({"covariates": ["a"]}, "pass depth=2"),
        ({"depth": 1, "covariates": ["age"]}, "no column 'age'"),
        ({"objective": "profit"}, "needs a price"),
        ({"bounds": (0, 1)}, "no range of prices"),
        ({"options": [1]}, "two or more"),
    ],
)
def test_refusals(offers_fit, options, message):
    with pytest.raises(ValueError, match=message):
        offers_fit.policy(**options)


def test_a_cost_must_be_clear_and_come_before_treatment(offers, offers_fit, demand):
    with pytest.raises(ValueError, match="Say what the cost means for 'price'"):
        demand[1].policy(1, term="price")
    with pytest.raises(ValueError, match="cost predicts the treatment"):
        offers_fit.policy(offers.postage * offers.t)
    with pytest.raises(ValueError, match="every coefficient of this fit is constant"):
        fit("y ~ t", offers).policy()


@pytest.mark.parametrize("name", ["clusters", "logged", "zip", "quantile", "censored", "choice"])
def test_a_version_1_file_gives_a_rule(name):
    fitted = bd.load(Path(__file__).parents[1] / "fixtures" / "version_1" / f"{name}.bayesdml")
    data = fitted.estimator.problem.data
    named = {"alternative": data.alternatives[1]} if data.alternatives else {}
    for depth in None, 1:
        rule = fitted.policy(depth=depth, term=data.terms[0], **named)
        assert rule.assign().index.equals(data.index)
        assert np.isfinite(values(rule).loc["rule", ["lower", "upper"]].astype(float)).all()


def test_a_mean_past_the_follow_up_is_marked():
    frame, rng = covariates(400)
    frame["t"], full = frame.index % 2, rng.weibull(1.5, 400)
    fitted = fit(
        "y ~ t | a",
        frame.assign(y=full.clip(max=0.7)),
        family="weibull",
        censored=full > 0.7,
        folds=2,
    )
    assert fitted.policy().compare().to_frame().extrapolation.all()
