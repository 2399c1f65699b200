"""Schema of a pandas index or column."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from bayesdml.data.zones import zone_name
from bayesdml.storage.tree import Tree

# Labels that are rebuilt from their text. A subclass comes before its parent.
_FROM_TEXT: dict[str, tuple[type, Any]] = {
    "timestamp": (datetime, pd.Timestamp),
    "date": (date, date.fromisoformat),
    "time": (time, time.fromisoformat),
    "duration": (timedelta, pd.Timedelta),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
}


def pack_index(index: pd.Index) -> Tree:
    names = [_pack_label(name) for name in index.names]
    if isinstance(index, pd.RangeIndex):
        return {"names": names, "range": [index.start, index.stop, index.step]}
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    packed = [pack_values(level) for level in levels]
    return {"names": names, "levels": packed}


def unpack_index(meta: Tree) -> pd.Index:
    names = [_unpack_label(name) for name in meta["names"]]
    if "range" in meta:
        return pd.RangeIndex(*meta["range"], name=names[0])
    levels = [unpack_values(level) for level in meta["levels"]]
    if len(levels) == 1:
        return levels[0].set_names(names)
    return pd.MultiIndex.from_arrays(levels, names=names)


def pack_values(values: pd.Index) -> Tree:
    """One column or index level: its kind, and its values as `numbers`."""
    meta: Tree
    if isinstance(values, pd.IntervalIndex):
        ends = {"left": pack_values(values.left), "right": pack_values(values.right)}
        return {"kind": "intervals", "closed": values.closed, **ends}
    if isinstance(values, pd.CategoricalIndex):
        levels = pack_values(values.categories)
        meta, numbers = (
            {"kind": "levels", "levels": levels, "ordered": values.ordered},
            values.codes,
        )
    elif isinstance(values, pd.DatetimeIndex):
        # A zone with no name, such as the machine's local one, keeps its instants in UTC.
        zone = None if values.tz is None else zone_name(values.tz) or "UTC"
        meta, numbers = {"kind": "dates", "unit": values.unit, "zone": zone}, values.asi8
    elif isinstance(values, pd.TimedeltaIndex):
        meta, numbers = {"kind": "durations", "unit": values.unit}, values.asi8
    elif isinstance(values, pd.PeriodIndex):
        meta, numbers = {"kind": "periods", "frequency": values.freqstr}, values.asi8
    elif values.to_numpy().dtype.kind in "fiub" and (
        values.dtype.kind == "f" or not values.hasnans
    ):
        meta, numbers = {"kind": "numbers"}, values.to_numpy()
    else:
        numbers, distinct = pd.factorize(values)
        meta = {"kind": "objects", "values": [_pack_label(value) for value in distinct.tolist()]}
    return {**meta, "numbers": np.asarray(numbers)}


def unpack_values(meta: Tree) -> pd.Index:
    if meta["kind"] == "intervals":
        left, right = unpack_values(meta["left"]), unpack_values(meta["right"])
        return pd.IntervalIndex.from_arrays(left, right, closed=meta["closed"])
    numbers = np.array(meta["numbers"])
    match meta["kind"]:
        case "levels":
            levels = unpack_values(meta["levels"])
            return pd.Index(pd.Categorical.from_codes(numbers, levels, ordered=meta["ordered"]))
        case "dates":
            dates = pd.DatetimeIndex(numbers.view(f"datetime64[{meta['unit']}]"))
            return dates.tz_localize("UTC").tz_convert(meta["zone"])
        case "durations":
            return pd.Index(numbers.view(f"timedelta64[{meta['unit']}]"))
        case "periods":
            return pd.PeriodIndex.from_ordinals(numbers, freq=meta["frequency"])
        case "objects":
            labels = [_unpack_label(value) for value in meta["values"]]
            distinct = pd.Index(labels, tupleize_cols=False)
            if distinct.dtype.kind in "iub" and (numbers < 0).any():
                distinct = pd.Index(pd.array(labels))  # a nullable type, which can hold the gaps
            return distinct.take(numbers, allow_fill=(numbers < 0).any(), fill_value=np.nan)
    return pd.Index(numbers)


def _pack_label(value: Any) -> Any:
    """A JSON value, or [kind, content]. An object of any other class is kept as its text."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return ["tuple", [_pack_label(part) for part in value]]
    if isinstance(value, pd.Interval):
        return ["interval", [_pack_label(part) for part in (value.left, value.right, value.closed)]]
    if isinstance(value, bytes):
        return ["bytes", value.hex()]
    kind = next((kind for kind, (cls, _) in _FROM_TEXT.items() if isinstance(value, cls)), None)
    return str(value) if kind is None else [kind, str(value)]


def _unpack_label(saved: Any) -> Any:
    match saved:
        case ["tuple", parts]:
            return tuple(map(_unpack_label, parts))
        case ["interval", parts]:
            return pd.Interval(*map(_unpack_label, parts))
        case ["bytes", text]:
            return bytes.fromhex(text)
        case [kind, text]:
            return _FROM_TEXT[kind][1](text)
    return saved
