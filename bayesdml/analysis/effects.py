"""Each row's effect on the mean outcome."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.analysis.prediction import Query, Unseen, for_single_rows
from bayesdml.analysis.rows import covariate_rows, reading, whole_rows, with_treatments_of
from bayesdml.core.problem import Problem
from bayesdml.core.settings import check_level
from bayesdml.estimand import State, Subject
from bayesdml.estimation import Estimator
from bayesdml.families.family import OUTCOME
from bayesdml.targets import outcomes
from bayesdml.targets.levers import Lever, SourceLever
from bayesdml.targets.selection import levers


def row_effects(
    estimator: Estimator,
    new_data: Any,
    term: str | None,
    alternative: str | None,
    offset: Any,
    level: float,
    unseen: Unseen,
) -> pd.DataFrame:
    """See `Fit.effects`."""
    check_level(level)
    if estimator.staggered:
        raise ValueError(estimator.staggered)
    model = estimator.model_of(Subject.MEAN)
    rows = problem = model.problem
    chosen, _ = levers(problem, "effects", term, alternative)
    if new_data is not None:
        _check_readable(problem, chosen)
        read = whole_rows if _reads_treatments(model, chosen) else covariate_rows
        additive = problem.likelihood.family.link == OUTCOME and unseen == "raise"
        rows = read(problem, new_data, offset, "average" if additive else unseen)
    elif offset is not None:
        raise ValueError("offset= goes with new rows; the fitted ones keep their own.")
    moved = [reading(each, rows) for each in chosen]

    def effects(phi: Tensor, part: slice) -> Tensor:
        return _effects(State(rows, phi, rows.rows.take(part), part), moved)

    query = Query(for_single_rows(model), rows.inputs, rows.data, model.unit_effects)
    ends = query.quantiles(effects, [(1 - level) / 2, (1 + level) / 2])
    table, labels = np.stack([query.estimate(effects), *ends]), ["estimate", "lower", "upper"]
    names = outcomes.labelled(problem, [each.label for each in chosen])
    return query.frame(table, labels, names if len(names) > 1 else None)


def _effects(state: State, moved: Sequence[Lever]) -> Tensor:
    """The rows' values of the target "ame", (..., n, terms)."""
    return outcomes.join(
        [
            outcomes.change(state, each, *each.two_values[::-1])
            if each.two_values
            else outcomes.derivative(state, each, each.read(state))[1]
            for each in moved
        ]
    )


@torch.no_grad()
def _reads_treatments(model: Estimator, chosen: Sequence[Lever]) -> bool:
    """Whether a row's effect depends on the treatments that it got."""
    problem, phi = model.problem, model.splits[0].phi
    own, borrowed = (
        _effects(State(rows, phi, rows.rows, slice(None)), [reading(each, rows) for each in chosen])
        for rows in (problem, with_treatments_of(problem, problem, 0))
    )
    return not bool(((own - borrowed).abs() <= 1e-6 * own.abs().mean(0)).all())


def _check_readable(problem: Problem, chosen: Sequence[Lever]) -> None:
    names = {each.name for each in chosen if isinstance(each, SourceLever)}
    if lost := names & set(problem.data.attributes):
        raise ValueError(
            f"New cases keep only the formula's transforms of {listed(lost)}, so their effects "
            "cannot be had. Compare fit.predict at two of its values."
        )
