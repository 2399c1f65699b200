"""Each target against a closed form or brute force, computed in NumPy from the fit's θ(x)."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import torch
from fixtures.samples import FORMULA, assert_near_truth, confounded, covariates, fit, plain_errors
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from scipy.special import expit, logsumexp, softmax

from bayesdml import targets

COST = 0.5
MODES = ["bus", "car", "rail"]


def shoppers(n=1200):
    frame, rng = covariates(n)
    frame["region"] = rng.choice(["east", "north", "west"], n)
    frame["price"] = 2 + 0.3 * np.tanh(frame.a) + rng.uniform(-1.5, 1.5, n)
    frame["ad"] = rng.binomial(1, 0.4, n)
    eta = 3 + frame.a - (1.6 + 0.3 * np.tanh(frame.b)) * frame.price + frame.ad
    frame["buy"] = rng.binomial(1, expit(eta))
    frame["w"] = rng.uniform(0.5, 2, n)
    return frame


class Demand:
    """A weighted logit fit, with its demand written out by hand."""

    def __init__(self):
        self.frame = shoppers()
        formula = "buy ~ price + ad | a + b + region"
        self.fit = fit(formula, self.frame, family="logit", weights="w", folds=3)
        self.theta = self.fit.theta()

    def index(self, price=None, ad=None):
        price = self.frame.price if price is None else price
        ad = self.frame.ad if ad is None else ad
        return self.theta.Intercept + self.theta.price * price + self.theta.ad * ad

    def chance(self, price=None, ad=None):
        return expit(self.index(price, ad))

    def rise(self, price=None):
        return self.theta.price * self.chance(price) * (1 - self.chance(price))

    def mean(self, values, among=True):
        return np.average(values, weights=self.frame.w * among)

    def profit(self, price):
        return self.mean((price - COST) * self.chance(price))


@pytest.fixture(scope="module")
def demand():
    return Demand()


def plug_in(fitted, target, **options):
    return list(fitted.plug_in(target, **options).values())


def surplus(d, price):
    area = integrate.quad_vec(lambda rise: d.chance(price + rise).to_numpy(), 0, 80)[0]
    return d.mean(area)


def best_price(d):
    best = optimize.minimize_scalar(lambda p: -d.profit(p), bracket=(1, 3), tol=1e-10)
    return [best.x, -best.fun]


def personalised(d):
    """Prices are set by the out-of-fold θ, and earn what the posterior's says."""
    theta, grid = d.fit.debias().theta.to_numpy().T, np.linspace(1, 2, 2001)[:, None]
    believed = (grid - COST) * expit(theta[0] + theta[1] * grid + theta[2] * d.frame.ad.to_numpy())
    price = grid[believed.argmax(0), 0]
    return d.mean((price - COST) * d.chance(price))


def by_region(d):
    east, north, west = (
        d.mean(d.chance(ad=1) - d.chance(ad=0), d.frame.region == name)
        for name in ("east", "north", "west")
    )
    return [east, north, west, north - east, west - east]


def by_bins(d):
    code = np.digitize(d.frame.b, [-0.5, 1], right=True)
    return [d.mean(d.theta.price, code == k) for k in range(3)]


def projected(d):
    table = d.frame.assign(slope=d.theta.price)
    found = smf.wls("slope ~ b + region", table, weights=table.w).fit().params
    return found[["Intercept", "b", "region[T.north]", "region[T.west]"]]


def smoothed(d):
    table = d.frame.assign(slope=d.theta.price)
    spline = smf.wls("slope ~ bs(b, df=4)", table, weights=table.w).fit()
    return spline.predict(pd.DataFrame({"b": [-1, 0, 1.5]}))


def tiered(x):
    return np.where(x["a"] > 0, 2.5, 1.5)


