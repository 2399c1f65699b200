"""Schema of a network, and of the `network=` that shaped it."""

import copy

import torch
from torch import nn

from bayesdml.network import Architecture, Network, Unit
from bayesdml.storage.schema.given import Given
from bayesdml.storage.tree import Tree, tensor


def pack_network(network: Network) -> Tree:
    """Units are listed once, each after its children, and referred to by position."""
    positions: dict[Unit, int] = {}

    def place(unit: Unit) -> int:
        if unit not in positions:
            for child in unit.children:
                place(child)
            positions[unit] = len(positions)
        return positions[unit]

    layer = [place(unit) for unit in network.units]
    return {
        "units": [
            {
                "kind": unit.kind,
                "children": [positions[child] for child in unit.children],
                "values": unit.values,
                "module": None if unit.module is None else _pack_module(unit.module),
            }
            for unit in positions
        ],
        "layer": layer,
        "owner": network.owner,
        "centre": network.centre,
        "weights": network.weights,
        "prior_mean": network.prior_mean,
        "prior_variance": network.variance,
        "scaled_by": network.scaled_by,
    }


def unpack_network(saved: Tree, given: Given) -> Network:
    units: list[Unit] = []
    for unit in saved["units"]:
        values = None if unit["values"] is None else tensor(unit["values"], given.device)
        module = unit["module"] and _unpack_module(unit["module"], given)
        units.append(
            Unit(unit["kind"], tuple(units[at] for at in unit["children"]), values, module)
        )
    keys = ("owner", "centre", "weights", "prior_mean", "prior_variance")
    arrays = [tensor(saved[key], given.device) for key in keys]
    if saved.get("scaled_by") is not None:
        arrays.append(tensor(saved["scaled_by"], given.device))
    return Network(tuple(units[at] for at in saved["layer"]), *arrays)


def pack_architecture(architecture: Architecture | None) -> Tree | None:
    if isinstance(architecture, nn.Module):
        return {"module": _pack_module(architecture)}
    return None if architecture is None else {"widths": architecture}


def unpack_architecture(saved: Tree | None, given: Given) -> Architecture | None:
    if saved is None:
        return None
    return saved["widths"] if "widths" in saved else _unpack_module(saved["module"], given)


def _pack_module(module: nn.Module) -> Tree:
    state = list(module.state_dict().items())
    return {"class": type(module).__name__, "state": state, "training": module.training}


def _unpack_module(saved: Tree, given: Given) -> nn.Module:
    """A copy of the caller's module, with the saved weights."""
    name = saved["class"]
    if not isinstance(given.network, nn.Module):
        raise ValueError(
            f"This fit was trained with your own torch module, a {name}, and a file holds no "
            "code. Pass a module of the same structure as network=; the file has its weights."
        )
    module = copy.deepcopy(given.network).to(given.device, torch.float64)
    try:
        module.load_state_dict({key: tensor(value, given.device) for key, value in saved["state"]})
    except RuntimeError as error:
        raise ValueError(f"network= is not built like the saved {name}. {error}") from error
    return module.train(saved["training"])
