"""Find a treatment that was assigned to groups of rows which the covariates identify.

A kind of school and a teacher's years of experience all but name a class. A network that may learn
each class finds little overlap, though classes were assigned at random. The sign is that T's mean
jumps at every value of a numeric covariate, as no effect of that covariate would. Evidence is then
counted by group.
"""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch

from bayesdml.core.problem import Problem
from bayesdml.data import Dataset
from bayesdml.data.jumps import squared_jumps
from bayesdml.network import WeightedLoss

# With fewer groups, or smaller ones, a network has nothing to gain from telling them apart.
_LEAST_GROUPS, _LEAST_SIZE = 20, 3
# Over this many values a trend moves T's mean by under 5% of its variance from one to the next.
_LEAST_VALUES, _LEAST_JUMP = 12, 0.08
# Squared jumps must be this many times those of sampling noise, which 20 of them never are.
_NOISE_MARGIN = 2.0
# Arbitrary budgets: the columns that are paired, and the rows that show a column never repeats.
_MAX_COLUMNS, _SAMPLE_ROWS = 8, 5_000


@dataclass(frozen=True)
class Assignment:
    """The source `columns` whose values name the groups, and each row's group as a code."""

    columns: tuple[str, ...]
    codes: np.ndarray


_found: WeakKeyDictionary[Dataset, Assignment | None] = WeakKeyDictionary()


def assignment(data: Dataset) -> Assignment | None:
    """The groups, if one or two covariates name them and the user has not given clusters."""
    if data not in _found:
        _found[data] = _search(data) if _is_plain(data) else None
    return _found[data]


def with_groups_clustered(data: Dataset) -> Dataset:
    """Make the groups clusters if no treatment varies within them, with a note."""
    groups = assignment(data)
    if groups is None:
        return data
    # One column alone may do, and its groups are the larger.
    alone = Assignment(groups.columns[-1:], pd.factorize(data.columns[groups.columns[-1]])[0])
    groups = next((each for each in (alone, groups) if _is_constant(data.t, each.codes)), None)
    if groups is None:
        return data
    note = (
        f"The treatment is the same within each of {groups.codes.max() + 1:,} groups of "
        f"{' and '.join(groups.columns)}, so errors are clustered by them; cluster= changes that."
    )
    return replace(data, cluster=pd.factorize(groups.codes)[0], notes=(*data.notes, note))


def learning_objective(problem: Problem) -> WeightedLoss:
    """The problem's row-by-row objective, with any such groups as its clusters."""
    groups = assignment(problem.data)
    if groups is None:
        return problem.objective
    return replace(problem.objective, cluster=torch.tensor(groups.codes, device=problem.device))


def _is_constant(t: np.ndarray, codes: np.ndarray) -> bool:
    return bool((t == t[np.unique(codes, return_index=True)[1]][codes]).all())


def _is_plain(data: Dataset) -> bool:
    return data.cluster is None and data.units is None and data.t.ndim == 2


def _search(data: Dataset) -> Assignment | None:
    codes, numeric = {}, []
    for name, columns in data.sources.items():
        if columns and name in data.columns:
            column = data.columns[name]
            if column.iloc[:_SAMPLE_ROWS].nunique() < 0.9 * min(len(column), _SAMPLE_ROWS):
                codes[name] = pd.factorize(column, sort=True)[0]
                if len(columns) == 1 and codes[name].max() + 1 >= _LEAST_VALUES:
                    numeric.append(name)
    partners = sorted(codes, key=lambda name: -codes[name].max())[:_MAX_COLUMNS]
    found, most = None, _LEAST_JUMP
    for along in numeric[:_MAX_COLUMNS]:
        count = codes[along].max() + 1
        for other in None, *(name for name in partners if name != along):
            cells = codes[along] + (0 if other is None else codes[other] * count)
            joint, names = pd.factorize(cells, sort=True)
            if (jump := _jump(data.t, joint, np.diff(names // count) == 0)) > most:
                found, most = Assignment((along,) if other is None else (other, along), joint), jump
    return found


def _jump(t: np.ndarray, codes: np.ndarray, adjacent: np.ndarray) -> float:
    """The share of T's variance that neighbouring groups do not share, beyond sampling noise."""
    sizes = np.bincount(codes)
    if adjacent.sum() < _LEAST_GROUPS or len(sizes) > len(t) / _LEAST_SIZE:
        return 0.0
    shares = []
    for column in t.T:
        squares, precision, noise = squared_jumps(column, codes)
        squares, precision = squares[adjacent], precision[adjacent]
        # The largest jumps may be real steps.
        usual = squares <= np.quantile(squares, 0.9)
        excess = (squares[usual] - _NOISE_MARGIN * noise).sum() / (2 * precision[usual].sum())
        shares.append(excess / column.var())
    return max(shares)