PRICE = {"term": "price"}
CLOSED_FORMS = {
    "slope": ("slope", lambda d: [d.mean(d.theta.price), d.mean(d.theta.ad)]),
    "ate": (targets.ate("ad"), lambda d: d.mean(d.chance(ad=1) - d.chance(ad=0))),
    "att": ("att", lambda d: d.mean(d.chance(ad=1) - d.chance(ad=0), d.frame.ad)),
    "ame": ("ame", lambda d: [d.mean(d.rise()), d.mean(d.chance(ad=1) - d.chance(ad=0))]),
    "contrast": (targets.contrast(3, 1, **PRICE), lambda d: d.mean(d.chance(3) - d.chance(1))),
    "mean_outcome as observed": ("mean_outcome", lambda d: d.mean(d.chance())),
    "mean_outcome": (targets.mean_outcome(2, **PRICE), lambda d: d.mean(d.chance(2))),
    "mean_index": (targets.mean_index(2, **PRICE), lambda d: d.mean(d.index(2))),
    "dose_response": (
        targets.dose_response(**PRICE),
        lambda d: [
            d.mean(d.chance(p)) for p in np.linspace(*d.frame.price.quantile([0.05, 0.95]), 20)
        ],
    ),
    "elasticity": ("elasticity", lambda d: d.mean(d.rise() * d.frame.price / d.chance())),
    "elasticity at a price": (
        targets.elasticity(2.5),
        lambda d: d.mean(d.rise(2.5) * 2.5 / d.chance(2.5)),
    ),
    "aggregate elasticity": (
        targets.elasticity(aggregate=True),
        lambda d: d.mean(d.rise() * d.frame.price) / d.mean(d.chance()),
    ),
    "willingness_to_pay": ("wtp", lambda d: d.mean(-d.theta.ad / d.theta.price)),
    "consumer_surplus": ("consumer_surplus", lambda d: surplus(d, d.frame.price)),
    "consumer_surplus at a price": (targets.consumer_surplus(2), lambda d: surplus(d, 2)),
    "profit": (targets.profit([1, 2], COST, **PRICE), lambda d: [d.profit(1), d.profit(2)]),
    "best_price": (targets.best_price(COST, **PRICE), best_price),
    "personalised_prices": (targets.personalised_prices(COST, (1, 2), **PRICE), personalised),
    "policy_value": (
        targets.policy_value(tiered, **PRICE),
        lambda d: d.mean(d.chance(tiered(d.frame))),
    ),
    "policy profit": (
        targets.policy_value(tiered, COST, **PRICE),
        lambda d: d.profit(tiered(d.frame)),
    ),
    "difference": (
        targets.difference(targets.profit([1, 3], COST, **PRICE), targets.profit(2, COST, **PRICE)),
        lambda d: [d.profit(1) - d.profit(2), d.profit(3) - d.profit(2)],
    ),
    "ratio": (
        targets.ratio("att", targets.slope("price")),
        lambda d: d.mean(d.chance(ad=1) - d.chance(ad=0), d.frame.ad) / d.mean(d.theta.price),
    ),
    "select": (
        targets.select(targets.best_price(COST, **PRICE), "profit"),
        lambda d: best_price(d)[1],
    ),
    "groups": (targets.groups(targets.ate("ad"), "region"), by_region),
    "bins": (
        targets.groups(targets.slope("price"), targets.bins("b", [-0.5, 1]), differences=False),
        by_bins,
    ),
    "projection": (targets.projection(["b", "region"], targets.slope("price")), projected),
    "effect_curve": (
        targets.effect_curve("b", targets.slope("price"), grid=[-1, 0, 1.5]),
        smoothed,
    ),
    "custom": (
        lambda x, theta, gamma: theta[:, 0] + theta[:, 1] * x["price"] * x["a"].square(),
        lambda d: d.mean(d.theta.Intercept + d.theta.price * d.frame.price * d.frame.a**2),
    ),
}


@pytest.mark.parametrize(("target", "expected"), CLOSED_FORMS.values(), ids=CLOSED_FORMS)
def test_a_target_is_its_closed_form_and_gets_three_intervals(demand, target, expected):
    truth = np.atleast_1d(expected(demand))
    assert_allclose(plug_in(demand.fit, target), truth, rtol=1e-5, atol=1e-9)

    table = demand.fit.compare(target).to_frame()
    assert list(table.method) == ["posterior", "debiased", "corrected"] * len(truth)
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()
    assert (table.scale != "").all()
    posterior = table[table.method == "posterior"]
    assert (abs(posterior.estimate - truth) < posterior.se).all()


