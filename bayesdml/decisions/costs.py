"""What each option costs in each row."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from bayesdml._util.wording import listed, unknown_column
from bayesdml.data import Dataset
from bayesdml.data.tables import frame_table
from bayesdml.decisions.menu import Menu
from bayesdml.targets.arguments import finite_number
from bayesdml.targets.combinations import CombinationLever


@dataclass(frozen=True, eq=False)
class Charge:
    """A number or a column, and how many times each option pays it, (G,)."""

    times: np.ndarray
    amount: Any

    def for_new_rows(self) -> "Charge":
        """A Series keeps its name through arithmetic, so that name is no guide to new rows."""
        return self if isinstance(self.amount, Real | str) else Charge(self.times, None)


def read_charges(menu: Menu, cost: Any) -> list[Charge]:
    """From one cost, or from one for each option or for each treatment of a combination."""
    if cost is None:
        return []
    if not isinstance(cost, Mapping):
        return [Charge(menu.units, cost)]
    moved, charges = menu.lever, []
    for key, amount in cost.items():
        if isinstance(moved, CombinationLever):
            if key not in moved.switches:
                raise ValueError(
                    f"cost names {key!r}; the treatments are {listed(moved.switches)}."
                )
            pays = menu.values.astype(int) >> list(moved.switches).index(key) & 1
        else:
            pays = np.isclose(menu.values, moved.parse([key], "cost")[0], 1e-12, 0)
            if not pays.any():
                raise ValueError(f"cost names {key!r}; the options are {listed(menu.labels, 20)}.")
        charges.append(Charge(pays * 1.0, amount))
    return charges


def found_in(charges: list[Charge], data: Dataset, new_data: Any) -> list[Charge]:
    """With each column that is no covariate looked up in the new rows."""
    found = []
    for charge in charges:
        name = charge.amount
        if name is None:
            raise ValueError(
                "The rule's costs were given row by row. Pass cost= for the new rows, as their "
                "values or as the name of their column."
            )
        if isinstance(name, str) and name not in data.sources:
            table = frame_table(new_data, "new_data")
            if name not in table.names:
                raise ValueError(f"cost: {unknown_column(name, table.names)}")
            charge = Charge(charge.times, table.column(name))
        found.append(charge)
    return found


def cost_table(charges: list[Charge], data: Dataset, size: int) -> np.ndarray:
    """(n, G)."""
    total = np.zeros((len(data.y), size))
    for charge in charges:
        total += np.multiply.outer(_amounts(charge.amount, data), charge.times)
    return total


def _amounts(amount: Any, data: Dataset) -> np.ndarray | float:
    if isinstance(amount, Real):
        return finite_number(amount, "cost")
    if isinstance(amount, str) and amount in data.columns and amount not in data.sources:
        raise ValueError(f"cost must be known before treatment, and {amount!r} is a treatment.")
    values = data.align(amount, "cost")
    if values.dtype.kind not in "biuf":
        raise TypeError(f"cost must hold numbers; it holds {listed(values[:2])}.")
    return values.astype(float)
