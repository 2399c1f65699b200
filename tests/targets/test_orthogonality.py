"""Every target's ψ is flat in θ: an error in θ moves the plug-in, and not the debiased value.

The outcome is integrated out under the fitted model. Each covariate row also appears at every
treatment, weighted by its chance, so that these means are those of a population.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from fixtures.samples import covariates, fit
from scipy import stats
from scipy.special import expit

from bayesdml import targets
from bayesdml.debias.influence import influence
from bayesdml.targets.question import FACTORIES

STEP = 1e-4


def population(n, doses, draw, **keywords):
    """A fit in which `price` is binomial given the covariates, with every value present."""
    units, rng = covariates(n // (doses + 1))
    frame = (
        units.rename_axis("unit")
        .reset_index()
        .merge(pd.DataFrame({"price": np.arange(doses + 1.0)}), how="cross")
    )
    chance = expit(0.7 * np.tanh(frame.a)).to_numpy()
    frame["y"] = draw(rng, 1.5 + 0.5 * np.tanh(frame.a) - 0.8 * frame.price)
    return fit(
        "y ~ price | a + b",
        frame,
        treatment=dist.Binomial(doses, torch.tensor(chance)),
        weights=stats.binom.pmf(frame.price, doses, chance),
        cluster="unit",
        folds=2,
        chains=1,
        draws=10,
        **keywords,
    ).estimator


def purchase(rng, eta):
    return rng.binomial(1, expit(eta))


def fraction(rng, eta):
    return rng.beta(1, 3, len(eta)) ** np.exp(-eta / 2)


def outcomes(estimator):
    """Values of the outcome, and their masses for each row under the out-of-fold parameters."""
    problem, phi = estimator.problem, estimator.splits[0].phi
    likelihood, rows = problem.likelihood, problem.rows
    if likelihood.family.name == "kumaraswamy":
        levels, masses = np.polynomial.hermite_e.hermegauss(15)
        values = (likelihood.quantile(phi, rows, q) for q in stats.norm.cdf(levels))
        return list(zip(values, phi.new_tensor(masses / masses.sum())[:, None], strict=True))
    law = likelihood.distribution(phi, rows)
    values = [torch.full_like(rows.y, value) for value in rows.y.unique().tolist()]
    return [(y, law.log_prob(y).exp().detach()) for y in values]


def remaining_share(estimator, target):
    """The debiased value's derivative along an error in φ, over the plug-in's, as lengths."""
    problem, split = estimator.problem, estimator.splits[0]
    estimand, law = estimator.estimand(targets.resolve(target)), outcomes(estimator)
    a = torch.tensor(problem.data.x[:, 0]).tanh()
    direction = torch.stack([1 + a / (p + 1) for p in range(split.phi.shape[1])], 1)
    direction[:, problem.wiring.constant] = 1.0

    def values(step):
        phi = split.phi + step * direction
        score = sum(
            mass[:, None] * problem.likelihood.score(phi, replace(problem.rows, y=y))
            for y, mass in law
        )
        found = influence(problem, replace(split, phi=phi, score=score, remainder=None), estimand)
        means = problem.weights @ torch.stack([found.psi, found.plug_in]) / problem.n
        return estimand.values(means)

    debiased, plug_in = ((values(STEP) - values(-STEP)) / (2 * STEP)).norm(dim=1)
    assert plug_in > 0.01
    return float(debiased / plug_in)


OF_DEMAND = [
    targets.slope(),
    targets.overlap(),
    targets.ate(),
    targets.ame(),
    targets.contrast(3, 1),
    targets.mean_outcome(),
    targets.mean_index(1),
    targets.dose_response(),
    targets.elasticity(),
    targets.elasticity(2),
    targets.elasticity(aggregate=True),
    targets.willingness_to_pay(),
    targets.consumer_surplus(),
    targets.profit([1, 3], 0.5),
    targets.best_price(0.2),
    targets.personalised_prices(0.2),
    targets.policy_value(lambda x: 2 + np.tanh(x["a"]), 0.5),
    targets.difference("ame", "elasticity"),
    targets.ratio("mean_outcome", "slope"),
    targets.select(targets.best_price(0.2), "price"),
    targets.groups("elasticity", targets.bins("a", 3)),
    targets.projection(["a", "b"], "ame"),
    targets.effect_curve("a"),
    targets.custom(lambda x, theta, gamma: theta[:, 1].exp() * x["price"]),
]
OF_TWO_VALUES = [targets.att(), targets.groups("att", targets.bins("a", 2))]
OF_DISTRIBUTIONS = [
    targets.quantile([0.2, 0.9], 1),
    targets.exceedance(0.5),
    targets.survival(0.5, 1),
    targets.restricted_mean(0.6, 1),
]


def test_no_target_is_left_out():
    tested = {each.factory.__name__ for each in OF_DEMAND + OF_TWO_VALUES + OF_DISTRIBUTIONS}
    # The last two need instruments, and are checked against Wald's ratio where those are.
    assert tested | {"per_trial", "combinations", "late", "compliers"} == set(FACTORIES)


@pytest.fixture(scope="module", params=[None, {"price": "1"}], ids=["varying", "constant slope"])
def demand(request):
    return population(1500, 4, purchase, family="logit", varying=request.param)


@pytest.mark.parametrize("target", OF_DEMAND, ids=repr)
def test_demand_targets(demand, target):
    assert remaining_share(demand, target) < 1e-3


@pytest.fixture(scope="module")
def two_values():
    return population(1500, 1, purchase, family="logit")


@pytest.mark.parametrize("target", OF_TWO_VALUES, ids=repr)
def test_effects_on_the_treated(two_values, target):
    assert remaining_share(two_values, target) < 1e-3


def test_combinations():
    units, rng = covariates(400)
    cells = pd.DataFrame({"u": [0, 0, 1, 1], "v": [0, 1, 0, 1]})
    frame = units.rename_axis("unit").reset_index().merge(cells, how="cross")
    frame["y"] = purchase(rng, 0.5 * frame.a + frame.u - frame.v)
    fitted = fit("y ~ u + v | a", frame, family="logit", cluster="unit", folds=2, draws=10)
    # The treatments' law is estimated here.
    assert remaining_share(fitted.estimator, targets.combinations()) < 0.02


def test_an_average_over_trials():
    def successes(rng, eta):
        return rng.binomial(3, expit(eta))

    estimator = population(1500, 1, successes, family="binomial", trials=3)
    assert remaining_share(estimator, targets.per_trial("ate")) < 1e-3


@pytest.fixture(scope="module")
def fractions():
    return population(9000, 2, fraction, family="kumaraswamy")


@pytest.mark.parametrize("target", OF_DISTRIBUTIONS, ids=repr)
def test_targets_that_read_a_global_parameter(fractions, target):
    # The global's information comes from the observed Hessians, so it has sampling error.
    assert remaining_share(fractions, target) < 0.02


@pytest.fixture(scope="module")
def choices():
    frame, rng = covariates(8000)
    price = rng.uniform(1, 3, (8000, 3)) + np.outer(np.tanh(frame.a), [0, 0.3, 0])
    utility = np.outer(frame.a, [0, 0.5, 0]) - 1.5 * price + rng.gumbel(size=price.shape)
    arrays = {"y": utility.argmax(1), "t": price[..., None], "x": frame[["a"]].to_numpy()}
    return fit(**arrays, family="multinomial", folds=2, chains=1, draws=10).estimator


@pytest.mark.parametrize(
    "target", ["elasticity", "consumer_surplus", targets.profit(2, alternative="1")], ids=repr
)
def test_targets_of_a_choice(choices, target):
    # Prices are sampled here, and their law is estimated.
    assert remaining_share(choices, target) < 0.1
