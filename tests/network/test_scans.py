"""Structure that no main effect gives away, and noise that must not pass for structure."""

import numpy as np
import pytest
import torch

from bayesdml import families
from bayesdml.families import Rows
from bayesdml.network import Activations, WeightedLoss, Wiring, fit_inputs, train
from bayesdml.network.levels import factor_levels
from bayesdml.network.search.gains import bears_out

CPU = torch.device("cpu")
SHAPES = {
    "pair of steps": lambda x: 1.0 * ((x[:, 2] > 0.1) ^ (x[:, 7] > -0.1)),
    "rule": lambda x: 1.5 * ((x[:, 1] < 0) & (x[:, 4] > -0.3) & (x[:, 9] < 0.4)),
    "surface": lambda x: np.sin(2.5 * x[:, 3]) * np.sin(2.5 * x[:, 8]),
    "long sum": lambda x: 0.45 * np.cos(1.2 * (x[:, 1] - x[:, 5] + x[:, 6] + x[:, 10])),
}


def fitted(x, y, thorough=True):
    mapped, rows = fit_inputs(x), Rows(torch.tensor(y), torch.zeros(len(y), 0).double())
    likelihood = families.bind(
        families.resolve("normal"), rows, outcome="y", terms=[], fixed={"scale": 1.0}
    )
    inputs = mapped(x, CPU)
    wiring = Wiring((tuple(range(len(inputs))),), mapped.curved, mapped.heavy)
    network, _ = train(WeightedLoss(likelihood, rows), Activations(inputs), wiring, None, thorough)
    return network(inputs)[:, 0].numpy()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_scan_finds_what_greedy_search_does_not(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 12))
    truth = SHAPES[shape](x)
    y = truth + rng.normal(size=1500)
    scanned, greedy = (np.std(fitted(x, y, thorough) - truth) for thorough in (True, False))
    assert scanned < 0.45 * truth.std()
    assert scanned < 0.7 * greedy


def test_the_luck_of_very_noisy_rows_is_not_fitted():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4))
    y = np.exp(1.5 * x[:, 0]) * rng.normal(size=2000)
    assert np.abs(fitted(x, y)).max() < 0.5 * y.std()


def test_levels_are_told_from_other_dummies():
    rng = np.random.default_rng(0)
    flag, first, second = (rng.integers(count, size=300) for count in (2, 6, 5))
    x = np.column_stack([flag, np.eye(6)[first], np.eye(5)[second]])
    runs = factor_levels(fit_inputs(x)(x, CPU), range(12))
    assert runs == [[1, 2, 3, 4, 5, 6], [7, 8, 9, 10, 11]]


def test_copies_of_one_activation_count_as_one():
    """A t-statistic of 2 is worth a log Bayes factor of 0.8, however often it is repeated."""
    line, ones = torch.tensor([1.0, -1.0] * 200).double(), torch.ones(400).double()
    copies = line.expand(24, -1)
    assert bears_out(copies, 0.1 * line, ones, 0.5)
    assert not bears_out(copies, 0.1 * line, ones, 1.5)
