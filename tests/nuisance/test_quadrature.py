"""The nodes that stand in for the treatment's and the outcome's laws."""

import numpy as np
import pytest
import torch
from numpy.polynomial.legendre import leggauss
from numpy.testing import assert_allclose
from scipy import integrate, stats

from bayesdml import families
from bayesdml.families import Rows
from bayesdml.nuisance.law import even_nodes, residual_nodes


def test_a_uniform_law_gets_the_gauss_legendre_rule():
    points, weights = map(torch.tensor, leggauss(60))
    nodes, masses, _ = residual_nodes(points[:, None], weights)
    expected_nodes, expected_weights = leggauss(7)
    assert_allclose(nodes[:, 0], expected_nodes, atol=1e-10)
    assert_allclose(masses, expected_weights / 2, atol=1e-10)


def test_seven_nodes_have_thirteen_moments_of_weighted_skewed_residuals():
    rng = np.random.default_rng(0)
    values, weights = rng.gamma(2, size=500), rng.random(500)
    nodes, masses, _ = residual_nodes(torch.tensor(values)[:, None], torch.tensor(weights))
    for power in range(14):
        expected = np.average(values**power, weights=weights)
        assert float(masses @ nodes[:, 0] ** power) == pytest.approx(expected, rel=1e-8)


def test_residuals_with_few_values_are_their_own_nodes():
    values = torch.tensor([-1.0, 0.0, 0.0, 3.0]).double()
    nodes, masses, _ = residual_nodes(values[:, None], torch.ones(4).double())
    assert_allclose(nodes[:, 0], [-1, 0, 3], atol=1e-12)
    assert_allclose(masses, [0.25, 0.5, 0.25])


def test_several_columns_keep_their_mean_and_covariance():
    values = np.random.default_rng(0).gamma(2, size=(400, 3)).cumsum(1)
    nodes, masses, _ = residual_nodes(torch.tensor(values), torch.ones(400).double())
    assert_allclose(masses @ nodes, values.mean(0))
    assert_allclose(np.cov(nodes.T, aweights=masses, ddof=0), np.cov(values.T, ddof=0))


def test_even_nodes_place_a_step():
    values = torch.tensor(np.random.default_rng(0).exponential(size=(4000, 1)))
    nodes, masses = even_nodes(values, torch.ones(4000).double(), 25)
    for cut in 0.3, 1.0, 2.0:
        assert float(masses[nodes[:, 0] > cut].sum()) == pytest.approx(np.exp(-cut), abs=0.04)


def test_censored_information_is_the_chance_of_an_event_for_an_exponential():
    """With shape 1 the hazard's gradient in η is −1, so the information is P(event)."""
    rng = np.random.default_rng(0)
    durations, ends = rng.exponential(size=20_000), rng.uniform(0, 2, 20_000)
    y, censored = torch.tensor(np.minimum(durations, ends)), torch.tensor(durations > ends)
    rows = Rows(y, y.new_zeros(len(y), 0), censored=censored)
    likelihood = families.bind(
        families.resolve("weibull"), rows, outcome="y", terms=[], fixed={"shape": 1.0}
    )
    found = likelihood.information(y.new_full((1, 1), 0.5), rows.take(slice(1)), 0, rows)
    expected = integrate.quad(stats.expon(scale=np.exp(0.5)).cdf, 0, 2)[0] / 2
    assert float(found) == pytest.approx(expected, rel=0.03)
