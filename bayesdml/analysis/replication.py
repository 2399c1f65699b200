"""The world in which a fit is true: its outcomes, refits to them, and its targets' values."""

from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd
import torch

from bayesdml._util.runtime import isolated
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.analysis.draws import in_units
from bayesdml.core.sufficiency import check_size
from bayesdml.data import Dataset
from bayesdml.estimand import Subject, Target
from bayesdml.estimation import Estimator, Trainer, train_all
from bayesdml.nuisance import TreatmentLaw


def simulate(estimator: Estimator, seed: int) -> pd.Series:
    """See `Fit.simulate`."""
    data = estimator.problem.data
    y = _outcomes(estimator, data, _checked(seed))
    values = pd.Categorical.from_codes(y.astype(int), data.alternatives) if data.alternatives else y
    return pd.Series(values, data.index.copy(), name=data.outcome)


def replicate(estimator: Estimator, seed: int) -> Estimator:
    """See `Fit.replicate`."""
    original = estimator.problem.data
    rng = np.random.default_rng(child_seed(_checked(seed), Stream.RESAMPLED_ROWS))
    rows, cluster = _resample(original, rng)
    data = replace(original.take(rows), cluster=cluster)
    y = _outcomes(
        estimator,
        data,
        child_seed(seed, Stream.RESAMPLED_OUTCOMES),
    )
    censored = data.censored
    if censored is not None:
        limits = censoring_times(original, len(y), rng)
        y, censored = np.minimum(y, limits), y > limits
    problem = replace(estimator.problem, data=replace(data, y=y, censored=censored))
    settings = replace(estimator.settings, seed=seed)
    folds = settings.folds if problem.wiring.varying else None
    check_size(problem.data, len(problem.likelihood.names), folds)
    with isolated(child_seed(seed, Stream.TRAINING)):
        known = _known_law(estimator, rows)
        return train_all(problem, Trainer(settings, estimator.architecture, known, False))


def plug_in(estimator: Estimator, target: Target) -> dict[tuple[str, str], float]:
    """See `Fit.plug_in`."""
    # Outcomes are simulated from the family, so its own mean is the true one there.
    simulated = dict(estimator.companions)
    if simulated.pop(Subject.MEAN, None):
        estimator = replace(estimator, companions=simulated)
    estimator = estimator.answering(target)
    with isolated():
        estimand = estimator.estimand(target)
        values = estimator.bootstrap.averages(estimand, estimator.posterior.network.weights[None])[
            0
        ]
    pairs = zip(estimand.terms, values.tolist(), strict=True)
    return {(estimand.name, term): value for term, value in pairs}


def _checked(seed: int) -> int:
    if isinstance(seed, bool) or not isinstance(seed, Integral) or int(seed) < 0:
        raise ValueError(f"seed must be a whole number, 0 or more; got {seed!r}.")
    return int(seed)


def _outcomes(estimator: Estimator, data: Dataset, seed: int) -> np.ndarray:
    model = estimator.model_of(Subject.DISTRIBUTION)
    problem = model.problem if data is model.problem.data else replace(model.problem, data=data)
    with isolated():
        network = model.posterior.network
        phi = network(problem.inputs)
        if model.problem.absorbed is not None:
            placed = in_units(model.unit_effects, data, network.weights[None], lambda at, _: at)
            phi = placed(phi[None], slice(None))[0]
        y = problem.likelihood.simulate(phi, problem.rows, seed)
    return y.cpu().numpy().astype(problem.data.y.dtype)


def _resample(data: Dataset, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
    """Rows, and their clusters, in which a cluster drawn twice counts as two."""
    if data.cluster is None:
        return rng.integers(len(data.y), size=len(data.y)), None
    sizes = np.bincount(data.cluster)
    members = np.split(np.argsort(data.cluster, kind="stable"), sizes.cumsum()[:-1])
    drawn = rng.integers(len(sizes), size=len(sizes))
    return np.concatenate([members[c] for c in drawn]), np.arange(len(sizes)).repeat(sizes[drawn])


def censoring_times(data: Dataset, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws from the Kaplan–Meier estimate of the censoring law, whose remainder is "never"."""
    from scipy import stats

    assert data.censored is not None
    law = stats.ecdf(stats.CensoredData.right_censored(data.y, ~data.censored)).cdf
    return np.append(law.quantiles, np.inf)[np.searchsorted(law.probabilities, rng.random(count))]


def _known_law(estimator: Estimator, rows: np.ndarray) -> TreatmentLaw | None:
    law = estimator.splits[0].law
    if law is None or not estimator.known_treatment:
        return None
    at = torch.tensor(rows, device=estimator.problem.device)
    return replace(law, centres=law.centres[:, at], chances=law.chances[:, at], scale=law.scale[at])
