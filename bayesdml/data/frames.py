"""Hand cleaned columns back as a pandas frame."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesdml.data.columns import Column
from bayesdml.data.terms import Encoding


def source_frame(
    columns: Mapping[str, Column], index: pd.Index, design: Encoding, x: np.ndarray
) -> pd.DataFrame:
    """Copy the columns, except the floats that x holds already: those are read-only views of it."""
    shared = design.plain_columns()
    view = x.view()
    view.flags.writeable = False
    contents = {
        name: view[:, shared[name]]
        if name in shared and column.dtype.kind == "f"
        else column.copy()
        for name, column in columns.items()
    }
    return pd.DataFrame(contents, index=index, copy=False)
