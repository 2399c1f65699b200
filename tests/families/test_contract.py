"""One contract that every built-in family keeps, checked against SciPy and finite differences."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from scipy import special, stats

from bayesdml import families
from bayesdml.families import Rows, bind, resolve

CASES = {name: resolve(name) for name in families.BUILTINS} | {
    "tobit_two_limits": families.tobit(-0.5, 1.5),
    "quantile": families.quantile(0.25),
}
CASES |= {f"{name}_censored": CASES[name] for name in ("gamma", "lognormal", "weibull")}
TRUE_LAWS = [case for case, family in CASES.items() if not family.quasi]
GLOBALS = {"scale": 0.8, "df": 5.0, "precision": 6.0, "b": 1.6, "size": 2.5, "shape": 1.7}
GLOBALS |= {"gap1": 0.9, "gap2": 1.4}
LEVELS = {"categorical": "abc", "ordinal": "abcd"}


def uniform(*shape, seed=0):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def make_study(case, n=40):
    """A likelihood, its true φ (n, P), and valid rows drawn from it, with two treatments."""
    family = CASES[case]
    censored = case.endswith("_censored")
    placeholder = 0.1 + 0.8 * uniform(n, seed=1)
    rows = Rows(
        y=placeholder.round() if family.discrete else placeholder,
        t=2 * uniform(*((n, 3, 2) if family.choice else (n, 2))) - 1,
        offset=None if family.choice or family.per_level else 0.2 * uniform(n, seed=2),
        trials=(1 + 9 * uniform(n, seed=3)).round() if case == "binomial" else None,
        available=uniform(n, 3, seed=4) < torch.tensor([1, 1, 0.7]) if family.choice else None,
    )
    if case == "hurdle":
        rows = replace(rows, y=placeholder * (torch.arange(n) > 0))
    terms, levels = ["price", "size_of_pack"], list(LEVELS.get(case, ""))
    likelihood = bind(family, rows, outcome="y", terms=terms, alternatives=levels)
    theta = 0.5 * torch.cos(1.0 + 2 * torch.arange(len(likelihood.terms), dtype=torch.float64))
    free = [g.transform.inv(theta.new_tensor([GLOBALS[g.name]])) for g in likelihood.globals]
    phi = torch.cat([theta, *free]).expand(n, -1)
    y = likelihood.simulate(phi, rows, seed=5)
    if case.startswith("fractional"):
        y = (y + likelihood.mean(phi, rows)) / 2
    if censored:
        follow_up = (0.3 + 4 * uniform(n, seed=6)).clamp(max=3.0)
        return likelihood, phi, replace(rows, y=y.minimum(follow_up), censored=y > follow_up)
    return likelihood, phi, replace(rows, y=y)


def scipy_law(likelihood, phi, rows):
    """The family as a frozen SciPy distribution, or None where SciPy has no such thing."""
    eta = likelihood.index(phi, rows).numpy()
    g = {name: value.numpy() for name, value in likelihood.natural(phi).items()}
    p, mu = special.expit(eta), np.exp(eta)
    beta = lambda: stats.beta(p * g["precision"], special.expit(-eta) * g["precision"])  # noqa: E731
    laws = {
        "normal": lambda: stats.norm(eta, g["scale"]),
        "tobit": lambda: stats.norm(eta, g["scale"]),
        "student_t": lambda: stats.t(g["df"], eta, g["scale"]),
        "logistic_noise": lambda: stats.logistic(eta, g["scale"]),
        "gumbel": lambda: stats.gumbel_r(eta, g["scale"]),
        "logit": lambda: stats.bernoulli(p),
        "probit": lambda: stats.bernoulli(special.ndtr(eta)),
        "binomial": lambda: stats.binom(rows.trials.numpy().astype(int), p),
        "beta": beta,
        "zero_one_inflated_beta": beta,
        "poisson": lambda: stats.poisson(mu),
        "zip": lambda: stats.poisson(mu),
        "negbin": lambda: stats.nbinom(g["size"], g["size"] / (g["size"] + mu)),
        "gamma": lambda: stats.gamma(g["shape"], scale=mu / g["shape"]),
        "hurdle": lambda: stats.gamma(g["shape"], scale=mu / g["shape"]),
        "lognormal": lambda: stats.lognorm(g["scale"], scale=mu),
        "weibull": lambda: stats.weibull_min(g["shape"], scale=mu),
    }
    return laws.get(likelihood.family.name, lambda: None)()


def scipy_log_density(likelihood, phi, rows):
    family, y, eta = likelihood.family, rows.y.numpy(), likelihood.index(phi, rows).numpy()
    law = scipy_law(likelihood, phi, rows)

    def index(name):
        first = likelihood.terms.index(f"{name}:Intercept")
        return (phi[:, first] + (phi[:, first + 1 : first + 3] * rows.t).sum(1)).numpy()

    match family.name:
        case "logit" | "fractional_logit":
            return y * special.log_expit(eta) + (1 - y) * special.log_expit(-eta)
        case "probit" | "fractional_probit":
            return y * stats.norm.logcdf(eta) + (1 - y) * stats.norm.logsf(eta)
        case "tobit":
            ends = [y == family.options["lower"], y == family.options["upper"]]
            return np.select(ends, [law.logcdf(y), law.logsf(y)], law.logpdf(y))
        case "quantile":  # σ(z/λ) is Beta(λ(1 − τ), λτ), so exp(z/λ) is beta prime
            tau, width = family.options["tau"], family.options["smoothing"]
            w = (y - eta) / (GLOBALS["scale"] * width)
            odds = stats.betaprime(width * (1 - tau), width * tau)
            return odds.logpdf(np.exp(w)) + w - math.log(GLOBALS["scale"] * width)
        case "kumaraswamy":  # y^a is Beta(1, b)
            a = np.exp(eta)
            return stats.beta(1, GLOBALS["b"]).logpdf(y**a) + eta + (a - 1) * np.log(y)
        case "zero_one_inflated_beta":
            zero, one, inner = special.log_softmax([index("zero"), index("one"), 0 * y], axis=0)
            return np.select([y == 0, y == 1], [zero, one], inner + law.logpdf(y))
        case "zip":
            count = special.log_expit(-index("zero")) + law.logpmf(y)
            return np.where(y == 0, np.logaddexp(special.log_expit(index("zero")), count), count)
        case "hurdle":
            amount = special.log_expit(-index("zero")) + law.logpdf(y)
            return np.where(y == 0, special.log_expit(index("zero")), amount)
        case "categorical":
            shares = special.log_softmax([0 * y, index("b"), index("c")], axis=0)
            return shares[y.astype(int), np.arange(len(y))]
        case "ordinal":
            cuts, level = np.array([-np.inf, 0, 0.9, 2.3, np.inf]), y.astype(int)
            latent = stats.logistic(eta)
            return np.log(latent.cdf(cuts[level + 1]) - latent.cdf(cuts[level]))
        case "multinomial":
            shares = special.log_softmax(np.where(rows.available, eta, -np.inf), axis=1)
            return shares[np.arange(len(y)), y.astype(int)]
    density = law.logpmf(y) if family.discrete else law.logpdf(y)
    return density if rows.censored is None else np.where(rows.censored, law.logsf(y), density)


def shifted(phi, position, amount):
    moved = phi.clone()
    moved[..., position] += amount
    return moved


def central_difference(function, phi, step=1e-5):
    columns = [
        function(shifted(phi, p, step)) - function(shifted(phi, p, -step))
        for p in range(phi.shape[-1])
    ]
    return torch.stack(columns, -1) / (2 * step)


def close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("shift", [0.0, -3.5, 4.0])
@pytest.mark.parametrize("case", CASES)
def test_log_density_matches_scipy_in_the_tails_too(case, shift):
    likelihood, phi, rows = make_study(case)
    phi = shifted(phi, 0, shift * (3 if "outcome" in likelihood.family.link else 1))
    close(-likelihood.loss(phi, rows), scipy_log_density(likelihood, phi, rows), 1e-7)


@pytest.mark.parametrize("case", CASES)
def test_score_and_hessian_match_finite_differences(case):
    likelihood, phi, rows = make_study(case)
    with torch.no_grad():
        loss, score, hessian = likelihood.derivatives(phi, rows)
    close(loss, likelihood.loss(phi, rows), 1e-12)
    close(score, likelihood.score(phi, rows), 1e-12)
    close(score, central_difference(lambda p: likelihood.loss(p, rows), phi), 1e-5)
    close(hessian, central_difference(lambda p: likelihood.score(p, rows), phi), 1e-5)


@pytest.mark.parametrize("case", ["logit", "probit", "binomial", "zip", "zero_one_inflated_beta"])
def test_hessian_has_no_kink_at_zero(case):
    likelihood, phi, rows = make_study(case)
    phi, rows = torch.zeros_like(phi), replace(rows, offset=None)
    expected = central_difference(lambda p: likelihood.score(p, rows), phi)
    close(likelihood.derivatives(phi, rows)[2], expected, 1e-6)


@pytest.mark.parametrize("case", CASES)
def test_mean_matches_simulation(case):
    likelihood, phi, rows = make_study(case, n=4)
    draws = likelihood.simulate(phi.expand(20_000, -1, -1), rows, seed=1)
    mean = likelihood.mean(phi, replace(rows, y=None))
    if case == "quantile":  # the fitted quantile zeroes the smoothed check function's slope
        width = likelihood.family.options["smoothing"] * GLOBALS["scale"]
        draws, mean = ((mean - draws) / width).sigmoid(), 0.25
    elif likelihood.centre == "share":
        draws = torch.nn.functional.one_hot(draws.long(), mean.shape[-1]).double()
    elif case == "binomial":
        draws = draws / rows.trials
    assert ((draws.mean(0) - mean).abs() <= 4 * draws.std(0) / math.sqrt(len(draws))).all()


@pytest.mark.parametrize("case", CASES)
def test_mean_is_differentiable_in_phi_and_t(case):
    likelihood, phi, rows = make_study(case, n=3)
    arguments = (phi.clone().requires_grad_(), rows.t.clone().requires_grad_())
    assert torch.autograd.gradgradcheck(
        lambda p, t: likelihood.mean(p, rows.at(t)), arguments, fast_mode=True
    )


@pytest.mark.parametrize("case", TRUE_LAWS)
def test_score_is_centred_and_its_variance_is_the_information(case):
    n = 20_000
    likelihood, phi, rows = make_study(case, n)
    _, score, hessian = likelihood.derivatives(phi, rows)
    information = likelihood.information(phi, replace(rows, y=None), seed=0, censoring=rows)
    outer = score.unsqueeze(-1) * score.unsqueeze(-2)
    for error in (score, outer - hessian):
        assert (error.mean(0).abs() < 4.5 * error.std(0) / math.sqrt(n)).all()
    size = information.mean(0).diagonal().sqrt()
    allowed = 4.5 * (hessian - information).std(0) / math.sqrt(n) + 0.02 * size.outer(size)
    assert ((hessian - information).mean(0).abs() < allowed).all()


@pytest.mark.parametrize("case", CASES)
def test_information_is_batched_repeatable_and_positive_semidefinite(case):
    likelihood, phi, rows = make_study(case)
    at_nodes = rows.at(torch.stack([rows.t - 1, rows.t, rows.t + 2]))
    information = likelihood.information(phi, at_nodes, seed=3)
    assert information.shape == (3, 40, phi.shape[1], phi.shape[1])
    assert torch.equal(information, likelihood.information(phi, at_nodes, seed=3))
    close(information, information.mT, 1e-10)
    assert torch.linalg.eigvalsh(information).min() > -1e-9
    theta = len(likelihood.terms)
    single = likelihood.information(phi, rows, seed=3)
    close(information[1, :, :theta, :theta], single[:, :theta, :theta], 1e-10)


@pytest.mark.parametrize("eta", [-40.0, 40.0])
@pytest.mark.parametrize("case", CASES)
def test_everything_is_finite_at_extreme_indices(case, eta):
    likelihood, phi, rows = make_study(case)
    phi = shifted(phi, 0, eta)
    values = [*likelihood.derivatives(phi, rows), likelihood.mean(phi, rows)]
    values.append(likelihood.information(phi, rows, seed=0))
    assert [bool(value.isfinite().all()) for value in values] == [True] * 5


@pytest.mark.parametrize("case", CASES)
def test_outcomes_outside_the_support_are_refused(case):
    likelihood, _, rows = make_study(case)
    y = rows.y.clone()
    y[:2] = math.inf if likelihood.family.support.lower == -math.inf else -3.0
    with pytest.raises(ValueError, match=r"'sales' has 2 of 40 values \(such as (-3|inf)\)"):
        bind(CASES[case], replace(rows, y=y), outcome="sales", terms=["a", "c"])


@pytest.mark.parametrize("case", CASES)
def test_distribution_is_one_pyro_site_and_leaves_no_state(case):
    likelihood, phi, rows = make_study(case)
    phi = torch.stack([phi, phi + 0.1])

    def model():
        with pyro.plate("fold", 2, dim=-2), pyro.plate("row", 40, dim=-1):
            pyro.sample("y", likelihood.distribution(phi, rows), obs=rows.y)

    generator = torch.get_rng_state()
    with pyro.validation_enabled(True):
        trace = pyro.poutine.trace(model).get_trace()
        close(trace.log_prob_sum(), -likelihood.loss(phi, rows).sum(), 1e-12)
        likelihood.simulate(phi, rows, seed=0)
        likelihood.information(phi, rows, seed=0)
        assert torch.distributions.Distribution._validate_args
    assert set(trace.nodes) == {"_INPUT", "fold", "row", "y", "_RETURN"}
    assert torch.equal(generator, torch.get_rng_state())


@pytest.mark.parametrize("case", CASES)
def test_start_has_zero_slopes_and_fits_nearly_as_well_as_the_truth(case):
    likelihood, phi, rows = make_study(case, n=1000)
    start = likelihood.start(rows)
    assert not start[list(likelihood.slopes)].any()
    assert likelihood.loss(start, rows).mean() < likelihood.loss(phi, rows).mean() + 0.3


@pytest.mark.parametrize("case", CASES)
def test_likelihood_survives_pickling_and_rebuilding_by_name(case):
    likelihood, phi, rows = make_study(case)
    assert resolve(likelihood.family.name, **likelihood.family.options) == likelihood.family
    restored = pickle.loads(pickle.dumps(likelihood))
    assert torch.equal(restored.loss(phi, rows), likelihood.loss(phi, rows))


@pytest.mark.parametrize(
    "case",
    ["normal", "logistic_noise", "gumbel", "tobit", "kumaraswamy", "gamma", "lognormal", "weibull"],
)
def test_quantiles_and_exceedances_invert_each_other_and_match_simulation(case):
    likelihood, phi, rows = make_study(case, n=4)
    quantile = likelihood.quantile(phi, rows, 0.9)
    close(likelihood.exceedance(phi, rows, quantile), 0.1, 1e-7)
    draws = likelihood.simulate(phi.expand(10_000, -1, -1), rows, seed=2)
    close((draws > quantile).double().mean(0), 0.1, 0.012)
    close(likelihood.exceedance(phi, rows, -1e3 if "gumbel" not in case else -20), 1.0, 1e-12)
    for function in (likelihood.quantile, likelihood.exceedance):
        for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
            leaf = phi.clone().requires_grad_()
            assert check(lambda p, f=function: f(p, rows, 0.7), leaf, fast_mode=True)


@pytest.mark.parametrize("threshold", [-1, 0, 2.5, 30])
@pytest.mark.parametrize("case", ["logit", "probit", "binomial", "poisson", "negbin"])
def test_count_exceedances_match_scipy(case, threshold):
    likelihood, phi, rows = make_study(case)
    expected = scipy_law(likelihood, phi, rows).sf(math.floor(threshold))
    close(likelihood.exceedance(phi, rows, threshold), expected, 1e-10)
