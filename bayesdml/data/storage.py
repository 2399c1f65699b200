"""Turn encoders, indexes and columns into JSON and numeric arrays, and back."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bayesdml.data.design import Design, Feature
from bayesdml.data.encoder import Encoder, Schema
from bayesdml.data.expressions import Expression, free_names, is_built_in
from bayesdml.data.factors import Factor
from bayesdml.data.wording import listed

Json: TypeAlias = dict[str, Any]
Functions: TypeAlias = Mapping[str, Callable[..., Any]]


def pack_encoder(encoder: Encoder) -> Json:
    return {
        "treatments": _pack_design(encoder.treatments),
        "covariates": _pack_design(encoder.covariates),
        "schemas": [[name, s.kind, list(s.levels)] for name, s in encoder.schemas.items()],
        "t_names": list(encoder.t_names),
        "x_names": list(encoder.x_names),
        "roles": dict(encoder.roles),
        "alternatives": list(encoder.alternatives),
        "order": list(encoder.order),
    }


def unpack_encoder(meta: Json, functions: Functions) -> Encoder:
    return Encoder(
        treatments=_unpack_design(meta["treatments"], functions),
        covariates=_unpack_design(meta["covariates"], functions),
        schemas={name: Schema(kind, tuple(levels)) for name, kind, levels in meta["schemas"]},
        t_names=tuple(meta["t_names"]),
        x_names=tuple(meta["x_names"]),
        roles=dict(meta["roles"]),
        alternatives=tuple(meta["alternatives"]),
        order=tuple(meta["order"]),
    )


def pack_index(index: pd.Index, arrays: dict[str, np.ndarray]) -> Json:
    names = [_primitive(name) for name in index.names]
    if isinstance(index, pd.RangeIndex):
        return {"names": names, "range": [index.start, index.stop, index.step]}
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    packed = [pack_values(level, f"index.{at}", arrays) for at, level in enumerate(levels)]
    return {"names": names, "levels": packed}


def unpack_index(meta: Json, arrays: Mapping[str, np.ndarray]) -> pd.Index:
    if "range" in meta:
        return pd.RangeIndex(*meta["range"], name=meta["names"][0])
    levels = [unpack_values(level, arrays) for level in meta["levels"]]
    if len(levels) == 1:
        return levels[0].rename(meta["names"][0])
    return pd.MultiIndex.from_arrays(levels, names=meta["names"])


def pack_values(values: pd.Index, key: str, arrays: dict[str, np.ndarray]) -> Json:
    """Describe one column or index level, adding its numbers to `arrays` under `key`."""
    meta: Json
    if isinstance(values, pd.CategoricalIndex):
        levels = pack_values(values.categories, f"{key}.levels", arrays)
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
    arrays[key] = np.ascontiguousarray(numbers)
    return {**meta, "key": key}


def unpack_values(meta: Json, arrays: Mapping[str, np.ndarray]) -> pd.Index:
    numbers = np.array(arrays[meta["key"]])
    match meta["kind"]:
        case "levels":
            levels = unpack_values(meta["levels"], arrays)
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


def _pack_design(design: Design) -> Json:
    return {
        "features": [[f.name, [list(part) for part in f.parts]] for f in design.features],
        "factors": [_pack_factor(factor) for factor in design.factors.values()],
    }


def _unpack_design(meta: Json, functions: Functions) -> Design:
    factors = {factor["label"]: _unpack_factor(factor, functions) for factor in meta["factors"]}
    features = (Feature(name, tuple(map(tuple, parts))) for name, parts in meta["features"])
    return Design.of(features, factors)


def _pack_factor(factor: Factor) -> Json:
    expression = factor.expression
    return {
        "label": expression.label,
        "code": expression.code,
        "inputs": [list(pair) for pair in expression.inputs.items()],
        "constants": dict(expression.constants),
        "states": _pack_state(factor.states),
        "levels": None if factor.levels is None else list(factor.levels),
        "width": factor.width,
    }


def _unpack_factor(meta: Json, functions: Functions) -> Factor:
    inputs, constants = dict(meta["inputs"]), dict(meta["constants"])
    names = [] if meta["code"] is None else free_names(meta["code"], inputs.__contains__)
    own = {
        name
        for name, called in names
        if not is_built_in(name) and (called or (name not in inputs and name not in constants))
    }
    if absent := sorted(own - set(functions)):
        raise ValueError(
            f"The saved term {meta['label']!r} uses {listed(absent)}, which is not a built-in "
            "transform. A file never supplies code; if the function is yours, pass it in again as "
            f"functions={{{absent[0]!r}: ...}}."
        )
    supplied = {name: functions[name] for name in own}
    expression = Expression(meta["label"], meta["code"], inputs, constants, supplied)
    levels = None if meta["levels"] is None else tuple(meta["levels"])
    return Factor(expression, _unpack_state(meta["states"]), levels, meta["width"])


def _pack_state(state: Any) -> Any:
    """Transforms keep arrays, and dicts with integer keys, which plain JSON would alter."""
    if isinstance(state, dict):
        return {"pairs": [[key, _pack_state(value)] for key, value in state.items()]}
    if isinstance(state, list | tuple):
        return [_pack_state(value) for value in state]
    if isinstance(state, np.ndarray):
        return {"array": state.tolist()}
    return state.item() if isinstance(state, np.generic) else state


def _unpack_state(state: Any) -> Any:
    if isinstance(state, list):
        return [_unpack_state(value) for value in state]
    if not isinstance(state, dict):
        return state
    if "array" in state:
        return np.array(state["array"], dtype=float)
    return {key: _unpack_state(value) for key, value in state["pairs"]}
