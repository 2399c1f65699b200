"""The outcome at chosen treatments: its mean, index, quantiles and tail probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, Grid, OnGrid, State, Subject
from bayesdml.families import Likelihood, Rows
from bayesdml.families.curves import FEW_VALUES
from bayesdml.targets import outcomes
from bayesdml.targets.arguments import finite_numbers, number_labels
from bayesdml.targets.follow_up import follow_up
from bayesdml.targets.levers import Lever, SourceLever
from bayesdml.targets.question import Context, question_about
from bayesdml.targets.selection import lever
from bayesdml.targets.tails import require_tail

Values = float | str | Sequence[float] | Sequence[str] | np.ndarray

_GRID_POINTS = 20


@question_about(Subject.MEAN)
def mean_outcome(
    fitted: Context,
    t: Values | None = None,
    *,
    term: str | None = None,
    alternative: str | None = None,
) -> Estimand:
    """E[m(t, X)] with every row's treatment set to `t`, or left as observed."""
    problem = fitted.problem

    def mean(state: State, rows: Rows) -> Tensor:
        value = state.problem.likelihood.mean(state.phi, rows)
        return value if problem.data.alternatives else value[..., None]

    found = response(
        problem, "mean_outcome", outcomes.scale(problem), mean, t, term, alternative, None, [np.inf]
    )
    return replace(found, bounds=outcomes.mean_bounds(problem), linear_in="mean")


@question_about(Subject.MEAN)
def dose_response(
    fitted: Context,
    grid: Values | None = None,
    *,
    term: str | None = None,
    alternative: str | None = None,
) -> Estimand:
    """The curve t ↦ E[m(t, X)], with pointwise intervals and a simultaneous band.

    The default grid has 20 points from the treatment's 5th to its 95th percentile, or all its
    values if it has few.
    """
    moved = lever(fitted.problem, "dose_response", term, alternative)
    if grid is None:
        grid = _default_grid(moved)
    curve = fitted.bind(mean_outcome(grid, term=term, alternative=alternative))
    return replace(curve, name="dose_response", simultaneous=True)


@question_about(Subject.DISTRIBUTION)
def mean_index(fitted: Context, t: Values | None = None, *, term: str | None = None) -> Estimand:
    """E[α(X) + β(X)·t] on the link scale. For `tobit` it is the mean latent outcome."""
    likelihood = _scalar_outcome(fitted.problem, "mean_index").likelihood

    def index(state: State, rows: Rows) -> Tensor:
        return state.problem.likelihood.index(state.phi, rows)[..., None]

    found = response(fitted.problem, "mean_index", likelihood.family.link, index, t, term)
    return replace(found, linear_in="index")


@question_about(Subject.DISTRIBUTION)
def quantile(
    fitted: Context, q: Values, t: Values | None = None, *, term: str | None = None
) -> Estimand:
    """E[Q_q(Y | t, X)]: each row's conditional q quantile, averaged over the rows."""
    problem, levels = _scalar_outcome(fitted.problem, "quantile"), finite_numbers(q, "q")
    own = [problem.likelihood.quantile(fitted.state.phi, problem.rows, q) for q in levels.tolist()]
    for each in own:
        require_tail(fitted, "quantile", each)
    typical = [float(each.mean()) for each in own]
    found = _per_level(problem, "quantile", Likelihood.quantile, "q=", levels, typical, t, term)
    support = problem.likelihood.family.support
    note = "'quantile' averages each row's own quantile; it is not that of the pooled outcomes."
    return replace(found, bounds=(support.lower, support.upper), notes=(note,))


@question_about(Subject.DISTRIBUTION)
def exceedance(
    fitted: Context, threshold: Values, t: Values | None = None, *, term: str | None = None
) -> Estimand:
    """E[P(Y > threshold | t, X)]: the share of outcomes above the threshold."""
    problem = _scalar_outcome(fitted.problem, "exceedance")
    levels, prefix = finite_numbers(threshold, "threshold"), f"{problem.data.outcome}>"
    for level in levels.tolist():
        require_tail(fitted, "exceedance", level)
    found = _per_level(
        problem, "exceedance", Likelihood.exceedance, prefix, levels, levels, t, term
    )
    return replace(found, scale="probability", bounds=(0.0, 1.0))


