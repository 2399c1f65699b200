"""Choose the rows to fit, and give their cleaned columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.data.columns import Column, as_column, as_flags, is_missing, kind_of, tidy
from bayesdml.data.formula import sources_of
from bayesdml.data.limits import check_cells
from bayesdml.data.missing import describe_gaps, empty_rows, find_gaps
from bayesdml.data.request import Request


@dataclass(frozen=True)
class Selection:
    columns: dict[str, Column]
    kept: np.ndarray
    notes: list[str]


def select_rows(request: Request, drop: bool) -> Selection:
    table, formula, roles = request.table, request.formula, request.roles
    if not table.length:
        raise ValueError("The data has no rows.")
    sources = sources_of([(formula.outcome,), *formula.treatments, *formula.all_covariates])
    check_cells(table.length, len(sources))
    names = dict.fromkeys([*sources, *roles.values()])
    columns = {name: as_column(table.column(name), name) for name in names}
    keep, notes = np.ones(table.length, dtype=bool), []
    gaps = find_gaps(columns)
    if gaps and request.choice_arrays is None:
        keep = ~empty_rows(table, request.own_columns)
        if not keep.all():
            notes.append(f"Dropped {counted(int((~keep).sum()), 'wholly empty row')}.")
    offered = _offered(request, columns)
    # An alternative that was not on offer needs no attributes.
    gaps = {name: mask & keep & offered for name, mask in gaps.items()}
    gaps = {name: mask for name, mask in gaps.items() if mask.any()}
    if gaps:
        description = describe_gaps(gaps, columns, table.index)
        bad = np.any(list(gaps.values()), axis=0)
        if not drop:
            raise ValueError(
                f"Column {description}. Fill them in, or pass missing='drop' to leave out "
                f"{counted(int(bad.sum()), 'row')}."
            )
        unit = ""
        if "case" in roles:  # a case that lost one alternative would be a different choice
            codes = pd.factorize(columns[roles["case"]])[0]
            bad, unit = np.isin(codes, codes[bad]) & keep, " (whole cases)"
        notes.append(f"Dropped {bad.sum():,} of {table.length:,} rows{unit}: {description}.")
        keep &= ~bad
    if "available" in roles:
        _check_choices_offered(request, columns, keep & ~offered)
    kept = np.flatnonzero(keep & offered)
    if not kept.size:
        raise ValueError(" ".join(["No rows are left.", *notes]))
    if kept.size < table.length:
        columns = {name: column[kept] for name, column in columns.items()}
    for name in [*sources, *([roles["alternative"]] if "alternative" in roles else [])]:
        columns[name] = tidy(columns[name], name)
    if dated := [name for name in sources if kind_of(columns[name]) in ("dates", "durations")]:
        notes.append(f"Dates and durations are measured in days: {listed(dated)}.")
    return Selection(columns, kept, notes)


def _offered(request: Request, columns: dict[str, Column]) -> np.ndarray:
    offered = np.ones(request.table.length, dtype=bool)
    if "available" in request.roles:
        name = request.roles["available"]
        known = ~is_missing(columns[name])
        offered[known] = as_flags(columns[name][known], name)
    return offered


def _check_choices_offered(
    request: Request, columns: dict[str, Column], absent: np.ndarray
) -> None:
    """A case with nothing on offer would otherwise vanish without a word."""
    name = request.roles["case"]
    codes = pd.factorize(columns[name])[0]
    lost = np.setdiff1d(codes[absent], codes[~absent])
    if lost.size:
        raise ValueError(
            f"{request.roles['available']!r} leaves no alternative in "
            f"{counted(lost.size, 'case')}, first {columns[name][codes == lost[0]][0]}. "
            "Remove those cases."
        )
