"""Choose the rows to fit, and give their cleaned columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.data.columns import Column, as_column, as_flags, as_labels, is_missing, kind_of, tidy
from bayesdml.data.formula import sources_of
from bayesdml.data.limits import check_cells
from bayesdml.data.missing import describe_gaps, empty_rows, find_gaps
from bayesdml.data.placeholders import check_placeholders
from bayesdml.data.request import Request
from bayesdml.data.totals import find_labelled_total, find_totals_row

# The roles that hold numbers or flags. Every other one names groups.
_MEASURED = ("weights", "offset", "censored", "trials", "available", "t")


@dataclass(frozen=True)
class Selection:
    columns: dict[str, Column]
    kept: np.ndarray
    notes: list[str]


def select_rows(request: Request, drop: bool) -> Selection:
    table, formula, roles = request.table, request.formula, request.roles
    if not table.length:
        raise ValueError("The data has no rows.")
    terms = [(formula.outcome,), *formula.treatments, *formula.all_covariates, *formula.instruments]
    sources = sources_of(terms)
    check_cells(table.length, len(sources))
    names = dict.fromkeys([*sources, *roles.values()])
    labels = {name for role, name in roles.items() if role not in _MEASURED} - set(sources)
    readers = {name: as_labels if name in labels else as_column for name in names}
    columns = {name: read(table.column(name), name) for name, read in readers.items()}
    keep, notes = np.ones(table.length, dtype=bool), []
    gaps = find_gaps(columns)
    _check_totals(request, {n: columns[n] for n in names if n not in labels}, gaps if drop else {})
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
        # Gaps made floats of any integers, which are exact again once read without them.
        exact = {n: as_column(table.column(n).take(kept), n) for n in gaps if n in sources}
        columns = {name: column[kept] for name, column in columns.items()} | exact
    for name in [*sources, *([roles["alternative"]] if "alternative" in roles else [])]:
        columns[name] = tidy(columns[name], name)
    for name in _used_bare(request):
        check_placeholders(columns[name], name)
    if dated := [name for name in sources if kind_of(columns[name]) in ("dates", "durations")]:
        notes.append(f"Dates and durations are measured in days: {listed(dated)}.")
    return Selection(columns, kept, notes)


def _used_bare(request: Request) -> list[str]:
    """The outcome and treatments that are plain columns. C() or I() vouches for the values."""
    formula = request.formula
    parts = [formula.outcome, *(part for term in formula.treatments for part in term)]
    return [part.label for part in parts if part.code is None]


def _check_totals(
    request: Request, columns: dict[str, Column], dropped: dict[str, np.ndarray]
) -> None:
    table, outcome = request.table, request.formula.outcome.sources
    found = find_totals_row(columns, outcome) or find_labelled_total(table, columns, outcome)
    if found is None or any(mask[found[0]] for mask in dropped.values()):
        return
    position, evidence = found
    row = table.index[[position]].tolist()[0]
    raise ValueError(f"Row {row!r} looks like a totals row: {evidence}. Remove it.")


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
