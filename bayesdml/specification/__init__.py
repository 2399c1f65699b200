"""Check the model as written against the data, and pose the models that stand in where it fails."""

from bayesdml.specification.bends import Bend, find_bends, with_curves
from bayesdml.specification.correlated import correlated
from bayesdml.specification.instruments import steadied
from bayesdml.specification.means import mean_misfit, mean_problem, quantity_problem
from bayesdml.specification.panels import settle_units
from bayesdml.specification.staggered import staggered

__all__ = [
    "Bend",
    "correlated",
    "find_bends",
    "mean_misfit",
    "mean_problem",
    "quantity_problem",
    "settle_units",
    "staggered",
    "steadied",
    "with_curves",
]