@pytest.fixture(scope="module")
def constant():
    """The same logit with constant coefficients, here and in statsmodels."""
    frame, formula = shoppers(), "buy ~ price + ad + a"
    reference = smf.logit(formula, frame).fit(cov_type="HC0", disp=0)
    return fit(formula, frame, family="logit"), reference


@pytest.mark.parametrize(
    "target",
    [
        targets.willingness_to_pay("ad"),
        targets.ratio(lambda x, theta, gamma: -theta[:, 2], targets.slope("price")),
    ],
    ids=["willingness_to_pay", "ratio"],
)
def test_a_ratio_has_the_delta_methods_error(constant, target):
    fitted, reference = constant
    price, ad = reference.params[["price", "ad"]]
    gradient = np.array([0, ad / price**2, -1 / price, 0])
    result = fitted.debias(target)
    assert result.estimate == pytest.approx(-ad / price, rel=1e-3)
    assert plain_errors(result)[0] ** 2 == pytest.approx(
        gradient @ reference.cov_params() @ gradient, rel=1e-3
    )


def test_a_difference_has_the_joint_error(constant):
    fitted, reference = constant
    result = fitted.debias(targets.difference(targets.slope("price"), targets.slope("a")))
    assert plain_errors(result)[0] == pytest.approx(
        reference.t_test("price - a").sd.item(), rel=1e-3
    )


def test_an_elasticity_is_statsmodels_marginal_effect(constant):
    fitted, reference = constant
    expected = reference.get_margeff(method="eyex").margeff[0]
    assert fitted.debias(targets.elasticity(**PRICE)).estimate == pytest.approx(expected, rel=1e-3)


def test_the_best_prices_error_is_that_of_the_implicit_function(constant):
    fitted, reference = constant
    frame = shoppers()

    def best(params):
        rest = params[0] + params[2] * frame.ad + params[3] * frame.a

        def marginal(p):
            chance = expit(rest + params[1] * p)
            return (chance + (p - COST) * params[1] * chance * (1 - chance)).mean()

        return optimize.brentq(marginal, 1, 3, xtol=1e-14)

    params = reference.params.to_numpy()
    gradient = optimize.approx_fprime(params, best, 1e-6)
    result = fitted.debias(targets.best_price(COST, **PRICE))
    assert result.values[0] == pytest.approx(best(params), rel=1e-4)
    # statsmodels holds the covariates fixed, and sampling them adds a little.
    assert 1 < result.errors[0] / np.sqrt(gradient @ reference.cov_params() @ gradient) < 1.15


def test_a_band_holds_all_terms_at_its_level(demand):
    report = demand.fit.compare(targets.dose_response(**PRICE))
    table, debiased = report.to_frame().groupby("method"), report.debiased()
    noise = np.random.default_rng(1).standard_normal((4000, len(demand.frame)))
    scores = (debiased.influence - debiased.values) * demand.frame.w.to_numpy()[:, None]
    draws = {method: report.draws(method=method) for method in ("posterior", "corrected")}
    draws["debiased"] = debiased.values + noise @ scores / demand.frame.w.sum()
    for method, band in table:
        values = np.asarray(draws[method])
        inside = (values > band.band_lower.to_numpy()) & (values < band.band_upper.to_numpy())
        assert inside.all(1).mean() == pytest.approx(0.95, abs=0.012)


def test_overlap_weights_are_the_propensitys_variance(assigned_fit):
    result = assigned_fit.debias("overlap")
    chance = result.diagnostics.raw_propensities[:, 1]
    expected = np.average(assigned_fit.debias().psi, weights=chance * (1 - chance))
    assert result.estimate == pytest.approx(expected, abs=0.05 * result.se)


def test_kumaraswamy_quantiles_and_tails_have_their_closed_forms():
    frame, rng = covariates(400)
    frame["t"] = rng.normal(size=400)
    frame["y"] = rng.beta(1, 3, 400) ** np.exp(-0.5 - 0.3 * frame.a - 0.3 * frame.t)
    fitted = fit(FORMULA, frame, family="kumaraswamy", folds=2)
    theta, (b,) = fitted.theta(), plug_in(fitted, lambda x, theta, gamma: gamma["b"])
    a = np.exp(theta.Intercept + theta.t)
    assert b == pytest.approx(3, rel=0.25)
    quantiles = [((1 - (1 - q) ** (1 / b)) ** (1 / a)).mean() for q in (0.1, 0.9)]
    assert_allclose(plug_in(fitted, targets.quantile([0.1, 0.9], 1)), quantiles)
    assert_allclose(plug_in(fitted, targets.exceedance(0.6, 1)), ((1 - 0.6**a) ** b).mean())


