"""A graph of frozen dataclasses and tensors, as a JSON list of nodes and named arrays.

A node is `[kind, content]`. Inside it a scalar stands for itself, a list for a tuple, and
`{"node": i}` for an earlier node, so shared hidden units stay shared. The last node is the root.
The names of records and fields are part of the file format, so a new field needs a default.
"""

import copy
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from bayesdml.debias import CrossFit, TreatmentLaw
from bayesdml.debias.curvature import Curvature
from bayesdml.debias.remainder import Remainder
from bayesdml.inference import Posterior
from bayesdml.network import InputMap, Network, Unit, Wiring
from bayesdml.problem import Problem
from bayesdml.settings import Settings
from bayesdml.storage.priors import build_prior, describe_prior
from bayesdml.trained import Trained

# The only classes that a file can have built.
_RECORDS: dict[str, type] = {
    record.__name__: record
    for record in (
        CrossFit,
        Curvature,
        InputMap,
        Network,
        Posterior,
        Problem,
        Remainder,
        Settings,
        Trained,
        TreatmentLaw,
        Unit,
        Wiring,
    )
}


def pack(root: Any, outside: Mapping[str, Any]) -> tuple[list[Any], dict[str, np.ndarray]]:
    """The nodes and arrays of `root`. Objects in `outside` are stored by their name alone."""
    nodes: list[Any] = []
    arrays: dict[str, np.ndarray] = {}
    names = {id(value): name for name, value in outside.items()}
    # Holding each object stops a temporary's id from being reused.
    seen: dict[int, tuple[int, Any]] = {}

    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, tuple | list):
            return [refer(item) for item in value]
        if id(value) not in seen:
            nodes.append(describe(value))
            seen[id(value)] = len(nodes) - 1, value
        return {"node": seen[id(value)][0]}

    def keep(array: np.ndarray) -> str:
        key = f"fit.{len(arrays)}"
        arrays[key] = np.asarray(array, order="C")
        return key

    def describe(value: Any) -> list[Any]:
        kind = type(value).__name__
        if id(value) in names:
            return ["outside", names[id(value)]]
        if _RECORDS.get(kind) is type(value):
            return [kind, refer({f.name: getattr(value, f.name) for f in fields(_RECORDS[kind])})]
        if isinstance(value, Mapping):
            return ["mapping", refer(list(value.items()))]
        if isinstance(value, np.ndarray):
            return ["array", keep(value)]
        if isinstance(value, Tensor):
            distinct = value[tuple(slice(None if step else 1) for step in value.stride())]
            return ["tensor", [keep(distinct.numpy(force=True)), value.shape, value.stride()]]
        if isinstance(value, Distribution):
            return ["prior", refer(describe_prior(value))]
        if isinstance(value, nn.Module):
            return ["module", refer((kind, value.state_dict(), value.training))]
        raise TypeError(f"A fit that holds a {kind} cannot be saved.")

    refer(root)
    return nodes, arrays


def unpack(
    nodes: list[Any],
    arrays: Mapping[str, np.ndarray],
    outside: Mapping[str, Any],
    network: nn.Module | None,
    device: torch.device,
) -> Any:
    """The root. Each saved torch module is a copy of `network` with the saved weights."""
    built: list[Any] = []

    def resolve(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(resolve(item) for item in value)
        return built[value["node"]] if isinstance(value, dict) else value

    def build(kind: str, content: Any) -> Any:
        match kind:
            case "outside":
                return outside[content]
            case "mapping":
                return dict(content)
            case "array":
                return arrays[content]
            case "tensor":
                return _tensor(arrays[content[0]], content[1], content[2], device)
            case "prior":
                return build_prior(*content)
            case "module":
                return _module(network, device, *content)
        return _RECORDS[kind](**content)

    for kind, content in nodes:
        built.append(build(kind, resolve(content)))
    return built[-1]


def _tensor(
    array: np.ndarray, shape: tuple[int, ...], stride: tuple[int, ...], device: torch.device
) -> Tensor:
    """Strides set the order of sums, so keeping them keeps the last digit of every answer."""
    values = torch.from_numpy(array)
    tensor = torch.empty_strided(values.shape, stride, dtype=values.dtype, device=device)
    return tensor.copy_(values).expand(shape)


def _module(
    network: nn.Module | None,
    device: torch.device,
    name: str,
    state: Mapping[str, Tensor],
    training: bool,
) -> nn.Module:
    if not isinstance(network, nn.Module):
        raise ValueError(
            f"This fit was trained with your own torch module, a {name}, and a file holds no "
            "code. Pass a module of the same structure as network=; the file has its weights."
        )
    module = copy.deepcopy(network).to(device, torch.float64)
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise ValueError(f"network= is not built like the saved {name}. {error}") from error
    return module.train(training)
