"""Recognise a table of counts, whose weights would be taken for sampling weights."""

from dataclasses import replace

import numpy as np

from bayesdml.data.dataset import Dataset

# Far more cells than any published table has.
_MAX_CELLS = 20_000


def with_tally_noted(data: Dataset) -> Dataset:
    """Add a note where each weighted cell of the design has one row for every outcome."""
    n = len(data.y)
    if data.weights is None or n > _MAX_CELLS:
        return data
    design = np.column_stack([data.t.reshape(n, -1), data.x])
    cells, outcomes = len(np.unique(design, axis=0)), len(np.unique(data.y))
    if cells * outcomes != n or len(np.unique(np.column_stack([design, data.y]), axis=0)) != n:
        return data
    note = (
        "The rows look like a table of counts, but weights= are sampling weights: each row is one "
        "observation, so the intervals are far too wide for counts. Give each case its own row, "
        "as with data.loc[data.index.repeat(counts)]."
    )
    return replace(data, notes=(*data.notes, note))
