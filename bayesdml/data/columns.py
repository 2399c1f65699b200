"""Reduce any column to numbers, booleans, dates, durations or levels."""

import re
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.data.text import (
    FEW_LEVELS,
    check_spelling,
    check_text,
    label,
    placeholders_last,
    yes_no_meanings,
)

Column: TypeAlias = np.ndarray | pd.Categorical

_CODE = re.compile(r"0|-?[1-9][0-9]{0,8}")
_NUMBER_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


def as_column(values: Any, name: str) -> Column:
    """Convert without judging: missing values stay, and numbers are not copied."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiubMm":
        return _as_vector(np.asarray(values), name)
    series = pd.Series(_as_vector(values, name), copy=False)
    if getattr(getattr(series.dtype, "pyarrow_dtype", None), "ordered", False):
        series = series.array.__arrow_array__().to_pandas()
    if isinstance(series.dtype, pd.CategoricalDtype):
        return _with_numeric_codes(_without_blanks(series.array))
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.dt.to_timestamp().to_numpy()
    content = pd.api.types.infer_dtype(series, skipna=True)
    if content == "integer" and not series.hasnans:
        whole = pd.to_numeric(series.to_numpy())  # stays objects only beyond 64 bits
        return whole.astype(float) if whole.dtype == object else whole
    if content in _NUMBER_OBJECTS:
        return series.to_numpy(dtype=float, na_value=np.nan)
    if content in ("date", "datetime", "datetime64"):
        return pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy()
    if content in ("timedelta", "timedelta64"):
        return pd.to_timedelta(series).to_numpy()
    first = series.dropna().iloc[:1].tolist()
    if content == "complex" or not all(map(pd.api.types.is_scalar, first)):
        raise TypeError(
            f"Column {name!r} holds {type(first[0]).__name__} values. Each cell must be a real "
            "number, a boolean, a date or text; give each part a column of its own."
        )
    codes, distinct = pd.factorize(series)
    levels = distinct.tolist()
    order = sorted(range(len(levels)), key=lambda code: str(levels[code]))
    column = pd.Categorical.from_codes(codes, pd.Index(levels))
    return _without_blanks(column.reorder_categories(column.categories[order]))


def as_labels(values: Any, name: str) -> Column:
    """Like `as_column`, for identifiers, which must stay distinct however large they are."""
    column = as_column(values, name)
    if not isinstance(column, np.ndarray) or column.dtype.kind != "f":
        return column
    largest = np.abs(column[np.isfinite(column)]).max(initial=0)
    if largest < 2.0 ** (np.finfo(column.dtype).nmant + 1):
        return column
    if values.dtype.kind == "f":
        raise ValueError(
            f"Column {name!r} holds identifiers as floats up to {largest:.3g}, where neighbouring "
            "ones have become equal. Read it as text, or as pandas' 'Int64' if it has gaps."
        )
    return pd.Categorical.from_codes(*pd.factorize(values))


def is_missing(column: Column) -> np.ndarray:
    return np.asarray(pd.isna(column))


def is_unusable(column: Column) -> np.ndarray:
    """Mark missing and infinite values."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return ~np.isfinite(column)
    return is_missing(column)


def tidy(column: Column, name: str) -> Column:
    """Settle the levels of a complete column: those in use, with "no" before "yes"."""
    if isinstance(column, np.ndarray):
        return column
    used = np.bincount(column.codes, minlength=len(column.categories))
    column, counts = column.set_categories(column.categories[used > 0]), used[used > 0]
    levels = column.categories.tolist()
    if all(isinstance(level, bool) for level in levels):
        return np.array(levels, dtype=bool)[column.codes]
    meanings = yes_no_meanings(levels)
    if meanings is None:
        check_spelling(name, levels)
        is_text = column.categories.dtype.kind not in "fiuMm" and not column.ordered
        return column.reorder_categories(placeholders_last(levels)) if is_text else column
    present = np.unique(meanings)
    commonest = [label(levels[np.argmax(counts * (meanings == one))]) for one in present]
    return pd.Categorical.from_codes(np.searchsorted(present, meanings)[column.codes], commonest)


