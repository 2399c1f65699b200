"""From version 1 to version 2.

Version 1 held a graph of the package's dataclasses. A node is `[kind, content]`, in which
{"node": i} stands for an earlier node, and the last node is the root.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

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
    }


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
