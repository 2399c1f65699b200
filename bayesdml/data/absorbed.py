"""Choose the sets to absorb: those asked for, and covariates that only name a unit.

A network cannot stand in for them. A level that is held out with its cluster is never trained, and
shrinking thin levels leaves their confounding in the slope.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.data.columns import Column, kind_of, tidy
from bayesdml.data.factors import learn_factor
from bayesdml.data.formula import Formula, Term, sources_of
from bayesdml.data.groupings import is_nested, joint_codes
from bayesdml.data.jumps import jumps_with
from bayesdml.data.units import UnitSet

# A set with each row's unit; and y with t.
Coded = tuple[UnitSet, np.ndarray]
Outcomes = tuple[np.ndarray, np.ndarray]

MAX_UNITS = 5_000_000
# With fewer levels than this, errors clustered by them would be too rough to be the default.
_LEAST_LEVELS = 20
# Levels are thin at this many rows each. Past the most, the treatment's network cannot keep all.
_THIN_ROWS, _MANY_LEVELS, _MOST_LEVELS = 30, 30, 400
# A level that spans fewer clusters than this is often absent from a fold's training rows.
_FEW_CLUSTERS = 3
# Beside units, a factor of this many levels is absorbed too: shrinking periods attenuates a logit.
_CROSSING_LEVELS = 10
# Covariates that also stay in the network are absorbed up to this many sets. Where rows repeat a
# hidden unit, each of its whole-number traits jumps, and the cost is quadratic in the sets.
_MOST_SETS = 4
# Rows that show a numeric column to be neither whole nor repeated.
_PROBE_ROWS = 2_000


@dataclass(frozen=True)
class Absorbed:
    """The `sets`, the largest first, each row's `units` (n, S), and the rest of the formula."""

    sets: tuple[UnitSet, ...]
    units: np.ndarray | None
    formula: Formula
    cluster: np.ndarray | None
    notes: list[str]


def absorb(
    asked: Sequence[Sequence[str]],
    formula: Formula,
    columns: Mapping[str, Column],
    cluster: np.ndarray | None,
    outcomes: Outcomes | None,
) -> Absorbed:
    """`outcomes` are y and t, or None where no covariate may be absorbed unasked."""
    used = {*formula.outcome.sources, *sources_of(formula.treatments)}
    if clash := [names for names in asked if set(names) <= used]:
        raise ValueError(
            f"absorb= names {listed(clash[0])}, which is the outcome or a treatment. Give it one "
            "role."
        )
    found = [_set_of(names, columns) for names in asked]
    notes, kept = [], list(formula.covariates)
    # One set's effects can hide another's jumps, so each find starts the search again.
    candidates = list(formula.covariates) if outcomes else []
    while outcomes and (hit := _next_set(candidates, columns, cluster, _net(outcomes, found))):
        term, own, why = hit
        candidates.remove(term)
        if not any(is_nested(codes, own[1]) for _, codes in found):
            found.append(own)
            notes.append(f"The covariate {own[0].name!r} {why}, so it acts as in absorb=.")
        # A number may still shape the effect.
        if _is_categorical(term, columns):
            kept.remove(term)
        if len(found) >= _MOST_SETS:
            candidates = [each for each in candidates if _is_categorical(each, columns)]
    if not found:
        return Absorbed((), None, formula, cluster, [])
    for term in candidates:
        if len(found) < _MOST_SETS and (crossing := _crossing(term, columns, found)):
            found.append(crossing)
            notes.append(
                f"The covariate {crossing[0].name!r} crosses the units, so it is absorbed too."
            )
    found = _without_redundant(found)
    sets, units = tuple(each for each, _ in found), np.column_stack([c for _, c in found])
    if (total := sum(each.size for each in sets)) > MAX_UNITS:
        raise ValueError(
            f"The absorbed sets have {total:,} levels, and the limit is {MAX_UNITS:,}. Absorb "
            "coarser sets, or use a random sample of the units."
        )
    if cluster is None and sets[0].size >= _LEAST_LEVELS:
        cluster = pd.factorize(units[:, 0])[0]
        notes.append(f"Errors are clustered by {sets[0].name!r}; cluster= changes that.")
    return Absorbed(sets, units, replace(formula, covariates=tuple(kept)), cluster, notes)


