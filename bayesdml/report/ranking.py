"""Rank fits by leave-one-out prediction, where their likelihoods are comparable."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesdml.analysis.idata import arviz, check_likelihood, to_idata
from bayesdml.core.problem import Problem
from bayesdml.estimation import Estimator


def rank(fits: Mapping[str, Estimator]) -> pd.DataFrame:
    """See `Report.loo`."""
    (first, reference), *others = ((name, each.problem) for name, each in fits.items())
    if not others:
        raise ValueError(
            "loo() ranks the fits of bayesdml.compare, and this report has one. For one fit, use "
            "az.loo(fit.to_idata(log_likelihood=True))."
        )
    for name, estimator in fits.items():
        check_likelihood(estimator.problem.likelihood)
        if estimator.posterior.calibrated:
            raise ValueError(
                f"Fit {name!r} has weights or clusters, under which leaving out one row does not "
                "measure prediction. Compare its targets, or refit without them."
            )
    for name, problem in others:
        pair = f"Fits {first!r} and {name!r}"
        if not np.array_equal(_outcomes(reference), _outcomes(problem)):
            raise ValueError(
                f"{pair} were fitted to different data ({reference.data.outcome!r} in "
                f"{reference.n:,} rows, {problem.data.outcome!r} in {problem.n:,}), so their "
                "likelihoods cannot be compared. Fit both to the same rows and outcome."
            )
        if count := np.count_nonzero(_is_probability(reference) != _is_probability(problem)):
            raise ValueError(
                f"{pair} score {count:,} rows differently: one by a probability, and the other by "
                "a density. Their likelihoods cannot be compared, but their targets can."
            )
    groups = {name: to_idata(estimator, log_likelihood=True) for name, estimator in fits.items()}
    table = arviz().compare(groups)
    # ArviZ 0.23 gives how far each fit falls short of the best, and 1.x its negative.
    return table.assign(elpd_diff=table["elpd_diff"].abs())


def _outcomes(problem: Problem) -> np.ndarray:
    """A choice is coded by position, which depends on the base alternative."""
    data = problem.data
    return np.array(data.alternatives)[data.y.astype(int)] if data.alternatives else data.y


def _is_probability(problem: Problem) -> np.ndarray:
    """The rows whose likelihood is a mass: discrete, censored, or piled up at a limit."""
    data, family = problem.data, problem.likelihood.family
    massed = np.isin(data.y, (family.support.lower, family.support.upper)) & family.builtin
    massed |= family.discrete or family.choice
    return massed if data.censored is None else massed | data.censored
