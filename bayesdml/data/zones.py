"""Time zones. Dates are held in UTC, and a formula reads their parts in the column's own zone."""

from collections.abc import Iterable
from datetime import timezone, tzinfo
from typing import Any

import numpy as np
import pandas as pd

from bayesdml.data.expressions import Expression
from bayesdml.data.tables import Table


def zones_of(values: Any) -> list[tzinfo]:
    """The distinct zones of a column as the user gave it; none unless it holds aware dates."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind != "O":
        return []
    series = pd.Series(values, copy=False)
    if series.dtype.kind == "M":
        return [] if series.dt.tz is None else [series.dt.tz]
    if pd.api.types.infer_dtype(series, skipna=True) != "datetime":
        return []
    zones = (value.tzinfo for value in series.dropna() if value.tzinfo is not None)
    return list({str(zone): zone for zone in zones}.values())


def zone_name(zone: tzinfo) -> str | None:
    """A name from which pandas rebuilds the zone on any machine, if it has one."""
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, pytz's
    if type(zone).__module__.startswith("dateutil"):
        key = key or getattr(zone, "_filename", "").partition("zoneinfo/")[2]
        key = key and f"dateutil/{key}"
    if key:
        return str(key)
    offset = zone.utcoffset(None)  # None unless it is the same all year
    return None if offset is None else str(timezone(offset))


def check_zones(expressions: Iterable[Expression], table: Table) -> None:
    """Refuse new dates without a zone where the fit had one: they could be local time or UTC."""
    for expression in expressions:
        for name, zone in expression.zones.items():
            if name in table.names and not zones_of(table.column(name)):
                raise TypeError(
                    f"Column {name!r} held dates in the zone {zone} in the fit, but the new data "
                    "has no zone. Say which it is with .dt.tz_localize()."
                )
