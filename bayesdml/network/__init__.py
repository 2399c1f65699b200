"""The network for θ(x): a hidden layer grown from the data, under a Bayesian output layer."""

from bayesdml.network.deep import Architecture, check_architecture, deep_groups
from bayesdml.network.groups import Group, curve_group, input_unit
from bayesdml.network.inputs import InputMap, fit_inputs
from bayesdml.network.keys import Shared
from bayesdml.network.layer import Design, Network
from bayesdml.network.objective import Objective, WeightedLoss, expand
from bayesdml.network.training import Wiring, train
from bayesdml.network.units import Activations, Unit

__all__ = [
    "Activations",
    "Architecture",
    "Design",
    "Group",
    "InputMap",
    "Network",
    "Objective",
    "Shared",
    "Unit",
    "WeightedLoss",
    "Wiring",
    "check_architecture",
    "curve_group",
    "deep_groups",
    "expand",
    "fit_inputs",
    "input_unit",
    "train",
]
