"""Schema of a pandas index or column."""

from typing import Any

import numpy as np
import pandas as pd

from bayesdml.storage.tree import Tree


def pack_index(index: pd.Index) -> Tree:
    names = [_primitive(name) for name in index.names]
    if isinstance(index, pd.RangeIndex):
        return {"names": names, "range": [index.start, index.stop, index.step]}
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    packed = [pack_values(level) for level in levels]
    return {"names": names, "levels": packed}


def unpack_index(meta: Tree) -> pd.Index:
    if "range" in meta:
        return pd.RangeIndex(*meta["range"], name=meta["names"][0])
    levels = [unpack_values(level) for level in meta["levels"]]
    if len(levels) == 1:
        return levels[0].rename(meta["names"][0])
    return pd.MultiIndex.from_arrays(levels, names=meta["names"])


def pack_values(values: pd.Index) -> Tree:
    """One column or index level: its kind, and its values as `numbers`."""
    meta: Tree
    if isinstance(values, pd.CategoricalIndex):
        levels = pack_values(values.categories)
        meta, numbers = (
            {"kind": "levels", "levels": levels, "ordered": values.ordered},
            values.codes,
        )
    elif isinstance(values, pd.DatetimeIndex):
        zone = None if values.tz is None else str(values.tz)
        meta, numbers = {"kind": "dates", "unit": values.unit, "zone": zone}, values.asi8
    elif isinstance(values, pd.TimedeltaIndex):
        meta, numbers = {"kind": "durations", "unit": values.unit}, values.asi8
    elif isinstance(values, pd.PeriodIndex):
        meta, numbers = {"kind": "periods", "frequency": values.freqstr}, values.asi8
    elif values.to_numpy().dtype.kind in "fiub":
        meta, numbers = {"kind": "numbers"}, values.to_numpy()
    else:
        numbers, distinct = pd.factorize(values)
        meta = {"kind": "objects", "values": [_primitive(value) for value in distinct.tolist()]}
    return {**meta, "numbers": np.asarray(numbers)}


def unpack_values(meta: Tree) -> pd.Index:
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
            return pd.Index(meta["values"]).take(numbers, allow_fill=True, fill_value=np.nan)
    return pd.Index(numbers)


def _primitive(value: Any) -> Any:
    return value if value is None or isinstance(value, str | int | float) else str(value)
