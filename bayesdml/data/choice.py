"""Choice data: between one row an alternative (long) and one row a case."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.data.columns import Column, as_column, as_flags, match_levels
from bayesdml.data.limits import check_cells
from bayesdml.data.tables import as_array
from bayesdml.data.text import label


@dataclass(frozen=True)
class Slots:
    """The cell of each long row in a table of cases by alternatives."""

    case: np.ndarray
    alternative: np.ndarray
    shape: tuple[int, int]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Arrange long rows as (cases, alternatives, ...), with zeros where there is no row."""
        check_cells(self.shape[0], self.shape[1] * int(np.prod(values.shape[1:])))
        wide = np.zeros((*self.shape, *values.shape[1:]), dtype=values.dtype)
        wide[self.case, self.alternative] = values
        return wide

    def available(self) -> np.ndarray:
        return self.spread(np.ones(len(self.case), dtype=bool))


@dataclass(frozen=True)
class Cases:
    """The case of each long row. Cases are numbered by first appearance."""

    ids: pd.Index
    codes: np.ndarray
    first_rows: np.ndarray

    @classmethod
    def of(cls, ids: Column, name: str) -> "Cases":
        codes, distinct = pd.factorize(ids)
        first_rows = np.unique(codes, return_index=True)[1]
        return cls(pd.Index(np.asarray(distinct), name=name), codes, first_rows)

    def per_case(self, column: Column, name: str) -> Column:
        values = column.codes if isinstance(column, pd.Categorical) else column
        varies = np.unique(self.codes[values != values[self.first_rows][self.codes]])
        if varies.size:
            raise ValueError(
                f"{name!r} must be constant within a case, but varies in "
                f"{counted(varies.size, 'case')}, first {label(self.ids[varies[0]])}. Attributes "
                "of the alternatives go before the bar."
            )
        return column[self.first_rows]

    def slots(self, column: Column, name: str, alternatives: tuple[str, ...]) -> Slots:
        positions = match_levels(column, alternatives, name)
        repeated = pd.Index(self.codes * len(alternatives) + positions).duplicated()
        if repeated.any():
            row = repeated.argmax()
            raise ValueError(
                f"A case may list each alternative once; {name!r} repeats in "
                f"{counted(repeated.sum(), 'row')}, first {alternatives[positions[row]]!r} in case "
                f"{label(self.ids[self.codes[row]])}. {self.ids.name!r} must identify one choice."
            )
        return Slots(self.codes, positions, (len(self.ids), len(alternatives)))


def chosen_positions(flags: np.ndarray, ids: pd.Index, name: str) -> np.ndarray:
    counts = flags.sum(axis=1)
    wrong = np.flatnonzero(counts != 1)
    if wrong.size:
        raise ValueError(
            f"{name!r} must mark exactly one available alternative in each case; this fails in "
            f"{counted(wrong.size, 'case')}, first {label(ids[wrong[0]])} with {counts[wrong[0]]}. "
            "If choosing nothing is possible, add it as an alternative."
        )
    return flags.argmax(axis=1).astype(float)


def base_first(alternatives: Sequence[str], base: Any) -> tuple[str, ...]:
    if len(alternatives) < 2:
        raise ValueError(f"A choice needs two or more alternatives; got {listed(alternatives)}.")
    first = alternatives[0] if base is None else label(base)
    if first not in alternatives:
        raise ValueError(
            f"base={base!r} is not among the alternatives: {listed(alternatives, 20)}."
        )
    return (first, *(name for name in alternatives if name != first))


def read_attributes(t: Any, available: Any) -> tuple[np.ndarray, np.ndarray]:
    """Copy an (n, J, K) array and its (n, J) availability; unavailable cells become zero."""
    array = as_array(t, "t")
    if array.ndim not in (2, 3) or array.dtype.kind not in "fiub":
        raise ValueError(
            "For a choice, t must be numbers of shape (cases, alternatives, attributes); got "
            f"{array.dtype} of shape {array.shape}."
        )
    check_cells(len(array), int(np.prod(array.shape[1:])))
    attributes = np.atleast_3d(array).astype(float)
    offered = np.ones(array.shape[:2], dtype=bool)
    if available is not None:
        offered = read_flag_matrix(available, "available", offered.shape)
    if not offered.any(axis=1).all():
        count = int((~offered.any(axis=1)).sum())
        raise ValueError(f"available leaves no alternative in {counted(count, 'case')}.")
    attributes[~offered] = 0
    return attributes, offered


def read_flag_matrix(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = as_array(values, name)
    if array.shape != shape:
        raise ValueError(
            f"{name} must have shape {shape}, cases by alternatives; got {array.shape}."
        )
    return as_flags(as_column(array.ravel(), name), name).reshape(shape)


def attribute_summary(attributes: np.ndarray) -> np.ndarray:
    """One number a case, which is missing or infinite if any of its attributes is."""
    return np.abs(attributes).max(axis=(1, 2), initial=0)
