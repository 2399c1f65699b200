"""Observed outcomes against those that the posterior or the prior simulates."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from bayesdml._util.runtime import isolated
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.analysis.draws import as_fitted, at_most
from bayesdml.analysis.idata import posterior_outcomes, prior_draws
from bayesdml.analysis.replication import censoring_times
from bayesdml.core.problem import Problem
from bayesdml.data import Dataset
from bayesdml.estimation import Estimator
from bayesdml.report.plots import canvas

_ROWS, _DATA_SETS, _BINS = 5_000, 60, 40


def predictive(estimator: Estimator, prior: bool, ax: Axes | None) -> Axes:
    problem, likelihood = estimator.problem, estimator.problem.likelihood
    if likelihood.quasi and (prior or not likelihood.family.mean_only):
        raise ValueError(
            f"Family '{likelihood.family.name}' is a quasi-likelihood, not a distribution of the "
            "outcome, so it simulates nothing to check. Use a full likelihood for this plot."
        )
    problem = replace(problem, data=problem.data.take(canvas.sample_rows(problem.n, _ROWS)))
    data, seed = problem.data, child_seed(estimator.settings.seed, Stream.PREDICTIVE_PLOT)
    with isolated(seed):
        if likelihood.quasi or (likelihood.centre == "probability" and not prior):
            return _means(canvas.axes(ax), estimator, problem)
        if prior:
            outcomes = prior_draws(estimator, problem, _DATA_SETS)[1]
        else:
            outcomes = posterior_outcomes(estimator, problem, at_most(estimator, _DATA_SETS))
    if data.censored is not None:
        limits = censoring_times(data, outcomes.size, np.random.default_rng(seed))
        outcomes = np.minimum(outcomes, limits.reshape(outcomes.shape))
    ax = canvas.axes(ax)
    beyond = _histograms(ax, data, outcomes)
    title = f"{'Prior' if prior else 'Posterior'} predictive check"
    title += f"; {beyond:.0%} of simulated values are off the axis" * (beyond > 0.02)
    return canvas.label(ax, title, data.outcome, "share of rows")


def _histograms(ax: Axes, data: Dataset, outcomes: np.ndarray) -> float:
    """Draw them, and give the share of simulated outcomes that no bin holds."""
    edges = _edges(data.y, outcomes)
    counts = np.array([np.histogram(each, edges)[0] for each in (data.y, *outcomes)])
    observed, *simulated = shares = counts / len(data.y)
    for each in simulated:
        faint = ax.stairs(each, edges, baseline=None, color="C0", alpha=0.2)
    strong = ax.stairs(observed, edges, baseline=None, color="C1", linewidth=2)
    ax.set_ylim(0, min(ax.get_ylim()[1], 4 * observed.max()))
    if data.alternatives or len(edges) <= 11:
        places = (edges[1:] + edges[:-1]) / 2
        names = [
            canvas.wrapped(name, 14) for name in data.alternatives or map("{:g}".format, places)
        ]
        ax.set_xticks(places, names, rotation=90 * (len(data.alternatives) > 5), **canvas.PLAIN)
    elif not (data.y % 1).any():
        ax.locator_params("x", integer=True)
    canvas.legend(ax, {"observed": strong, "simulated": faint})
    return float(1 - shares[1:].sum(1).mean())


def _edges(y: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Bins over the data, stretched towards the simulations. Whole numbers are never split."""
    low, high = np.quantile(y, [0.002, 0.998], method="nearest")
    reach = np.nanquantile(outcomes, [0.002, 0.998], method="nearest")
    span = high - low or np.ptp(y)
    low, high = np.clip(reach[0], low - span, low), np.clip(reach[1], high, high + span)
    if (y % 1).any() or (outcomes[np.isfinite(outcomes)] % 1).any():
        return np.linspace(low, high, _BINS + 1)
    step = (high - low) // _BINS + 1
    return np.arange(low - 0.5, high + step, step)


def _means(ax: Axes, estimator: Estimator, problem: Problem) -> Axes:
    """For a quasi-likelihood, which claims only the mean, and a 0/1 outcome, which has no more."""
    mean_weights, y = estimator.posterior.network.weights[None], problem.data.y
    (fitted,) = as_fitted(
        estimator,
        problem,
        mean_weights,
        lambda phi, part: problem.likelihood.mean(phi, problem.rows.take(part)),
    )
    groups = np.array_split(fitted.argsort(), np.clip(problem.n // 50, 1, 15))
    x, mean, se = np.transpose(
        [(fitted[g].mean(), y[g].mean(), (y - fitted)[g].std() / len(g) ** 0.5) for g in groups]
    )
    ax.vlines(x, mean - 2 * se, mean + 2 * se, "C1")
    (points,) = ax.plot(x, mean, "o", color="C1")
    line = ax.axline((x[0], x[0]), slope=1, color="C0")
    canvas.legend(ax, {"observed ± 2 se": points, "fitted": line})
    title = f"{problem.data.outcome}: check of the mean, in groups of rows"
    return canvas.label(ax, title, "fitted mean", "observed mean")
