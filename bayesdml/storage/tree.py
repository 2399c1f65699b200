"""A tree of JSON values and arrays, and its flat form: JSON, and arrays named by their path."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

Tree: TypeAlias = dict[str, Any]

# No key of a tree comes from the user, so this one cannot clash.
_ARRAY = "$array"


class Document(NamedTuple):
    """What a file holds. In `body`, {"$array": name} stands for one of `arrays`."""

    body: dict[str, Any]
    arrays: Mapping[str, np.ndarray]


def flatten(tree: Tree) -> Document:
    arrays: dict[str, np.ndarray] = {}

    def visit(value: Any, path: str) -> Any:
        if isinstance(value, Tensor):
            value = value.numpy(force=True)
        if isinstance(value, np.ndarray):
            # safetensors writes the memory as it lies.
            arrays[path] = np.asarray(value, order="C")
            return {_ARRAY: path}
        if isinstance(value, Mapping):
            return {key: visit(item, f"{path}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [visit(item, f"{path}/{at}") for at, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    return Document(visit(tree, ""), arrays)


def unflatten(document: Document) -> Tree:
    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [visit(item) for item in value]
        if not isinstance(value, dict):
            return value
        if _ARRAY in value:
            return document.arrays[value[_ARRAY]]
        return {key: visit(item) for key, item in value.items()}

    return visit(document.body)


def tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(array, device=device)
