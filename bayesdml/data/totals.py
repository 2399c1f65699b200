"""Find a spreadsheet's totals row among the observations."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from bayesdml._util.wording import listed
from bayesdml.data.columns import Column
from bayesdml.data.tables import Table

_ROUNDING = 1e-3  # relative; an exported total is seldom the exact sum of its rounded parts
_MIN_PARTS = 10  # with fewer, honest counts can add up by chance
_LABEL = re.compile(r"\W*((grand|sub)[ -]?)?(totals?|sum)\W*", re.IGNORECASE)


def find_totals_row(
    columns: Mapping[str, Column], outcome: Sequence[str]
) -> tuple[int, str] | None:
    """The position of a row that sums all the others, and the evidence in words.

    A heavy tail can do that by chance in one column. So the row must do it in two or more, and in
    half of the numeric columns unless it is the first or last. There the outcome alone is enough,
    since a totals row often averages the rest.
    """
    numeric = {
        name: column
        for name, column in columns.items()
        if isinstance(column, np.ndarray) and column.dtype.kind in "fiu"
    }
    summed: dict[int, list[str]] = defaultdict(list)
    parts: Counter[int] = Counter()
    at_edge = set()
    for name, column in numeric.items():
        known = np.isfinite(column)
        values = np.where(known, column, 0.0)
        row = int(np.abs(values).argmax())
        total, values[row] = values[row], 0
        if abs(values.sum() - total) < _ROUNDING * abs(total) and np.abs(values).max() < abs(total):
            summed[row].append(name)
            parts[row] += int(np.count_nonzero(values))
            if not (known[:row].any() and known[row + 1 :].any()):
                at_edge.add(row)
    for row, names in summed.items():
        if row in at_edge:
            convincing = len(names) >= 2 or names[0] in outcome
        else:
            convincing = len(names) >= max(2, len(numeric) / 2)
        if convincing and parts[row] >= _MIN_PARTS:
            return row, f"in {listed(names)} it is the sum of all the other rows"
    return None


def find_labelled_total(
    table: Table, columns: Mapping[str, Column], outcome: Sequence[str]
) -> tuple[int, str] | None:
    """A row that is called "Total" and dwarfs the rest, though it is not their sum.

    That happens once other rows have been removed, or subtotals added.
    """
    for name in outcome:
        column = columns[name]
        if not isinstance(column, np.ndarray) or column.dtype.kind not in "fiu":
            continue
        sizes = np.where(np.isfinite(column), np.abs(column), 0.0)
        row = int(sizes.argmax())
        # Beside subtotals, a grand total is a third of the whole column.
        if len(sizes) <= _MIN_PARTS or sizes[row] <= sizes.sum() / 4:
            continue
        cells = [np.asarray(table.column(each).take([row]))[0] for each in table.names]
        for cell in [table.index[row], *cells]:
            if isinstance(cell, str) and _LABEL.fullmatch(cell):
                return row, f"it is labelled {cell!r}, and has by far the largest {name!r}"
    return None