@pytest.fixture(scope="module")
def counts():
    frame, rng = covariates(500)
    frame["price"] = rng.uniform(1, 4, 500)
    frame["y"] = rng.poisson(np.exp(3 + 0.3 * frame.a) * frame.price**-2)
    return frame


def test_constant_elasticity_demand_has_the_markup_rule(counts):
    fitted = fit("y ~ np.log(price) + a", counts, family="poisson")
    slope = fitted.debias(targets.slope("np.log(price)"))
    elasticity = fitted.debias(targets.elasticity(term="np.log(price)"))
    assert_allclose([elasticity.estimate, elasticity.se], [slope.estimate, slope.se])
    price = fitted.debias(targets.best_price(1.0, **PRICE))
    assert price.values[0] == pytest.approx(slope.estimate / (1 + slope.estimate), rel=1e-4)
    assert price.errors[0] == pytest.approx(slope.se / (1 + slope.estimate) ** 2, rel=1e-3)
    with pytest.raises(ValueError, match="linear in money"):
        fitted.compare(targets.willingness_to_pay(price="np.log(price)"))


def test_a_counts_tail_and_surplus(counts):
    fitted = fit("y ~ price + a", counts, family="poisson")
    theta = fitted.theta()
    rate = np.exp(theta.Intercept + theta.price * 2 + theta.a * counts.a)
    tail = stats.poisson(rate).sf(4).mean()
    assert_allclose(plug_in(fitted, targets.exceedance(4, 2, **PRICE)), tail)
    assert_allclose(plug_in(fitted, targets.consumer_surplus(2)), (rate / -theta.price).mean())


def test_a_probits_surplus_is_the_area_under_its_demand():
    fitted = fit("buy ~ price", shoppers(), family="probit")
    intercept, slope = fitted.theta().iloc[0]
    area = integrate.quad(lambda p: stats.norm.cdf(intercept + slope * p), 2, np.inf)[0]
    assert_allclose(plug_in(fitted, targets.consumer_surplus(2)), area)
    assert_allclose(plug_in(fitted, "wtp"), -intercept / slope)


def test_terms_of_one_column_move_together():
    frame = confounded().assign(y=lambda f: f.y - 0.5 * f.t**2)
    reference = smf.ols("y ~ t + I(t**2) + a", frame).fit(cov_type="HC2").t_test([0, 1, 3, 0])
    result = fit("y ~ t + I(t**2) + a", frame).debias(targets.contrast(2, 1, term="t"))
    assert_allclose([result.estimate, result.se], [reference.effect[0], reference.sd.item()], 1e-3)


def test_each_level_of_a_factor_is_compared_with_the_base():
    frame, rng = covariates(400)
    frame["arm"] = rng.choice(list("xyz"), 400)
    frame["y"] = rng.poisson(frame.arm.map({"x": 2, "y": 3, "z": 6}))
    means = frame.groupby("arm").y.mean()
    fitted = fit("y ~ arm", frame, family="poisson")
    for target in "ate", "att", "ame":
        assert_allclose(fitted.debias(target).values, means[["y", "z"]] - means["x"], rtol=1e-3)


def test_the_effect_on_the_treated_differs_from_the_average_under_selection():
    frame, rng = covariates(1500)
    frame["t"] = rng.binomial(1, expit(frame.a))
    frame["y"] = frame.b + (1 + frame.a) * frame.t + rng.normal(0, 0.5, 1500)
    fitted = fit(FORMULA, frame, folds=3)
    treated = 1 + 2 * stats.norm.expect(lambda a: a * expit(a))
    assert_near_truth(fitted.debias("att"), treated, 0.06)
    assert_near_truth(fitted.debias("ate"), 1.0, 0.06)


