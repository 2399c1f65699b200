"""A formula's factor with what it learnt from the training rows: levels, or transform state."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.data.columns import (
    Column,
    as_column,
    as_levels,
    as_numbers,
    is_unusable,
    kind_of,
    level_labels,
    match_levels,
    tidy,
)
from bayesdml.data.expressions import Expression
from bayesdml.data.text import FEW_LEVELS, check_text


@dataclass(frozen=True)
class Factor:
    """Its values are level codes of shape (n,), or numbers of shape (n, width)."""

    expression: Expression
    states: dict[str, Any]
    levels: tuple[str, ...] | None
    width: int

    def values(self, columns: Mapping[str, Column]) -> np.ndarray:
        label = self.expression.label
        parts = _evaluate(self.expression, columns, copy.deepcopy(self.states))
        if self.levels is not None:
            return match_levels(parts[0], self.levels, label)
        return _stack(parts, label)


def learn_factor(
    expression: Expression, columns: Mapping[str, Column]
) -> tuple[Factor, np.ndarray]:
    """Give the factor and its values on the training rows."""
    states: dict[str, Any] = {}
    parts = _evaluate(expression, columns, states)
    if len(parts) > 1 or kind_of(parts[0]) not in ("levels", "booleans"):
        return Factor(expression, states, None, len(parts)), _stack(parts, expression.label)
    column = as_levels(parts[0])
    declared = (expression.code or "").startswith("C(")
    if declared:
        _check_levels_occur(column, expression.label)
    elif expression.code is not None:
        column = as_levels(tidy(column, expression.label))
    if not declared and column.categories.dtype.kind not in "fiub":
        check_text(expression.label, column.categories.tolist(), len(column))
    levels = level_labels(column)
    return Factor(expression, states, levels, len(levels)), column.codes


def check_row_by_row(factor: Factor, values: np.ndarray, columns: Mapping[str, Column]) -> None:
    """Refuse code whose value for a row depends on other rows: predictions would shift."""
    expression = factor.expression
    if expression.code is None:
        return
    message = (
        f"{expression.label!r} depends on other rows, so it cannot be computed for new data. Use "
        "center() or scale(), which remember the training rows, or compute the column first."
    )
    key = values if values.ndim == 1 else values[:, 0]
    for row in {int(key.argmin()), int(key.argmax()), len(key) // 2}:
        try:
            alone = factor.values({name: columns[name][[row]] for name in expression.sources})
        except (ValueError, TypeError) as error:
            raise ValueError(message) from error
        if not np.allclose(alone, values[[row]], rtol=1e-9, atol=1e-12 * np.abs(values).max()):
            raise ValueError(message)


def _evaluate(
    expression: Expression, columns: Mapping[str, Column], states: dict[str, Any]
) -> list[Column]:
    label = expression.label
    if expression.code is None:
        return [columns[label]]
    try:
        result = expression.evaluate(columns, states)
    except Exception as error:  # the user's own function may raise anything
        for name in expression.sources:
            column = columns[name]
            if isinstance(column, pd.Categorical) and not label.startswith("C("):
                check_text(name, column.categories.tolist(), len(column), levels_allowed=False)
        raise ValueError(f"Cannot compute {label!r}: {error}") from error
    result = getattr(result, "__wrapped__", result)  # formulaic's transforms return a proxy
    if isinstance(result, dict):
        result = np.column_stack(list(result.values()))
    if not isinstance(result, pd.Series | pd.Categorical):
        result = np.asarray(result)
    rows = len(columns[expression.sources[0]])
    if result.ndim not in (1, 2) or len(result) != rows:
        raise ValueError(
            f"{label!r} must give a value for each of {rows:,} rows; it gives shape {result.shape}."
        )
    parts = [as_column(part, label) for part in ([result] if result.ndim == 1 else result.T)]
    bad = np.flatnonzero(np.any([is_unusable(part) for part in parts], axis=0))
    if bad.size:
        example = ", ".join(f"{name} = {columns[name][bad[0]]}" for name in expression.sources)
        raise ValueError(
            f"{label!r} is missing or infinite in {counted(bad.size, 'row')}, first where "
            f"{example}. Use a transform that is defined there, or remove those rows."
        )
    return parts


def _stack(parts: list[Column], label: str) -> np.ndarray:
    numbers = [as_numbers(part, label) for part in parts]
    return numbers[0][:, None] if len(numbers) == 1 else np.column_stack(numbers)


def _check_levels_occur(column: pd.Categorical, label: str) -> None:
    used = np.bincount(column.codes, minlength=len(column.categories)) > 0
    if not used.all():
        raise ValueError(
            f"{label!r} names levels that no row has: {listed(column.categories[~used])}. "
            f"The levels are {listed(column.categories[used], FEW_LEVELS)}."
        )
