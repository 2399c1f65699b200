"""The evidence update against closed forms, and factorisations that cannot fail."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from bayesdml.network.evidence import Evidence, GroupPriors, weigh
from bayesdml.network.factorise import cholesky


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def priors(group, variance, cost=-math.inf, fixed=False, design_effect=1.0):
    variance = tensor(variance)
    ones = torch.ones_like(variance)
    least, most = (variance, variance) if fixed else (1e-12 * ones, 1e6 * ones)
    costs = tensor(cost) * ones
    return GroupPriors(torch.tensor(group), variance, costs, least, most, design_effect * ones)


@pytest.mark.parametrize("design_effect", [1.0, 2.0])
def test_the_scale_reaches_the_marginal_likelihoods_maximum(design_effect):
    """With H = hI, pulls are N(0, d(h + h²v)), so v = (mean(b²)/d − h)/h²."""
    pull, variance = tensor([30.0, -12.0, 21.0, 5.0]), [1.0]
    evidence = Evidence(10 * torch.eye(4).double(), pull)
    for _ in range(10):
        found, _, weights = weigh(evidence, priors([0] * 4, variance, design_effect=design_effect))
        variance = found.tolist()
    expected = (float(pull.square().mean()) / design_effect - 10) / 100
    assert variance[0] == pytest.approx(expected)
    assert_allclose(weights, pull / (10 + 1 / expected))


@pytest.mark.parametrize(("margin", "stays"), [(-0.01, True), (0.01, False)])
def test_a_group_stays_only_if_its_bayes_factor_repays_its_cost(margin, stays):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 5)) + rng.normal(size=(40, 1))
    y = x @ [1.0, -1.0, 0.5, 0.3, -0.4] + rng.normal(size=40)
    variances = np.array([2.0, 2.0, 0.3, 0.3, 0.3])

    def log_evidence(count):
        covariance = x[:, :count] * variances[:count] @ x[:, :count].T + np.eye(40)
        return stats.multivariate_normal(cov=covariance).logpdf(y)

    cost = [-math.inf, log_evidence(5) - log_evidence(2) + margin]
    given = priors([0, 0, 1, 1, 1], [2.0, 0.3], cost, fixed=True)
    _, kept, weights = weigh(Evidence(tensor(x.T @ x), tensor(x.T @ y)), given)
    assert kept.tolist() == [True, stays]
    used = x[:, : 5 if stays else 2]
    ridge = np.linalg.solve(used.T @ used + np.diag(1 / variances[: used.shape[1]]), used.T @ y)
    assert_allclose(weights, np.pad(ridge, (0, 5 - len(ridge))), atol=1e-10)


def test_only_the_matrices_that_fail_are_changed():
    sound, singular, broken = [[4, 2], [2, 2]], [[1, 1], [1, 1]], [[4, math.nan], [math.nan, 9]]
    factors = cholesky(tensor([sound, singular, broken]))
    assert_allclose(factors[0], np.linalg.cholesky(sound), rtol=1e-15)
    assert_allclose(factors[1] @ factors[1].T, singular, atol=1e-9)
    assert_allclose(factors[2], [[2, 0], [0, 3]])


def test_duplicated_features_of_enormous_information_are_weighed():
    evidence = Evidence(torch.full((2, 2), 1e20).double(), tensor([3e20, 3e20]))
    _, _, weights = weigh(evidence, priors([0, 1], [1.0, 1.0], fixed=True))
    assert float(weights.sum()) == pytest.approx(3, rel=1e-3)
