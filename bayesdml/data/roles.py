"""Per-row inputs outside the formula: clusters, weights, offsets, trials and flags."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted
from bayesdml.data.columns import Column, as_flags, as_numbers
from bayesdml.data.tables import Table, join, vector_table


def attach_roles(table: Table, roles: Mapping[str, Any]) -> tuple[Table, dict[str, str]]:
    """Add the roles given as arrays to the table; give the column that holds each role."""
    tables, names = {"the data": table}, {}
    for role, given in roles.items():
        if isinstance(given, str):
            names[role] = given
        elif given is not None:
            names[role] = f"{role}="
            one_value = role in ("offset", "trials") and isinstance(given, int | float | np.number)
            values = np.full(table.length, given) if one_value else given
            tables[role] = vector_table(values, names[role])
    return join(tables), names


def read_role(role: str, column: Column, name: str) -> np.ndarray:
    if role in ("cluster", "second cluster"):
        return pd.factorize(column)[0]
    if role in ("censored", "available"):
        return as_flags(column, name)
    values = as_numbers(column, name).copy()
    if role == "weights":
        _refuse(values < 0, values, f"The weights {name!r} must not be negative")
        return rescale_weights(values)
    if role == "trials":
        bad = (values < 1) | (values != np.round(values))
        _refuse(bad, values, f"The trials {name!r} must be whole numbers of at least 1")
    return values


def rescale_weights(weights: np.ndarray) -> np.ndarray:
    if not weights.any():
        raise ValueError(f"All {len(weights):,} weights are zero; some must be positive.")
    weights = weights / weights.max()  # the sum of huge weights would overflow
    return weights / weights.mean()


def _refuse(bad: np.ndarray, values: np.ndarray, rule: str) -> None:
    if bad.any():
        raise ValueError(
            f"{rule}; this fails in {counted(int(bad.sum()), 'row')}, first with "
            f"{values[bad][0]:g}. Correct or remove those rows."
        )
