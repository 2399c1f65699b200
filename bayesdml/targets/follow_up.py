"""How far censored durations were followed, beyond which a target is the family's guess."""

import numpy as np

from bayesdml.core.problem import Problem
from bayesdml.families.curves import FEW_VALUES
from bayesdml.targets.levers import Lever

# A mean is taken as seen if no more than this share of durations outlast the follow-up.
_LEFT_AT_END = 0.02


def follow_up(problem: Problem, moved: Lever | None = None, value: float | None = None) -> float:
    """The longest time seen, in the rows with this value of a treatment that takes few.

    It is infinite where nothing is censored, or where nearly all durations had ended by then.
    """
    data = problem.data
    if data.censored is None:
        return np.inf
    rows = np.ones(problem.n, dtype=bool)
    if moved is not None and len(moved.observed.unique()) <= FEW_VALUES:
        same = moved.observed.cpu().numpy() == value
        rows = same if same.any() else rows
    order = np.lexsort((data.censored[rows], data.y[rows]))
    ended = ~data.censored[rows][order]
    # Kaplan and Meier's estimate of the share that is left.
    left = np.prod(1 - ended / np.arange(len(ended), 0, -1))
    return float(data.y[rows].max()) if left > _LEFT_AT_END else np.inf


def mean_is_unseen(problem: Problem, moved: Lever | None, values: tuple[float, ...] | None) -> bool:
    """Whether the mean duration, at any of these treatments, rests on time that nobody saw."""
    return any(follow_up(problem, moved, value) < np.inf for value in values or [None])
