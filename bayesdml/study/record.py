"""What is kept of one replication: plain values only, so that it can be stored as JSON."""

import math
from typing import NamedTuple


class Row(NamedTuple):
    """One method's answer for one term. What a measurement lacks is NaN."""

    target: str
    term: str
    method: str
    estimate: float = math.nan
    se: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    truth: float = math.nan
    covered: float = math.nan


class Record(NamedTuple):
    """A replication that failed has an `error` and no rows."""

    replication: int
    rows: tuple[Row, ...] = ()
    effect_errors: tuple[tuple[str, float], ...] = ()  # (term, RMSE of θ(x) over the rows)
    seconds: float = math.nan
    warnings: tuple[str, ...] = ()
    error: str | None = None
