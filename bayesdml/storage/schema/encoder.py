"""Schema of the formula's terms, with what their transforms learnt."""

from collections.abc import Callable, Mapping
from datetime import tzinfo
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bayesdml._util.wording import listed
from bayesdml.data.encoder import Encoder, Schema
from bayesdml.data.expressions import Expression, free_names, is_built_in
from bayesdml.data.factors import Factor
from bayesdml.data.terms import Encoding, Feature
from bayesdml.data.units import UnitSet
from bayesdml.data.zones import zone_name
from bayesdml.storage.schema.values import pack_values, unpack_values
from bayesdml.storage.tree import Tree

Functions: TypeAlias = Mapping[str, Callable[..., Any]]


def pack_encoder(encoder: Encoder) -> Tree:
    return {
        "treatments": _pack_design(encoder.treatments),
        "covariates": _pack_design(encoder.covariates),
        "schemas": [[name, s.kind, list(s.levels)] for name, s in encoder.schemas.items()],
        "t_names": list(encoder.t_names),
        "x_names": list(encoder.x_names),
        "roles": dict(encoder.roles),
        "alternatives": list(encoder.alternatives),
        "order": list(encoder.order),
        "absorbed": [
            {
                "labels": [(name, pack_values(pd.Index(own))) for name, own in each.labels.items()],
                "controls": list(each.controls.items()),
            }
            for each in encoder.absorbed
        ],
    }


def unpack_encoder(meta: Tree, functions: Functions) -> Encoder:
    return Encoder(
        treatments=_unpack_design(meta["treatments"], functions),
        covariates=_unpack_design(meta["covariates"], functions),
        schemas={name: Schema(kind, tuple(levels)) for name, kind, levels in meta["schemas"]},
        t_names=tuple(meta["t_names"]),
        x_names=tuple(meta["x_names"]),
        roles=dict(meta["roles"]),
        alternatives=tuple(meta["alternatives"]),
        order=tuple(meta["order"]),
        absorbed=tuple(
            UnitSet(
                {name: unpack_values(own).to_numpy() for name, own in each["labels"]},
                dict(each["controls"]),
            )
            for each in meta.get("absorbed", ())
        ),
    )


def _pack_design(design: Encoding) -> Tree:
    return {
        "features": [[f.name, [list(part) for part in f.parts]] for f in design.features],
        "factors": [_pack_factor(factor) for factor in design.factors.values()],
    }


def _unpack_design(meta: Tree, functions: Functions) -> Encoding:
    factors = {factor["label"]: _unpack_factor(factor, functions) for factor in meta["factors"]}
    features = (Feature(name, tuple(map(tuple, parts))) for name, parts in meta["features"])
    return Encoding.of(features, factors)


def _pack_factor(factor: Factor) -> Tree:
    expression = factor.expression
    return {
        "label": expression.label,
        "code": expression.code,
        "inputs": [list(pair) for pair in expression.inputs.items()],
        "constants": dict(expression.constants),
        "zones": [[name, _zone(name, zone)] for name, zone in expression.zones.items()],
        "states": _pack_state(factor.states),
        "levels": None if factor.levels is None else list(factor.levels),
        "width": factor.width,
    }


def _zone(column: str, zone: tzinfo | str) -> str:
    name = zone if isinstance(zone, str) else zone_name(zone)
    if name is None:
        raise ValueError(
            f"The time zone {zone} of column {column!r} has no name that a file can hold. Convert "
            "it, as with .dt.tz_convert('Europe/London'), and fit again."
        )
    return name


def _unpack_factor(meta: Tree, functions: Functions) -> Factor:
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
    zones = dict(meta.get("zones", ()))
    expression = Expression(meta["label"], meta["code"], inputs, constants, supplied, zones)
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
