"""Durations up to a horizon: the chance of lasting that long, and the mean time lived by then."""

from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, State, Subject
from bayesdml.families import Rows
from bayesdml.targets.arguments import finite_numbers, number_labels
from bayesdml.targets.question import Context, question_about
from bayesdml.targets.responses import Values, exceedance, response
from bayesdml.targets.tails import require_tail

# In √time, which puts nodes where a falling hazard is steep; the error is under a part in 10,000.
_NODES = 16


@question_about(Subject.DISTRIBUTION)
def survival(
    fitted: Context, horizon: Values, t: Values | None = None, *, term: str | None = None
) -> Estimand:
    """E[P(Y > horizon | t, X)]: the share of durations that last beyond the horizon."""
    for end in _horizons(fitted.problem, "survival", horizon).tolist():
        require_tail(fitted, "survival", end)
    return replace(fitted.bind(exceedance(horizon, t, term=term)), name="survival")


@question_about(Subject.DISTRIBUTION)
def restricted_mean(
    fitted: Context, horizon: Values, t: Values | None = None, *, term: str | None = None
) -> Estimand:
    """E[min(Y, horizon) | t, X], the area under the survival curve up to the horizon.

    Unlike the mean, it asks nothing about the time after the follow-up ended.
    """
    problem = fitted.problem
    horizons = _horizons(problem, "restricted_mean", horizon)
    for end in horizons.tolist():
        require_tail(fitted, "restricted_mean", end / 2)
    points, masses = np.polynomial.legendre.leggauss(_NODES)
    roots = (points + 1) / 2

    def area(state: State, rows: Rows, end: float) -> Tensor:
        above = (state.problem.likelihood.exceedance(state.phi, rows, end * r**2) for r in roots)
        parts = (end * m * r * each for m, r, each in zip(masses, roots, above, strict=True))
        return reduce(torch.add, parts)

    def evaluate(state: State, rows: Rows) -> Tensor:
        return torch.stack([area(state, rows, end) for end in horizons.tolist()], -1)

    entries = [f"up to {text}" for text in number_labels(horizons)]
    scale = f"units of {problem.data.outcome}"
    found = response(problem, "restricted_mean", scale, evaluate, t, term, None, entries, horizons)
    return replace(found, bounds=(0.0, float(horizons.max())))


def _horizons(problem: Problem, target: str, given: Values) -> np.ndarray:
    horizons, data = finite_numbers(given, "horizon"), problem.data
    if data.y.min() < 0 or problem.likelihood.family.discrete or data.quantity:
        raise ValueError(
            f"Target '{target}' needs a duration in its own units, fitted with family='weibull', "
            f"'lognormal' or 'gamma'; this is '{problem.likelihood.family.name}' on "
            f"{data.outcome!r}."
        )
    if horizons.min() <= 0:
        raise ValueError(f"horizon must be above 0; got {given!r}.")
    return horizons
