"""Check the model as written against the data, and pose the models that stand in where it fails."""

from bayesdml.specification.bends import Bend, find_bends, with_curves
from bayesdml.specification.instruments import steadied
from bayesdml.specification.means import mean_misfit, mean_problem, quantity_problem

__all__ = [
    "Bend",
    "find_bends",
    "mean_misfit",
    "mean_problem",
    "quantity_problem",
    "steadied",
    "with_curves",
]