def response(
    problem: Problem,
    name: str,
    scale: str,
    evaluate: Callable[[State, Rows], Tensor],
    t: Values | None,
    term: str | None,
    alternative: str | None = None,
    entries: Sequence[str] | None = None,
    times: Sequence[float] | np.ndarray | None = None,
) -> Estimand:
    """The mean of `evaluate`, (..., n, entries), at each value of `t` or at the observed T.

    Unless they are named, the entries are the outcome or a choice's shares. `times` is how far
    along a duration each entry looks, for marking those past the follow-up.
    """
    entries = entries or problem.data.alternatives

    def unseen(names: Sequence[str], moved: Lever | None, value: float | None) -> list[str]:
        if times is None or problem.data.censored is None:
            return []
        end = follow_up(problem, moved, value)
        return [name for name, time in zip(names, times, strict=True) if time > end]

    if t is None:
        if term is not None or alternative is not None:
            raise ValueError(f"Target '{name}': term= and alternative= go with a value for t.")
        terms = tuple(entries) or ("as observed",)
        late = frozenset(unseen(terms, None, None))
        return Estimand(
            name, terms, scale, lambda state: evaluate(state, state.rows), extrapolated=late
        )
    moved = lever(problem, name, term, alternative)
    grid, labels, beyond = settings(moved, t, "t")

    by_value = [[f"{label}: {entry}" for entry in entries] or [label] for label in labels]
    flagged = (
        each if label in beyond else unseen(each, moved, value)
        for label, each, value in zip(labels, by_value, grid, strict=True)
    )
    return Estimand(
        name,
        tuple(each for group in by_value for each in group),
        scale,
        OnGrid(lambda state, values: evaluate(state, state.at(moved.set(state, values))), grid),
        uses_treatment=moved.leaves_some,
        overwrites=moved.overwrites,
        extrapolated=frozenset().union(*flagged),
        grid=None if moved.levels else Grid.of(moved.label, product(grid, entries or [""])),
    )


def settings(
    moved: Lever, values: Values, argument: str
) -> tuple[np.ndarray, tuple[str, ...], frozenset[str]]:
    """The checked values of a lever, their labels, and the labels of those outside the data."""
    grid = moved.parse(values, argument)
    labels = tuple(f"{moved.label}={text}" for text in moved.texts(grid))
    outside = zip(labels, moved.outside(grid), strict=True)
    return grid, labels, frozenset(label for label, flag in outside if flag)


def _default_grid(moved: Lever) -> Values:
    if isinstance(moved, SourceLever) and moved.source.schema.levels:
        return moved.texts(np.array(moved.levels))
    values = moved.observed.unique()
    if moved.levels or len(values) <= FEW_VALUES:
        return values.tolist()
    return np.linspace(*moved.span(0.05, "grid"), _GRID_POINTS)


def _per_level(
    problem: Problem,
    name: str,
    method: Callable[[Likelihood, Tensor, Rows, float], Tensor],
    prefix: str,
    levels: np.ndarray,
    times: Sequence[float] | np.ndarray,
    t: Values | None,
    term: str | None,
) -> Estimand:
    def evaluate(state: State, rows: Rows) -> Tensor:
        likelihood = state.problem.likelihood
        return torch.stack([method(likelihood, state.phi, rows, q) for q in levels.tolist()], -1)

    entries = [prefix + text for text in number_labels(levels)]
    scale = problem.data.outcome if problem.data.quantity else "outcome"
    return response(problem, name, scale, evaluate, t, term, entries=entries, times=times)


def _scalar_outcome(problem: Problem, target: str) -> Problem:
    if problem.data.alternatives:
        raise ValueError(
            f"Target '{target}' needs a numeric outcome, and this one is a choice or a level. Use "
            "targets.mean_outcome for the shares."
        )
    return problem
