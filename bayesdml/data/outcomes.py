"""Read the outcome: numbers, two levels, or the alternative chosen."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.data.choice import base_first
from bayesdml.data.columns import Column, as_flags, as_levels, level_labels, match_levels
from bayesdml.data.expressions import Expression
from bayesdml.data.factors import learn_factor
from bayesdml.data.quantity import Quantity, find_quantity
from bayesdml.data.text import check_text
from bayesdml.data.treatments import level_note

LevelKind = Literal["categorical", "ordinal"]

# Each level costs a varying index or a cut. An 11-point scale fits twice over.
_MAX_LEVELS = 25


def read_outcome(
    outcome: Expression, columns: Mapping[str, Column]
) -> tuple[np.ndarray, Quantity | None, list[str]]:
    """Its values, the quantity behind them if the formula transformed it, and notes."""
    name = outcome.label
    column = columns[name] if outcome.code is None else None
    if isinstance(column, pd.Categorical):
        if column.categories.dtype.kind in "fiu":  # counts or ratings stored as categories
            return np.array(column, dtype=float), None, []
        check_text(name, column.categories.tolist(), len(column), levels_allowed=False)
    factor, values = learn_factor(outcome, columns)
    if factor.levels is None:
        if factor.width != 1:
            raise ValueError(
                f"The outcome {name!r} gives {factor.width} columns; it must give one."
            )
        return values[:, 0].copy(), find_quantity(factor, columns), []
    if len(factor.levels) == 1:
        raise ValueError(
            f"The outcome {name!r} is constant: {factor.levels[0]!r} in all {len(values):,} rows."
        )
    if len(factor.levels) > 2:
        raise ValueError(
            f"The outcome {name!r} has {len(factor.levels):,} levels: {listed(factor.levels)}. It "
            "must be numbers or have two levels; for more, use family='categorical' or 'ordinal', "
            "or 'multinomial' for a choice whose alternatives have attributes."
        )
    return values.astype(float), None, [level_note(name, factor.levels)]


def read_levels(
    outcome: Expression, columns: Mapping[str, Column], kind: LevelKind, base: Any
) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
    """Each row's level by position, the levels, and a note on how they are read."""
    name = outcome.label
    if outcome.code is None:
        column = as_levels(columns[name])
    else:
        factor, values = learn_factor(outcome, columns)
        column = (
            as_levels(read_outcome(outcome, columns)[0])
            if factor.levels is None
            else pd.Categorical.from_codes(values, factor.levels)
        )
    column = column.remove_unused_categories()
    levels = level_labels(column)
    if not 2 <= len(levels) <= _MAX_LEVELS:
        raise ValueError(
            f"Family '{kind}' needs 2 to {_MAX_LEVELS} levels, but {name!r} has {len(levels):,}: "
            f"{listed(levels, 4)}. Group its values, or use a family for numbers."
        )
    if kind == "categorical":
        levels = base_first(levels, base)
        note = f"The slopes compare each level of {name!r} with {levels[0]!r}."
        return match_levels(column, levels, name).astype(float), levels, [note]
    if column.categories.dtype.kind in "fiub":
        return column.codes.astype(float), levels, []
    if outcome.code is None and not column.ordered:
        raise ValueError(
            f"Family 'ordinal' needs the order of {name!r}, which holds {listed(levels)}. Give it "
            "with pandas.Categorical(values, categories=[lowest, ..., highest], ordered=True)."
        )
    note = f"From the lowest, the levels of {name!r} are {listed(levels, _MAX_LEVELS)}."
    return column.codes.astype(float), levels, [] if column.ordered else [note]


def read_chosen_flags(outcome: Expression, columns: Mapping[str, Column]) -> np.ndarray:
    if outcome.code is None:
        return as_flags(columns[outcome.label], outcome.label)
    return as_flags(read_outcome(outcome, columns)[0], outcome.label)


def read_chosen_positions(
    column: Column, name: str, alternatives: tuple[str, ...], available: np.ndarray
) -> np.ndarray:
    """Read an array outcome given as positions 0..J-1 or as the alternatives' names."""
    by_name = isinstance(column, pd.Categorical) and column.categories.dtype.kind not in "fiu"
    levels = alternatives if by_name else tuple(map(str, range(len(alternatives))))
    try:
        positions = match_levels(column, levels, name)
    except ValueError as error:
        raise ValueError(
            f"{name!r} must give the chosen alternative as one of {listed(levels, 20)}; it holds "
            f"{listed(pd.unique(column))}."
        ) from error
    absent = ~available[np.arange(len(positions)), positions]
    if absent.any():
        raise ValueError(
            f"{name!r} chooses an unavailable alternative in {counted(int(absent.sum()), 'case')}, "
            f"first at position {absent.argmax()}. Correct the choice or its availability."
        )
    return positions
