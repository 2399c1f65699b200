"""Kaplan–Meier curves of censored durations, against the durations that the posterior simulates."""

from dataclasses import replace

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy import stats

from bayesdml._util.runtime import isolated
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.analysis.draws import at_most
from bayesdml.analysis.idata import posterior_outcomes
from bayesdml.core.problem import Problem
from bayesdml.estimation import Estimator
from bayesdml.report.plots import canvas
from bayesdml.targets.selection import lever

_ROWS, _DATA_SETS, _TIMES, _MOST_ARMS = 5_000, 40, 120, 4


def survival(estimator: Estimator, ax: Axes | None) -> Axes:
    """Simulated durations run in full, so they owe nothing to the observed times."""
    rows = canvas.sample_rows(estimator.problem.n, _ROWS)
    problem = replace(estimator.problem, data=estimator.problem.data.take(rows))
    data = problem.data
    assert data.censored is not None
    with isolated(child_seed(estimator.settings.seed, Stream.PREDICTIVE_PLOT)):
        simulated = posterior_outcomes(estimator, problem, at_most(estimator, _DATA_SETS))
    ax, entries = canvas.axes(ax), dict[str, Artist]()
    for number, (name, inside) in enumerate(_arms(problem).items()):
        y, colour = data.y[inside], f"C{number}"
        times = np.linspace(0, y.max(), _TIMES)
        alive = (simulated[:, inside, None] > times).mean(1)
        faint = ax.plot(times, alive.T, color=colour, alpha=0.12, linewidth=0.8)
        seen = stats.ecdf(stats.CensoredData.right_censored(y, data.censored[inside])).sf
        steps = np.append(0.0, seen.quantiles), np.append(1.0, seen.probabilities)
        (entries[f"Kaplan–Meier{name}"],) = ax.step(*steps, where="post", color=colour, linewidth=2)
        entries[f"simulated{name}"] = faint[0]
    ax.set_ylim(0, 1.02)
    canvas.legend(ax, entries)
    return canvas.label(ax, "Posterior predictive check", data.outcome, "share lasting longer")


def _arms(problem: Problem) -> dict[str, np.ndarray]:
    """The rows of each arm, if there is one treatment and it has few."""
    everyone = {"": np.ones(problem.n, dtype=bool)}
    try:
        moved = lever(problem, "predictive", None)
    except ValueError:
        return everyone
    values = moved.observed.cpu().numpy()
    arms = np.unique(values)
    if len(arms) > _MOST_ARMS:
        return everyone
    names = (f", {moved.name}={text}" for text in moved.texts(arms))
    return {name: values == arm for name, arm in zip(names, arms, strict=True)}
