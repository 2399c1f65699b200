"""The benchmark designs are fair: their truths are right, and their oracles cover."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from bayesdml import families
from bayesdml.data import prepare
from benchmarks import coverage
from benchmarks.designs import DESIGNS, FAMILIES, laws, oracle
from benchmarks.suites import SUITES, Case, Suite

WITH_ORACLE = [name for name in DESIGNS if name not in FAMILIES]


@pytest.mark.parametrize("name", DESIGNS)
def test_truth_is_the_mean_effect(name):
    sample = DESIGNS[name](np.random.default_rng(0), n=50_000)
    for truth, effects in zip(sample.truth.values(), sample.effects.values(), strict=True):
        assert effects.std() > 0.03
        assert effects.mean() == pytest.approx(truth, abs=4 * stats.sem(effects))


@pytest.mark.parametrize("name", DESIGNS)
def test_data_are_accepted_under_the_names_of_the_effects(name):
    sample = DESIGNS[name](np.random.default_rng(0))
    arguments = dict(sample.arguments)
    family = families.resolve(arguments.pop("family"))
    # A level's slope carries the level's name.
    names = tuple(name.removeprefix("1:") for name in sample.effects)
    assert prepare(**arguments, choice=family.choice).terms == names


def test_every_family_has_a_design():
    samples = [design(np.random.default_rng(0), n=10) for design in FAMILIES.values()]
    used = {families.resolve(sample.arguments["family"]).name for sample in samples}
    assert used == set(families.BUILTINS)


@pytest.mark.parametrize("name", WITH_ORACLE)
def test_oracle_errors_are_standard_normal(name):
    samples = [DESIGNS[name](rng, n=1000) for rng in np.random.default_rng(0).spawn(200)]
    for key, truth in samples[0].truth.items():
        estimates, errors = np.transpose([sample.reference["oracle"][key] for sample in samples])
        z = (estimates - truth) / errors
        assert abs(z.mean()) < 0.25
        assert 0.83 < z.std() < 1.17


def test_oracle_is_the_aipw_score_for_a_binary_treatment():
    rng = np.random.default_rng(0)
    chance, theta, y = rng.uniform(0.1, 0.9, 50), rng.normal(size=(50, 2)), rng.normal(size=50)
    treatment = laws.bernoulli(rng, chance)
    t = treatment.observed[:, 0]
    residual = y - theta[:, 0] - theta[:, 1] * t
    aipw = theta[:, 1] + (t / chance - (1 - t) / (1 - chance)) * residual
    np.testing.assert_allclose(oracle.influence(oracle.NORMAL, y, treatment, theta)[:, 0], aipw)


@pytest.mark.parametrize(
    ("criterion", "outcome"),
    [
        (oracle.NORMAL, stats.norm),
        (oracle.LOGIT, lambda eta: stats.bernoulli(expit(eta))),
        (oracle.POISSON, lambda eta: stats.poisson(np.exp(eta))),
        (oracle.GAMMA, lambda eta: stats.gamma(2, scale=np.exp(eta) / 2)),
        (oracle.negbin(2), lambda eta: stats.nbinom(2, 2 / (2 + np.exp(eta)))),
        (oracle.beta(5), lambda eta: stats.beta(5 * expit(eta), 5 * expit(-eta))),
    ],
    ids=["normal", "logit", "poisson", "gamma", "negbin", "beta"],
)
def test_oracle_information_is_the_slope_of_the_expected_gradient(criterion, outcome):
    eta, step = np.float64(0.4), 1e-3

    def expected_gradient(at):
        return outcome(eta).expect(lambda y: criterion.gradient(y, at))

    assert expected_gradient(eta) == pytest.approx(0, abs=1e-6)
    slope = (expected_gradient(eta - step) - expected_gradient(eta + step)) / (2 * step)
    assert criterion.information(eta) == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize(
    "law",
    [
        lambda rng, ones: laws.normal(rng, 0.3 * ones, 0.8),
        lambda rng, ones: laws.bernoulli(rng, 0.3 * ones),
        lambda rng, ones: laws.poisson(rng, 3 * ones),
        lambda rng, ones: laws.zero_or_lognormal(rng, 0.6 * ones, -0.2 * ones, 0.5 * ones),
        lambda rng, ones: laws.bivariate_normal(rng, np.outer(ones, [1, 2]), [[1, 0.5], [0.5, 2]]),
    ],
    ids=["normal", "bernoulli", "poisson", "zero_or_lognormal", "bivariate_normal"],
)
def test_nodes_have_the_moments_of_the_draws(law):
    observed, nodes, weights = law(np.random.default_rng(0), np.ones(50_000))
    nodes, weights = nodes[0], np.atleast_2d(weights)[0]
    assert weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(weights @ nodes, observed.mean(axis=0), rtol=0.03)
    second = observed.T @ observed / len(observed)
    np.testing.assert_allclose((weights * nodes.T) @ nodes, second, rtol=0.03)


def test_coverage_program_interleaves_designs_and_reports_them(monkeypatch, tmp_path, capsys):
    def quick(rng):
        sample = DESIGNS["beta"](rng, n=200)
        del sample.arguments["x"]
        return sample

    monkeypatch.setitem(SUITES, "quick", Suite({"first": Case(quick), "second": Case(quick)}, 2))
    monkeypatch.setattr(coverage, "BATCH", 1)
    order, study = [], coverage.simulation_study

    def noted(*arguments, **options):
        order.append((options["folder"].name, options["replications"]))
        return study(*arguments, **options)

    monkeypatch.setattr(coverage, "simulation_study", noted)
    command = ["quick", "--jobs", "1", "--folder", str(tmp_path)]
    coverage.main(command)
    table = capsys.readouterr().out
    coverage.main([*command, "--report"])

    assert order == [("first", 1), ("second", 1), ("first", 2), ("second", 2)]
    assert capsys.readouterr().out == table
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    assert [row[:3] for row in rows] == [
        ["first", "2", "0"],
        ["second", "2", "0"],
        ["**pooled**", "4", "0"],
    ]
    assert rows[0][-4] != rows[1][-4]  # their RMSE: each design has its own seed