def as_levels(column: Column) -> pd.Categorical:
    return column if isinstance(column, pd.Categorical) else pd.Categorical(column)


def level_labels(column: pd.Categorical) -> tuple[str, ...]:
    return tuple(label(level) for level in column.categories.tolist())


def match_levels(column: Column, levels: tuple[str, ...], name: str) -> np.ndarray:
    """Give each row's position in the fitted `levels`, refusing any other value."""
    column = as_levels(column)
    arrived = level_labels(column)
    positions = {level: position for position, level in enumerate(levels)}
    meanings = yes_no_meanings(levels)
    if meanings is not None:
        for level in arrived:
            meaning = [level == "1"] if level in ("0", "1") else yes_no_meanings([level])
            if meaning is not None and meaning[0] in meanings:
                positions[level] = meanings.tolist().index(meaning[0])
    codes = np.array([positions.get(level, -1) for level in arrived], dtype=int)[column.codes]
    if (codes < 0).any():
        unseen = [arrived[code] for code in np.unique(column.codes[codes < 0])]
        raise ValueError(
            f"Column {name!r} has levels the fit has not seen, in "
            f"{counted(int((codes < 0).sum()), 'row')}: {listed(unseen)}. "
            f"The fitted levels are {listed(levels, 20)}."
        )
    return codes


def kind_of(column: Column) -> str:
    if isinstance(column, pd.Categorical):
        return "levels"
    return {"M": "dates", "m": "durations", "b": "booleans"}.get(column.dtype.kind, "numbers")


def as_numbers(column: Column, name: str) -> np.ndarray:
    """Give float64 values; dates count days from 1970-01-01, and durations count days."""
    if isinstance(column, pd.Categorical):
        levels = column.categories.tolist()
        if column.categories.dtype.kind in "fiu":
            return np.asarray(column, dtype=float)
        check_text(name, levels, len(column), levels_allowed=False)
        raise TypeError(f"Column {name!r} must hold numbers; it holds text: {listed(levels, 4)}.")
    if column.dtype.kind == "M":
        column = column - np.datetime64("1970-01-01")
    if column.dtype.kind == "m":
        return column / np.timedelta64(1, "D")
    return column.astype(float, copy=False)


def as_flags(column: Column, name: str) -> np.ndarray:
    """Read a column of 0/1, booleans or yes/no."""
    if isinstance(column, pd.Categorical) and column.categories.dtype.kind not in "fiu":
        column = as_levels(tidy(column, name))
        meanings = yes_no_meanings(column.categories.tolist())
        if meanings is not None:
            return meanings[column.codes]
    values = np.asarray(column)
    other = (values != 0) & (values != 1)
    if other.any():
        raise ValueError(
            f"{name!r} must be 0/1, True/False or yes/no; found {listed(pd.unique(values[other]))} "
            f"in {counted(int(other.sum()), 'row')}."
        )
    return values.astype(bool)


def _as_vector(values: Any, name: str) -> Any:
    if values.ndim != 1:
        raise TypeError(f"Column {name!r} holds arrays; give each part a column of its own.")
    return values


def _with_numeric_codes(column: pd.Categorical) -> pd.Categorical:
    """A few declared categories named "0", "1", … are codes, and not numbers stored as text."""
    levels = column.categories.tolist()
    coded = all(isinstance(level, str) and _CODE.fullmatch(level) for level in levels)
    return column.rename_categories(int) if coded and len(levels) <= FEW_LEVELS else column


def _without_blanks(column: pd.Categorical) -> pd.Categorical:
    """A spreadsheet's empty cell often arrives as empty text."""
    blanks = [
        level
        for level in column.categories.tolist()
        if isinstance(level, str) and not level.strip()
    ]
    return column.set_categories(column.categories.drop(blanks)) if blanks else column
