"""The sparse solver and the conditional logit, against dense algebra and enumeration."""

from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logsumexp
from scipy.stats import nchypergeom_fisher

from bayesdml.absorption import Units, UnitSystem, system, within
from bayesdml.absorption.conditional import condition


def random_units(rng, sizes, n):
    codes = np.column_stack([rng.permutation(np.arange(n) % size) for size in sizes])
    dummies = np.hstack([np.eye(size)[own] for size, own in zip(sizes, codes.T, strict=True)])
    return Units.of(torch.tensor(codes), tuple(sizes)), dummies


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 25), min_size=1, max_size=3), st.integers(0, 999))
def test_within_is_the_residual_of_weighted_dummies(sizes, seed):
    rng = np.random.default_rng(seed)
    units, dummies = random_units(rng, sizes, 90)
    values, weights = rng.normal(size=(90, 3)), rng.lognormal(0, 1.5, 90)
    root = np.sqrt(weights)[:, None]
    expected = values - dummies @ np.linalg.lstsq(dummies * root, values * root)[0]
    found = within(units, torch.tensor(values), torch.tensor(weights))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("direct", [0, 10**6])
def test_effects_on_two_parameters_solve_the_dense_system(direct, monkeypatch):
    monkeypatch.setattr(system, "_DENSE_ADVANTAGE", direct)
    rng = np.random.default_rng(0)
    units, dummies = random_units(rng, (9, 5, 3), 80)
    roots = rng.normal(size=(80, 2, 3))
    curvature, right = roots @ roots.transpose(0, 2, 1), rng.normal(size=(17, 2, 1))
    dense = np.einsum("ia,ikl,ib->akbl", dummies, curvature, dummies).reshape(34, 34) + np.eye(34)
    own = UnitSystem(units, torch.tensor(curvature), torch.ones(17, 2).double())
    found = own.solve(torch.tensor(right)).flatten()
    np.testing.assert_allclose(found, np.linalg.solve(dense, right.ravel()), atol=1e-7)


def test_setting_one_unit_aside_can_empty_another():
    codes = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1], [2, 2], [3, 2], [3, 0]])
    y = torch.tensor([1.0, 2, 3, 0, 5, 1, 1])
    live = Units.of(codes, (4, 3)).informative(y, (0.0,), torch.ones(7, dtype=torch.bool))
    assert live.tolist() == [True] * 4 + [False] * 3


def conditioned(eta, y, unit):
    """The total loss, and each row's chance and stretch."""
    found = condition(*map(torch.tensor, (eta, y, unit)))
    odds = eta + found.offset.numpy()
    loss = (np.logaddexp(0, odds) - y * odds).sum() + float(found.loss.sum())
    return loss, expit(odds), found.stretch.numpy()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=4),
    st.integers(0, 999),
    st.sampled_from([2, 200]),
)
def test_conditional_logit_matches_enumeration(sizes, seed, spread):
    rng, unit = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    eta, y = rng.normal(8 * unit, spread), rng.integers(2, size=len(unit)).astype(float)
    loss, chances = 0.0, []
    for own in (unit == g for g in range(len(sizes))):
        picks = combinations(range(own.sum()), int(y[own].sum()))
        outcomes = np.array([np.isin(range(own.sum()), pick) for pick in picks])
        total = logsumexp(outcomes @ eta[own])
        loss += total - y[own] @ eta[own]
        chances.append(np.exp(outcomes @ eta[own] - total) @ outcomes)
    found = conditioned(eta, y, unit)
    assert found[0] == pytest.approx(loss, abs=1e-7)
    np.testing.assert_allclose(found[1], np.concatenate(chances), atol=1e-9)


@pytest.mark.parametrize(("size", "events"), [(40, 3), (60, 30), (3_000, 900)])
def test_large_units_follow_fishers_hypergeometric_law(size, events):
    treated, y = np.arange(size) % 3 == 0, 1.0 * (np.arange(size) < events)
    law = nchypergeom_fisher(size, treated.sum(), events, np.exp(0.2))
    _, chances, stretch = conditioned(0.2 * treated, y, np.zeros(size, dtype=int))
    assert chances[treated].sum() == pytest.approx(law.mean(), rel=1e-6)
    spread = chances * (1 - chances) * stretch
    variance = spread[treated].sum() * spread[~treated].sum() / spread.sum()
    assert variance == pytest.approx(law.var(), rel=2e-3)