@pytest.fixture(scope="module", params=["all on offer", "some missing"])
def choice(request):
    """A fit, its prices (n, J), and its utilities as a function of them."""
    frame, rng = covariates(600)
    price, time = rng.uniform(1, 3, (2, 600, 3))
    offered = np.ones((600, 3), dtype=bool)
    offered[:, 2] = rng.random(600) < (0.7 if request.param == "some missing" else 1)
    utility = np.outer(frame.a, [0, 1, 0.5]) - 1.5 * price - 0.7 * time + rng.gumbel(size=(600, 3))
    fitted = fit(
        y=np.where(offered, utility, -np.inf).argmax(1),
        t=np.stack([price, time], -1),
        x=frame[["a"]].to_numpy(),
        family="multinomial",
        alternative=MODES,
        available=offered,
        folds=2,
    )
    theta = fitted.theta()
    slopes = theta[list(fitted.debias().terms)].to_numpy()
    intercepts = np.pad(theta.drop(columns=list(fitted.debias().terms)), ((0, 0), (1, 0)))

    def utilities(at):
        return np.where(offered, intercepts + slopes[:, :1] * at + slopes[:, 1:] * time, -np.inf)

    return fitted, price, utilities, slopes


def test_own_and_cross_elasticities_of_a_choice(choice):
    fitted, price, utilities, slopes = choice
    shares = softmax(utilities(price), axis=1)
    expected = [
        (slopes[:, 0] * price[:, j] * ((j == k) - shares[:, j]))[
            (shares[:, j] > 0) & (shares[:, k] > 0)
        ].mean()
        for j in range(3)
        for k in range(3)
    ]
    target = targets.elasticity(term="t0")
    assert_allclose(plug_in(fitted, target), expected)
    result = fitted.debias(target)
    assert result.terms[:2] == ("t0[bus]: bus", "t0[bus]: car")
    assert_near_truth(result, expected, 0.25)


def test_a_choices_surplus_profit_and_willingness_to_pay(choice):
    fitted, price, utilities, slopes = choice
    log_sum = (logsumexp(utilities(price), axis=1) / -slopes[:, 0]).mean()
    assert_allclose(plug_in(fitted, targets.consumer_surplus(price="t0")), log_sum)
    value = targets.willingness_to_pay(price="t0")
    assert_allclose(plug_in(fitted, value), (-slopes[:, 1] / slopes[:, 0]).mean())
    assert_near_truth(fitted.debias(value), -0.7 / 1.5, 0.12)
    shares = softmax(utilities(np.where([False, True, False], 2.0, price)), axis=1).mean(0)
    car = {"term": "t0", "alternative": "car"}
    assert_allclose(plug_in(fitted, targets.mean_outcome(2, **car)), shares)
    assert_allclose(plug_in(fitted, targets.profit(2, COST, **car)), (2 - COST) * shares[1])


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("att", "which a choice lacks"),
        (targets.quantile(0.5), "needs a numeric outcome"),
        (targets.profit(2, term="t0"), "pass alternative= with one of"),
        (targets.profit(2, term="t0", alternative="air"), "no alternative 'air'"),
        ("wtp", "pass price="),
    ],
)
def test_a_choice_refuses_what_it_lacks(choice, target, message):
    with pytest.raises(ValueError, match=message):
        choice[0].compare(target)


