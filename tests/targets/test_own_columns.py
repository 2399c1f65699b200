"""Questions are about the user's own columns, whatever the formula made of them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from fixtures.samples import assert_near_truth, covariates, fit
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

from bayesdml import targets

QUICK = {"folds": 3, "chains": 1, "draws": 100}
SEEDED = settings(max_examples=6, derandomize=True, deadline=None, database=None)


def answer(fitted, target):
    result = fitted.debias(target)
    return np.concatenate([result.values, result.errors])


@pytest.fixture(scope="module")
def trial():
    frame, rng = covariates(600)
    frame["t"] = rng.binomial(1, expit(frame.a / 2))
    frame["y"] = frame.a + 2 * frame.t + rng.normal(size=600)
    return frame


@pytest.fixture(scope="module")
def plain(trial):
    return fit("y ~ t | a + b", trial, **QUICK)


CODINGS = {
    "signs": ("t", lambda t: 2 * t - 1, (1, -1)),
    "doses": ("C(t)", lambda t: 10 * t, (10, 0)),
    "categories": ("t", lambda t: pd.Categorical(t + 1), (2, 1)),
    "text": ("t", lambda t: t.map({0: "control", 1: "drug"}), ("drug", "control")),
    "answers": ("t", lambda t: t.map({0: "No", 1: "Yes"}), ("yes", "no")),
    "flags": ("t", lambda t: t == 1, (True, False)),
    "scaled": ("I(t / 10)", lambda t: t, (1, 0)),
    "centred": ("scale(t)", lambda t: t, (1, 0)),
}


@pytest.mark.parametrize(("term", "code", "values"), CODINGS.values(), ids=CODINGS)
def test_no_coding_of_two_arms_changes_an_answer(trial, plain, term, code, values):
    recoded = fit(f"y ~ {term} | a + b", trial.assign(t=code(trial.t)), **QUICK)
    treated, untreated = values
    pairs = [(name, name) for name in ("ate", "att", "ame")]
    pairs += [(targets.contrast(treated, untreated), "ate")]
    pairs += [(targets.mean_outcome(untreated), targets.mean_outcome(0))]
    rules = (lambda x: np.where(x.a > 0, treated, untreated), lambda x: 1 * (x.a > 0))
    pairs += [tuple(map(targets.policy_value, rules))]
    for target, reference in pairs:
        assert_allclose(answer(recoded, target), answer(plain, reference), rtol=2e-3)
    assert_allclose(recoded.predict(t=treated), plain.predict(t=1), atol=0.05)


def test_the_base_level_does_not_turn_a_contrast_round(trial):
    straight, turned = (fit(f"y ~ {term} + a", trial) for term in ("t", "C(t, base=1)"))
    for target in targets.contrast(1, 0, term="t"), targets.ate("t"):
        assert_allclose(answer(turned, target), answer(straight, target), rtol=1e-4)
        assert_near_truth(turned.debias(target), 2.0, 0.1)


def test_levels_are_given_by_name_and_an_unknown_one_is_refused():
    frame, rng = covariates(300)
    frame["arm"] = rng.choice(["low", "high", "none"], 300)
    frame["y"] = frame.arm.map({"none": 0, "low": 1, "high": 3}) + rng.normal(size=300)
    means, fitted = frame.groupby("arm").y.mean(), fit("y ~ arm", frame)
    found = fitted.debias(targets.contrast("low", "none"))
    assert found.terms == ("arm=low vs none",)
    assert found.estimate == pytest.approx(means.low - means.none, rel=1e-4)
    assert_allclose(fitted.debias("dose_response").values, means, rtol=1e-3)
    assert fitted.debias(targets.ate("arm[low]")).estimate == pytest.approx(means.low - means.high)
    with pytest.raises(ValueError, match=r"'medium'.*'high', 'low', 'none'"):
        fitted.debias(targets.mean_outcome("medium"))


@pytest.fixture(scope="module")
def sales():
    frame, rng = covariates(1000)
    frame["p"] = np.exp(1.5 + 0.15 * frame.a + rng.uniform(-0.7, 0.7, 1000))
    frame["y"] = rng.poisson(np.exp(4 + 0.3 * frame.a) * frame.p**-1.2)
    return frame


@pytest.mark.parametrize("term", ["np.log10(p)", "I(np.log(p))", "np.log2(p / 3)"])
def test_an_elasticity_is_in_the_price_whatever_the_logarithm(sales, term):
    natural = fit("y ~ np.log(p) | a", sales, family="poisson", **QUICK)
    other = fit(f"y ~ {term} | a", sales, family="poisson", **QUICK)
    assert_near_truth(other.debias("elasticity"), -1.2, 0.04)
    assert_allclose(answer(natural, "elasticity"), answer(natural, "slope"), rtol=1e-6)
    for target in "elasticity", "ame", targets.profit(5, 1):
        assert_allclose(answer(other, target), answer(natural, target), rtol=2e-3)


@SEEDED
@given(scale=st.floats(0.01, 1000), shift=st.floats(-50, 50))
def test_rescaling_a_price_in_the_formula_changes_no_answer(sales, scale, shift):
    reference = fit("y ~ p + a", sales, family="poisson")
    fitted = fit(f"y ~ I(p / {scale} + {shift:f}) + a", sales, family="poisson")
    for target in (
        targets.elasticity(5, term="p"),
        targets.mean_outcome(5, term="p"),
        targets.ame("p"),
        targets.best_price(1, term="p"),
        targets.consumer_surplus(price="p"),
        targets.willingness_to_pay("a", price="p"),
        targets.willingness_to_pay("Intercept", price="p"),
    ):
        assert_allclose(answer(fitted, target), answer(reference, target), rtol=1e-4)


@SEEDED
@given(seed=st.integers(0, 1000))
def test_equivalent_formulas_give_one_marginal_effect(seed):
    frame, rng = covariates(200, seed)
    frame["y"] = frame.a - frame.a**2 + frame.b + rng.normal(size=200)
    reference = smf.ols("y ~ a + I(a**2) + b", frame).fit().params
    expected = reference["a"] + 2 * reference["I(a ** 2)"] * frame.a.mean()
    formulas = ["a + I(a**2)", "poly(a, 2)", "bs(a, df=2, degree=2)", "I(a - 3) + I((a + 1)**2)"]
    found = [answer(fit(f"y ~ {terms} + b", frame), targets.ame("a")) for terms in formulas]
    assert_allclose(found, [found[0]] * len(found), rtol=1e-3)
    assert found[0][0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("terms", ["p + I(p**2)", "bs(p, df=3)"])
def test_the_chain_rule_runs_through_several_terms_that_vary(terms):
    frame, rng = covariates(1500)
    frame["p"] = 1 + 0.3 * np.tanh(frame.a) + rng.uniform(-2, 2, 1500)
    frame["y"] = frame.a + frame.p + 0.5 * frame.p**2 + rng.normal(size=1500)
    assert_near_truth(fit(f"y ~ {terms} | a", frame, **QUICK).debias("ame"), 2.0, 0.1)


def test_an_interaction_is_part_of_the_effect(trial):
    frame = trial.assign(b=trial.b + 1, y=trial.y + (trial.b + 1) * trial.t)
    reference = smf.ols("y ~ t*b + a", frame).fit().params
    found = fit("y ~ t*b + a", frame).debias(targets.ate("t"))
    assert found.estimate == pytest.approx(reference.t + reference["t:b"] * frame.b.mean(), 1e-5)
    assert_near_truth(fit("y ~ t*b | a", frame, **QUICK).debias(targets.ate("t")), 3.0, 0.15)


@pytest.mark.parametrize("stored", ["t * b", "b ** 2"])
def test_a_term_computed_before_the_formula_cannot_be_left_behind(trial, stored):
    fitted = fit("y ~ t + b + z + a", trial.assign(z=trial.eval(stored)))
    with pytest.raises(ValueError, match=r"cannot move 'b' alone: it is tied to .*'z'"):
        fitted.debias(targets.ame("b"))
    report = fitted.compare("ame")
    assert "a" in set(report.to_frame().term) and "Left out" in " ".join(report.notes)


def test_ate_skips_a_control_that_has_no_value_at_zero(trial):
    report = fit("y ~ t + np.log(z)", trial.assign(z=np.exp(trial.a))).compare("ate")
    assert set(report.to_frame().term) == {"t"}
    assert "compares z=1 with 0" in " ".join(report.notes)


def test_dummies_that_exclude_each_other_move_as_one_factor():
    frame, rng = covariates(600)
    arm = rng.choice(["a", "b", "c"], 600)
    frame = frame.assign(b=1 * (arm == "b"), c=1 * (arm == "c"))
    frame["y"] = rng.poisson(np.exp(0.7 * frame.b + 1.4 * frame.c))
    means = frame.groupby(arm).y.mean()
    found = fit("y ~ b + c", frame, family="poisson").debias("ate")
    assert_allclose(found.values, means[["b", "c"]] - means.a, rtol=1e-4)


def test_a_programmes_cost_is_per_treated_row(trial, plain):
    def rule(x):
        return 1 * (x.a > 0.5)

    free, paid = (plain.debias(targets.policy_value(rule, cost)) for cost in (None, 10))
    assert paid.estimate == pytest.approx(free.estimate - 10 * rule(trial).mean())
    assert "less cost" in paid.scale
    with pytest.raises(ValueError, match="no range of prices"):
        plain.debias(targets.best_price(1))


def test_unequal_trials_are_averaged_by_row_or_by_trial():
    frame, rng = covariates(400)
    frame["t"], frame["m"] = rng.binomial(1, 0.5, 400), np.where(frame.a > 0, 50, 2)
    frame["y"] = rng.binomial(frame.m, expit(2 * frame.a + frame.t))
    fitted = fit("y ~ t + a", frame, family="binomial", trials="m")
    theta = fitted.debias().theta
    base = theta.Intercept + theta.a * frame.a
    effects = expit(base + theta.t) - expit(base)
    by_trial = fitted.debias(targets.per_trial(targets.ate("t"))).estimate
    assert by_trial == pytest.approx(np.average(effects, weights=frame.m), rel=1e-4)
    report = fitted.compare(targets.ate("t"))
    assert report.debiased().estimate == pytest.approx(effects.mean(), rel=1e-4)
    assert "average over the rows" in " ".join(report.notes)


def test_a_choices_logged_price_is_moved_in_money():
    rng = np.random.default_rng(0)
    price = rng.uniform(1, 4, (400, 3))
    chosen = (rng.gumbel(size=price.shape) - 1.5 * np.log(price)).argmax(1)
    frame = pd.DataFrame({"case": np.arange(400).repeat(3), "mode": ["a", "b", "c"] * 400})
    frame = frame.assign(price=price.ravel(), took=np.eye(3)[chosen].ravel())
    layout = {"family": "multinomial", "case": "case", "alternative": "mode"}
    fitted = fit("took ~ np.log10(price)", frame, **layout)
    own = fitted.plug_in(targets.elasticity(alternative="a"))["elasticity", "price[a]: a"]
    slope = fitted.theta().iloc[0, -1] / np.log(10)
    assert own == pytest.approx((slope * (1 - fitted.predict().a)).mean(), rel=1e-6)


def logged_sales(spread):
    frame, rng = covariates(2000)
    frame["p"] = np.exp(0.1 * frame.a + rng.uniform(0, 1, 2000))
    noise = spread(frame.p) * rng.normal(size=2000)
    return frame.assign(q=np.exp(7 + 0.3 * frame.a + noise) * frame.p**-2)


@pytest.mark.parametrize("outcome", ["np.log(q)", "np.log10(q / 1000)", "np.log1p(q)"])
def test_a_logged_outcomes_demand_targets_are_about_the_quantity(outcome):
    fitted = fit(f"{outcome} ~ np.log(p) | a", logged_sales(lambda p: 0.5), **QUICK)
    elasticity, mean = fitted.debias("elasticity"), np.exp(7 + 0.3**2 / 2 + 0.5**2 / 2) / 4
    assert_near_truth(elasticity, -2.0, 0.07)
    assert elasticity.scale == "% change in mean of q per 1%"
    assert_near_truth(fitted.debias(targets.profit(2, 1)), mean, 8)
    assert_near_truth(fitted.debias(targets.consumer_surplus(2)), 2 * mean, 70)
    assert fitted.debias("ame").scale == f"mean of {outcome} per unit"


def test_the_quantitys_mean_allows_for_noise_that_grows_with_the_price():
    """log E[q] gains half the noise's variance, here 0.4·log p."""
    frame = logged_sales(lambda p: np.sqrt(0.4 + 0.8 * np.log(p)))
    fitted = fit("np.log(q) ~ np.log(p) | a", frame, **QUICK)
    assert_near_truth(fitted.debias("elasticity"), -1.6, 0.11)
    assert_near_truth(fitted.debias("slope"), -2.0, 0.11)


def test_a_shifted_outcome_is_undone_and_a_root_is_refused():
    frame = logged_sales(lambda p: 0.1)[:300]
    plain, scaled = (fit(f"{y} ~ p", frame) for y in ("q", "scale(q)"))
    target = targets.elasticity(aggregate=True)
    assert_allclose(answer(scaled, target), answer(plain, target), rtol=1e-5)
    with pytest.raises(ValueError, match=r"'np.sqrt\(q\)' cannot be turned back"):
        fit("np.sqrt(q) ~ p", frame).debias("elasticity")


def test_a_date_is_given_as_a_date():
    frame, rng = covariates(100)
    frame["day"] = pd.date_range("2020-01-01", periods=100)
    frame["y"] = 0.1 * np.arange(100) + rng.normal(size=100)
    fitted = fit("y ~ day", frame)
    month = fitted.debias(targets.contrast("2020-03-01", pd.Timestamp("2020-02-01")))
    assert month.estimate == pytest.approx(29 * fitted.debias().estimate)
