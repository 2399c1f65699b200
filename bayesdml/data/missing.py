"""Find the rows with missing or infinite values, and refuse them or report their removal."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted
from bayesdml.data.columns import Column, as_column, is_missing, is_unusable
from bayesdml.data.tables import Table


def find_gaps(columns: Mapping[str, Column]) -> dict[str, np.ndarray]:
    """Mark the missing and infinite values, for the columns that have any."""
    masks = ((name, is_unusable(column)) for name, column in columns.items())
    return {name: mask for name, mask in masks if mask.any()}


def empty_rows(table: Table, names: tuple[str, ...]) -> np.ndarray:
    """Mark the rows in which all the named columns are missing."""
    empty = np.ones(table.length, dtype=bool)
    for name in names:
        empty &= _blank(table, name)
        if not empty.any():
            break
    return empty


def is_empty_column(table: Table, name: str) -> bool:
    return bool(_blank(table, name).all())


def describe_gaps(
    gaps: Mapping[str, np.ndarray], columns: Mapping[str, Column], index: pd.Index
) -> str:
    phrases = []
    for name, mask in list(gaps.items())[:8]:
        absent = int((is_missing(columns[name]) & mask).sum())
        counts = {"missing value": absent, "infinite value": int(mask.sum()) - absent}
        found = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        first = index[[mask.argmax()]].tolist()[0]
        phrases.append(f"{name!r} has {found} (first at row {first!r})")
    more = f"; so do {len(gaps) - 8:,} more columns" if len(gaps) > 8 else ""
    return "; ".join(phrases) + more


def _blank(table: Table, name: str) -> np.ndarray:
    try:
        return is_missing(as_column(table.column(name), name))
    except TypeError:  # a column of lists, say, which the formula may well not use
        return np.zeros(table.length, dtype=bool)
