"""Number the periods of a time column, whose step is read from its values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.data.columns import Column
from bayesdml.data.text import label

# Arbitrary: daily data for over five years. Tables by cohort and period grow as its square.
_MAX_PERIODS = 2_000
# Dates at least this far apart may be months, quarters or years, whose lengths vary.
_SHORTEST_MONTH = np.timedelta64(28, "D")
# In steps: what rounding leaves of a time such as 2001 + 5/12.
_ROUNDING = 0.01


@dataclass(frozen=True)
class Periods:
    """Each row's period from 0, (n,), and the periods' names in time order."""

    codes: np.ndarray
    labels: tuple[str, ...]


def read_periods(column: Column, name: str, pandas_periods: pd.PeriodDtype | None) -> Periods:
    """From numbers, dates or ordered levels. `pandas_periods` is what the dates were made from."""
    if isinstance(column, pd.Categorical):
        if column.ordered:
            column = column.remove_unused_categories()
            labels = tuple(map(label, column.categories.tolist()))
            return _checked(Periods(column.codes.astype(np.int64), labels), name)
        if column.categories.dtype.kind not in "fiubM":
            raise TypeError(
                f"time={name!r} holds text, which has no order in time: "
                f"{listed(column.categories, 4)}. Convert it with pandas.to_datetime or "
                "pandas.to_numeric, or make it an ordered Categorical."
            )
        column = np.asarray(column)
    values, codes = np.unique(column, return_inverse=True)
    if pandas_periods is not None:
        periods = pd.DatetimeIndex(values).to_period(pandas_periods.freq)
        places, labels = periods.asi8.astype(float), tuple(map(str, periods))
    elif values.dtype.kind == "M":
        places, labels = _dates(values)
    elif values.dtype.kind == "m":
        places, labels = values.astype(float), tuple(map(str, pd.TimedeltaIndex(values)))
    else:
        places, labels = values.astype(float), tuple(map(label, values.tolist()))
    found = _checked(Periods(codes, labels), name)
    steps = np.diff(places)
    if (long := np.flatnonzero(steps > steps.min() * (1 + _ROUNDING))).size:
        shortest = int(steps.argmin())
        gaps = (f"{labels[at]} to {labels[at + 1]}" for at in long)
        raise ValueError(
            f"time={name!r} has a gap for every unit: it steps from {labels[shortest]} to "
            f"{labels[shortest + 1]}, but further from {listed(gaps, 4)}. Event time counts equal "
            "steps. To count the periods that occur, whatever lies between them, pass "
            f"pandas.Categorical(data[{name!r}], ordered=True) as the column."
        )
    return found


def _dates(values: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Places in months or in days, and labels no finer than the step."""
    months = values.astype("datetime64[M]").astype(np.int64)
    if len(values) > 1 and np.diff(values).min() >= _SHORTEST_MONTH:
        steps = np.diff(months)
        # Steps of four weeks are equal in days and not in months.
        if steps.min() > 0 and (np.ptp(steps) == 0 or np.ptp(np.diff(values)).astype(int) > 0):
            finest = "datetime64[Y]" if steps.min() >= 12 else "datetime64[M]"
            return months.astype(float), tuple(map(str, values.astype(finest)))
    days = (values - values[0]) / np.timedelta64(1, "D")
    whole_days = len(values) > 1 and np.diff(days).min() > 0.9
    # Rounding takes out the hour that daylight saving adds.
    finest = "datetime64[D]" if whole_days else "datetime64[s]"
    return days.round() if whole_days else days, tuple(map(str, values.astype(finest)))


def _checked(periods: Periods, name: str) -> Periods:
    if not 2 <= len(periods.labels) <= _MAX_PERIODS:
        raise ValueError(
            f"time={name!r} has {counted(len(periods.labels), 'period')}: "
            f"{listed(periods.labels, 3)}. Difference-in-differences needs 2 to {_MAX_PERIODS:,}, "
            "with some before adoption and some after."
        )
    return periods