def described(sets: Sequence[UnitSet]) -> str:
    return " and ".join(f"{each.name} ({counted(each.size, 'level')})" for each in sets)


def _net(outcomes: Outcomes, found: Sequence[Coded]) -> Outcomes:
    """y and t less each set's means in turn, which is near enough to their effects."""
    if not found:
        return outcomes
    values = pd.DataFrame(np.column_stack(outcomes))
    for _, codes in found:
        values -= values.groupby(codes).transform("mean")
    return values[0].to_numpy(), values.to_numpy()[:, 1:]


def _next_set(
    terms: Sequence[Term],
    columns: Mapping[str, Column],
    cluster: np.ndarray | None,
    outcomes: Outcomes,
) -> tuple[Term, Coded, str] | None:
    for term in sorted(terms, key=lambda term: not _is_categorical(term, columns)):
        own, why = _as_set(term, columns, cluster, outcomes)
        if own is not None:
            return term, own, why
    return None


def _set_of(names: Sequence[str], columns: Mapping[str, Column]) -> Coded:
    return UnitSet.of({name: tidy(columns[name], name) for name in names})


def _without_redundant(
    found: Sequence[Coded],
) -> list[Coded]:
    """A set adds nothing to a finer one that is nested in it."""
    kept: list[Coded] = []
    for each, codes in sorted(found, key=lambda pair: -pair[0].size):
        if not any(is_nested(finer, codes) for _, finer in kept):
            kept.append((each, codes))
    return kept


def _is_categorical(term: Term, columns: Mapping[str, Column]) -> bool:
    return all(
        part.label.startswith("C(") and len(part.sources) == 1
        if part.code
        else kind_of(columns[part.label]) == "levels"
        for part in term
    )


def _as_set(
    term: Term,
    columns: Mapping[str, Column],
    cluster: np.ndarray | None,
    outcomes: Outcomes,
) -> tuple[Coded | None, str]:
    """A covariate's units and the reason to absorb them, or None."""
    rows, names = len(outcomes[0]), sources_of([term])
    categorical = _is_categorical(term, columns)
    if not categorical and (len(term) > 1 or term[0].code or not _is_whole(columns[names[0]])):
        return None, ""
    units, codes = UnitSet.of({name: columns[name] for name in names})
    if units.size > rows / 2:
        return None, ""
    if not categorical:
        clustered = cluster is not None and is_nested(codes, cluster)
        jumpy = units.size >= _LEAST_LEVELS and jumps_with(codes, *outcomes, clustered)
        why = "moves the treatment by a jump at each of its values"
        return (units, codes) if jumpy else None, why
    if cluster is not None and joint_codes(codes, cluster).max() + 1 < _FEW_CLUSTERS * units.size:
        why = "has levels that lie within a cluster or two"
    elif units.size > _MOST_LEVELS or _MANY_LEVELS <= units.size >= rows / _THIN_ROWS:
        why = "has many levels" + " of few rows" * (units.size <= _MOST_LEVELS)
    else:
        return None, ""
    return (units, codes) if _keeps_levels(term, columns, units) else None, why


def _crossing(term: Term, columns: Mapping[str, Column], found: Sequence[Coded]) -> Coded | None:
    """A factor's levels, if they are periods or the like. It may still shape the effect."""
    if not _is_categorical(term, columns):
        return None
    units, codes = UnitSet.of({name: columns[name] for name in sources_of([term])})
    if not _CROSSING_LEVELS <= units.size <= len(codes) / 2:
        return None
    if any(is_nested(others, codes) for _, others in found):
        return None
    return (units, codes) if _keeps_levels(term, columns, units) else None


def _keeps_levels(term: Term, columns: Mapping[str, Column], units: UnitSet) -> bool:
    """False where the formula merges a column's values, as C(age > 40) does."""
    # This also refuses numbers and dates that came as text.
    return all(
        len(learn_factor(part, columns)[0].levels or ())
        >= len(pd.unique(units.labels[part.sources[0]]))
        for part in term
    )


def _is_whole(column: Column) -> bool:
    """Whole numbers, or dates, which may name a unit or a period."""
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "fiuM":
        return False
    return column.dtype.kind != "f" or not (column[:_PROBE_ROWS] % 1).any()
