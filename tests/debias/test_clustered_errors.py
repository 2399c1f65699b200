"""Clusters in the debiased error, in the bootstrap and in the posterior's width."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
import torch
from fixtures.samples import FORMULA, confounded, fit

from bayesdml.debias import sampling
from bayesdml.estimand import Estimand


@pytest.fixture(scope="module")
def villages():
    """100 villages of six, in which both the treatment and the outcome share a shock."""
    frame, rng = confounded(600), np.random.default_rng(1)
    frame["village"] = np.arange(600) // 6
    frame["t"] += 2 * rng.normal(size=100)[frame.village]
    frame["y"] = frame.t + 2 * rng.normal(size=100)[frame.village] + rng.normal(size=600)
    return frame, fit("y ~ t", frame, cluster="village").estimator


def test_the_bootstrap_weighs_whole_clusters(villages):
    frame, estimator = villages

    def outcome(state):
        return state.rows.y[:, None] + 0 * state.phi[..., :1]

    mean = Estimand("mean", ("mean",), "", outcome, uses_treatment=False)
    plain, _ = estimator.bootstrap.draw(mean, torch.zeros(600, 3, 1, dtype=torch.float64))
    rubin = frame.groupby("village").y.mean().std(ddof=0) / 101**0.5
    assert float(plain.std()) == pytest.approx(rubin, rel=0.07)


def test_the_posteriors_own_draws_have_the_clustered_sandwichs_width(villages):
    frame, estimator = villages
    line = smf.ols("y ~ t", frame)
    clustered = line.fit(cov_type="cluster", cov_kwds={"groups": frame.village}).bse["t"]
    assert clustered > 1.7 * line.fit().bse["t"]
    assert float(estimator.posterior.draws[..., 1].std()) == pytest.approx(clustered, rel=0.1)


def test_cross_fitted_clusters_get_the_jackknifes_variance():
    frame = confounded(240)
    frame["school"] = np.repeat(range(12), [75, 45, *[12] * 10])
    problem = fit(FORMULA, frame, cluster="school", folds=2, draws=10).estimator.problem
    moves = [frame.y[frame.school != each].mean() - frame.y.mean() for each in range(12)]
    found = sampling.covariance(problem, torch.tensor(frame[["y"]].to_numpy()))
    assert float(found) == pytest.approx(11 / 12 * np.square(moves).sum())