@pytest.mark.parametrize(
    ("target", "marks"),
    [
        (targets.mean_outcome([2, 9], **PRICE), [False, True]),
        (targets.profit([-1, 2], **PRICE), [True, False]),
        (targets.contrast(9, 2, **PRICE), [True]),
        (targets.contrast(3, 2, **PRICE), [False]),
        (targets.elasticity(5), [True]),
        (targets.consumer_surplus(5), [True]),
        (targets.best_price(COST, (1, 5), **PRICE), [True, True]),
        (targets.best_price(COST, **PRICE), [False, False]),
        (targets.personalised_prices(COST, (1, 5), **PRICE), [True]),
        (targets.policy_value(lambda x: 2 + x["a"], **PRICE), [True]),
        (targets.difference(targets.profit([2, 9], **PRICE), "mean_outcome"), [False, True]),
        (targets.select(targets.profit([2, 9], **PRICE), "price=2"), [False]),
        (targets.groups(targets.profit(5, **PRICE), targets.bins("a", 2)), [True] * 3),
        (targets.projection("a", targets.profit(5, **PRICE)), [True] * 2),
    ],
    ids=repr,
)
def test_treatments_beyond_the_data_are_marked(demand, target, marks):
    table = demand.fit.compare(target).to_frame()
    assert list(table.extrapolation[table.method == "debiased"]) == marks


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("elasticty", "Unknown target 'elasticty'. Valid names: .*elasticity"),
        ("profit", "takes arguments"),
        (targets.slope("cost"), "no term 'cost'"),
        (targets.mean_outcome(2), "pass term= with one of"),
        (targets.mean_outcome([1, np.nan], **PRICE), "t must be finite"),
        (targets.att("price"), "two values"),
        (targets.quantile(0.5), "no closed-form quantiles"),
        (targets.willingness_to_pay(price="ad"), "must be negative but reaches or crosses zero"),
        (targets.best_price(COST, (3, 3.5), **PRICE), "highest at an end"),
        (targets.best_price(COST, (3, 1), **PRICE), r"\(lowest, highest\)"),
        (targets.policy_value("price", **PRICE), "function of the covariates"),
        (targets.policy_value([1, 2], **PRICE), "2 values"),
        (targets.ratio("att", targets.difference("wtp", "wtp")), "no bounded interval"),
        (targets.difference("slope", targets.profit([1, 2, 3], **PRICE)), "2 terms"),
        (targets.select("slope", "cost"), "distinct terms of 'slope'"),
        (targets.groups("slope", "a"), "too many for groups"),
        (targets.groups("slope", "ad"), "'ad' is not a covariate"),
        (targets.groups("slope", targets.bins("region")), "not numeric"),
        (targets.projection("a", "att"), "function of several averages"),
        (targets.effect_curve("a", grid=[0, 9]), "within the range of 'a'"),
        (lambda x, theta, gamma: theta.mean(), "Do not average over rows"),
        (lambda x, theta, gamma: theta[:, 1] - theta[:, 1].mean(), "mixes rows"),
        (lambda x, theta, gamma: theta[:, 1] > 0, "no derivative"),
        (lambda x, theta, gamma: torch.log(theta[:, 1]), "not finite on"),
    ],
)
def test_a_question_without_an_answer_is_refused_with_the_reason(demand, target, message):
    with pytest.raises(ValueError, match=message):
        demand.fit.compare(target)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("elasticity", "negative value"),
        (targets.elasticity(logged=True), "mean outcome, which is not positive"),
        ("consumer_surplus", "family 'normal' is not"),
    ],
)
def test_demand_targets_are_refused_for_an_outcome_of_either_sign(confounded_fit, target, message):
    with pytest.raises(ValueError, match=message):
        confounded_fit.compare(target)


def test_a_price_slope_within_its_error_of_zero_is_refused():
    frame = shoppers().assign(price=lambda f: f.c - 0.05 * f.buy)
    reference = smf.logit("buy ~ price + ad", frame).fit(disp=0)
    assert -1.9 < reference.tvalues["price"] < 0
    with pytest.raises(ValueError, match="do not tell from zero"):
        fit("buy ~ price + ad", frame, family="logit").compare("wtp")


def test_a_group_with_no_weight_is_not_answered():
    frame = shoppers(300).assign(w=lambda f: 1.0 * (f.region != "east"))
    fitted = fit("buy ~ price | a + region", frame, weights="w", folds=2)
    report = fitted.compare(by="region")
    assert "'region=east' has 0 rows of positive weight" in " ".join(report.notes)
    assert not report.to_frame().term.str.contains("east").any()
    with pytest.raises(ValueError, match="collinear"):
        fitted.compare(targets.projection("region"))


def test_a_breakdown_says_which_terms_are_constant_by_assumption():
    fitted = fit("buy ~ price + ad | a + region", shoppers(300), varying={"ad": "1"}, folds=2)
    for target in targets.groups("slope", "region"), targets.projection("a", "ame"):
        assert "The model holds 'ad' constant" in " ".join(fitted.compare(target).notes)
    varying = fitted.compare(targets.slope("price"), by="region")
    assert "The model holds" not in " ".join(varying.notes)


def test_a_wrong_argument_is_refused_before_any_fit():
    with pytest.raises(TypeError, match="Its arguments: price, cost, term, alternative"):
        targets.profit(2, costs=1)
    with pytest.raises(ValueError, match="2 or more bins"):
        targets.bins("a", 1)
