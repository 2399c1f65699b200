"""Hand cleaned columns back as a pandas frame."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesdml.data.columns import Column
from bayesdml.data.terms import Encoding


def source_frame(
    columns: Mapping[str, Column],
    index: pd.Index,
    design: Encoding,
    x: np.ndarray,
    *others: Encoding,
) -> pd.DataFrame:
    """Copy the columns, except the floats that x holds already: those are read-only views of it.

    Dates that `design` or `others` read in a time zone get it back, as new data must have it.
    """
    shared = design.plain_columns()
    view = x.view()
    view.flags.writeable = False
    contents = {
        name: view[:, shared[name]]
        if name in shared and column.dtype.kind == "f"
        else column.copy()
        for name, column in columns.items()
    }
    factors = [factor for each in (design, *others) for factor in each.factors.values()]
    zones = {name: zone for factor in factors for name, zone in factor.expression.zones.items()}
    for name in zones.keys() & contents.keys():
        contents[name] = pd.DatetimeIndex(columns[name], tz="UTC").tz_convert(zones[name]).array
    return pd.DataFrame(contents, index=index, copy=False)
