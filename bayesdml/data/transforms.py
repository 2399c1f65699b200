"""The functions a formula may call without the user supplying them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdml._util.wording import listed
from bayesdml.data.columns import as_column, as_levels, level_labels, tidy
from bayesdml.data.text import label

# These learn from the training rows (a mean, knots) and apply the same values to new rows.
STATEFUL = ("center", "scale", "standardize", "poly", "bs", "cr", "cc")

ATTRIBUTES = frozenset(
    {"abs", "astype", "between", "clip", "isin", "round", "max", "mean", "median", "min", "std"}
    | {"dt", "year", "quarter", "month", "day", "dayofweek", "dayofyear", "hour"}
    | {"day_of_week", "day_of_year", "weekday", "day_name", "month_name", "days_in_month"}
    | {"is_month_start", "is_month_end", "isocalendar", "week", "minute", "second"}
    | {"days", "total_seconds"}
)


def stateful(name: str, state: dict[str, Any]) -> Any:
    from formulaic.transforms import TRANSFORMS  # slow to import, and most fits never need it

    # As in R, and as `cr` does, a spline continues past the training range instead of raising.
    defaults = {"extrapolation": "extend"} if name == "bs" else {}
    return functools.partial(TRANSFORMS[name], _state=state, **defaults)


def _categorical(values: Any, base: Any = None, levels: Sequence[Any] | None = None) -> pd.Series:
    column = as_levels(tidy(as_column(values, "C()"), "C()"))
    found = level_labels(column)
    order = list(found) if levels is None else [label(level) for level in levels]
    if stray := [level for level in found if level not in order]:
        raise ValueError(f"levels= leaves out {listed(stray)}")
    if base is not None:
        order = [label(base), *(level for level in order if level != label(base))]
    return pd.Series(column.rename_categories(found).set_categories(order))


def _identity(values: Any) -> Any:
    return values


def _base_level(reference: Any = None, base: Any = None) -> Any:
    return base if reference is None else reference


_NUMPY = {name: value for name, value in vars(np).items() if isinstance(value, np.ufunc)} | {
    name: getattr(np, name) for name in ("clip", "digitize", "isin", "round", "where", "e", "pi")
}
STATELESS: dict[str, Any] = {
    **{f"{module}.{name}": value for module in ("np", "numpy") for name, value in _NUMPY.items()},
    **{name: _NUMPY[name] for name in ("abs", "exp", "log", "log10", "log1p", "log2", "sqrt")},
    "I": _identity,
    "C": _categorical,
    "Treatment": _base_level,
    "contr.treatment": _base_level,
    "float": float,
    "int": int,
}
