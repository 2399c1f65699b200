"""A hash of a study's inputs that is the same in every process.

Pickles will not do: they name a function without its code, and a tensor by its address.
"""

import dataclasses
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch


def fingerprint(value: Any) -> str:
    return str(joblib.hash(_contents(value, ())))


def _contents(value: Any, parents: tuple[int, ...]) -> Any:
    if id(value) in parents:
        return "cycle"
    inside = partial(_contents, parents=(*parents, id(value)))
    match value:
        case torch.Tensor():
            return inside(value.detach().cpu().numpy())
        case pd.DataFrame():
            return inside(dict(value.items()))
        case pd.Series():
            return inside(value.to_numpy())
        case np.ndarray():
            return str(joblib.hash(value.tolist() if value.dtype == object else value))
        case Mapping():
            return sorted((str(key), repr(inside(item))) for key, item in value.items())
        case list() | tuple():
            return [inside(item) for item in value]
        case set() | frozenset():
            return sorted(repr(inside(item)) for item in value)
        case partial():
            return inside((value.func, value.args, value.keywords))
        case MethodType():
            return inside((value.__func__, value.__self__))
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return inside((value.__code__, value.__defaults__, value.__kwdefaults__, cells))
        case CodeType():
            return inside((value.co_code, value.co_names, value.co_consts))
        case type() | ModuleType():
            return value.__name__
        case _ if dataclasses.is_dataclass(value):
            # Fields only: cached properties come and go.
            fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
            return inside((type(value), fields))
        case _ if hasattr(value, "__array__"):
            return inside(np.asarray(value))
        case _ if hasattr(value, "__dict__"):
            return inside((type(value), vars(value)))
        case _:
            return repr(value)
