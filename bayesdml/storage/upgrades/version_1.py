"""From version 1 to version 2.

Version 1 held a graph of the package's dataclasses. A node is `[kind, content]`, in which
{"node": i} stands for an earlier node, and the last node is the root.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from bayesdml.data.expressions import Expression
from bayesdml.data.formula import FormulaReader
from bayesdml.data.outcomes import read_outcome
from bayesdml.data.tables import frame_table
from bayesdml.storage.tree import Document, Tree, flatten

Arrays = Mapping[str, np.ndarray]


def upgrade(document: Document) -> Document:
    body, arrays = document
    root = _resolve_graph(body["nodes"], arrays)
    architecture = root["architecture"]
    if architecture is not None:
        architecture = {"module" if isinstance(architecture, dict) else "widths": architecture}
    return flatten(
        {
            "data": _data(body["data"], arrays),
            "settings": root["settings"],
            "architecture": architecture,
            "known_treatment": root["known_treatment"],
            "model": {
                "problem": _problem(root["problem"], body["family"]),
                "posterior": _posterior(root["posterior"]),
                "splits": [_split(split) for split in root["splits"]],
                "fingerprint": {key: arrays[f"fingerprint.{key}"] for key in ("phi", "loss")},
            },
            "companions": {},
            "notes": [],
        }
    )


def _resolve_graph(nodes: list[Any], arrays: Arrays) -> Tree:
    """The root, with each record as a dict of its fields."""
    built: list[Any] = []

    def resolve(value: Any) -> Any:
        if isinstance(value, list):
            return [resolve(item) for item in value]
        return built[value["node"]] if isinstance(value, dict) else value

    for kind, stored in nodes:
        content = resolve(stored)
        match kind:
            case "mapping":
                content = dict(content)
            case "array":
                content = arrays[content]
            case "tensor":
                content = np.broadcast_to(arrays[content[0]], content[1])
            case "module":
                name, state, training = content
                content = {"class": name, "state": list(state.items()), "training": training}
        built.append(content)
    return built[-1]


def _data(data: Tree, arrays: Arrays) -> Tree:
    def values(meta: Tree) -> Tree:
        if "key" not in meta:
            return meta
        nested = {"levels": values(meta["levels"])} if "levels" in meta else {}
        return {**meta, **nested, "numbers": arrays[meta["key"]]}

    index = data["index"]
    if "levels" in index:
        index = {**index, "levels": [values(level) for level in index["levels"]]}
    roles = ("weights", "offset", "trials", "censored", "cluster", "available")
    return {
        **data,
        **{name: arrays[name] for name in ("y", "t", "x", "kept")},
        **{name: arrays.get(name) for name in roles},
        "input_rows": data["n_input"],
        "index": index,
        "columns": [(name, values(column)) for name, column in data["columns"]],
        "z": None,
        "instruments": [],
        "endogenous": [],
        "quantity": _quantity(data["outcome"]),
        "attributes": _attributes(data["encoder"], arrays["t"]) if arrays["t"].ndim == 3 else [],
    }


def _quantity(label: str) -> Tree | None:
    """Version 1 kept only the outcome's label, so that is probed on made-up columns."""
    pairs = re.findall(r"`([^`]*)`|(?<![\w.])([^\W\d]\w*)(?![\w.]|\s*[(=])", label)
    names = list(dict.fromkeys(quoted or plain for quoted, plain in pairs))
    if not re.match(r"[\w.]+\(", label):
        return None
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(0.1, 0.9, 50) for name in names}
    try:
        outcome = FormulaReader(frame_table(columns), {}).read(f"{label} ~ 1", None, ()).outcome
        found = read_outcome(outcome, columns)[1]
    except ValueError:
        return None
    if found is None:
        return None
    return {"name": found.name, "kind": found.kind, "line": (found.slope, found.a, found.b)}


def _attributes(encoder: Tree, t: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Version 1 kept only a choice's terms. A monotone one gives back its source by bisection."""
    found = {}
    factors = {factor["label"]: factor for factor in encoder["treatments"]["factors"]}
    for position, (term, _) in enumerate(encoder["treatments"]["features"]):
        factor = factors.get(term)
        if (
            factor is None
            or factor["code"] is None
            or factor["levels"]
            or factor["states"]["pairs"]
        ):
            continue
        expression = Expression(term, factor["code"], dict(factor["inputs"]), factor["constants"])
        with suppress(ValueError):
            (name,) = expression.sources
            found[name] = _invert(expression, t[..., position].ravel()).reshape(t.shape[:2])
    return [(name, values) for name, values in found.items() if name not in factors]


def _invert(expression: Expression, wanted: np.ndarray) -> np.ndarray:
    def term(logs: np.ndarray) -> np.ndarray:
        return np.asarray(expression.evaluate({expression.sources[0]: np.exp(logs)}, {}))

    low, high = np.full_like(wanted, -60.0), np.full_like(wanted, 60.0)
    rising = term(high) > term(low)
    for _ in range(60):
        middle = (low + high) / 2
        above = (term(middle) > wanted) == rising
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    # Alternatives that were not on offer hold zeros, which the term need not reach.
    if not np.allclose(term(low)[wanted != 0], wanted[wanted != 0]):
        raise ValueError("The term is not monotone in a positive column.")
    return np.exp(low)


def _problem(problem: Tree, family: Tree) -> Tree:
    inputs = problem["input_map"]
    return {
        "family": {
            **family,
            "kind": "family" if family["theta_dim"] is None else "loss",
            "fixed": list(family["fixed"].items()),
        },
        "inputs": [
            {"column": column, **{k: inputs[k][at] for k in ("knots", "scores", "curved", "heavy")}}
            for at, column in enumerate(inputs["columns"])
        ],
        "reads": problem["wiring"]["allowed"],
        "fixed_terms": list(problem["wiring"]["fixed"].items()),
        "t_centre": problem["t_centre"],
        "curves": [],
        "priors": [(name, *prior) for name, prior in problem["priors"].items()],
    }


def _posterior(posterior: Tree) -> Tree:
    network = posterior["network"]
    units: list[Tree] = []
    positions: dict[int, int] = {}

    def place(unit: Tree) -> int:
        if id(unit) not in positions:
            units.append({**unit, "children": [place(child) for child in unit["children"]]})
            positions[id(unit)] = len(units) - 1
        return positions[id(unit)]

    layer = [place(unit) for unit in network["units"]]
    kept = {key: network[key] for key in ("owner", "centre", "weights", "prior_mean")}
    placed = {"units": units, "layer": layer, "prior_variance": network["variance"]}
    return {**posterior, "network": kept | placed}


def _split(split: Tree) -> Tree:
    curvature = split["curvature"]
    if curvature is None:
        return {"estimate": split["phi"][0]}
    kept = {key: curvature[key] for key in ("inverse", "whitener", "coupling", "learnt")}
    return {
        **{key: split[key] for key in ("fold", "phi", "loss_gain", "constant_inverse", "law")},
        "lambda": {"built": curvature["raw"], **kept},
        "remainder": split.get("remainder"),
    }
