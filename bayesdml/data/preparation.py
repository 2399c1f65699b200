"""`prepare`: from what the user passes to a checked Dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesdml.data import absorbed, identification
from bayesdml.data.choice import Cases, Slots, base_first, chosen_positions
from bayesdml.data.columns import Column, as_levels, level_labels
from bayesdml.data.copies import with_copies_clustered
from bayesdml.data.covariates import Covariates, build_covariates
from bayesdml.data.dataset import Dataset
from bayesdml.data.encoder import Encoder, Schema
from bayesdml.data.formula import sources_of
from bayesdml.data.frames import source_frame
from bayesdml.data.groupings import grouping_roles, two_ways
from bayesdml.data.instruments import check_instrument_roles, check_instruments, endogenous_columns
from bayesdml.data.outcomes import (
    LevelKind,
    read_chosen_flags,
    read_chosen_positions,
    read_levels,
    read_outcome,
)
from bayesdml.data.quantity import Quantity
from bayesdml.data.request import (
    ChoiceArrays,
    Request,
    array_request,
    choice_array_request,
    formula_request,
)
from bayesdml.data.roles import read_role
from bayesdml.data.selection import Selection, select_rows
from bayesdml.data.tallies import with_tally_noted
from bayesdml.data.treatments import Treatments, build_treatments

_ROW_ROLES = ("weights", "offset", "censored", "trials")
_PREDICTION_ROLES = ("offset", "trials", "case", "alternative", "available")


def prepare(
    formula: str | None = None,
    data: Any = None,
    *,
    y: Any = None,
    t: Any = None,
    x: Any = None,
    instruments: Any = None,
    varying: Mapping[str, str] | None = None,
    absorb: Any = None,
    cluster: Any = None,
    weights: Any = None,
    offset: Any = None,
    censored: Any = None,
    trials: Any = None,
    case: Any = None,
    alternative: Any = None,
    available: Any = None,
    base: Any = None,
    choice: bool = False,
    levels: LevelKind | None = None,
    missing: str = "raise",
    find_units: bool = False,
    context: Mapping[str, Any] | None = None,
) -> Dataset:
    """Check and encode a formula with its frame, or the arrays `y`, `t` and `x`.

    `cluster` to `available` are each a column's name or an array. With `find_units`, covariates
    that only name a unit join `absorb`. `context` holds the caller's functions and constants that
    a formula may use. Bad input raises ValueError or TypeError.
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop'; got {missing!r}.")
    choice_roles = {"case": case, "alternative": alternative, "available": available}
    for name, value in {**choice_roles, "base": None if levels == "categorical" else base}.items():
        if value is not None and not choice:
            raise ValueError(f"{name}= is only for choice data, with family='multinomial'.")
    roles, sets = grouping_roles(cluster, absorb)
    roles |= dict(zip(_ROW_ROLES, (weights, offset, censored, trials), strict=True)) | choice_roles
    if formula is None and data is None and y is not None:
        request = (choice_array_request if choice else array_request)(
            y, t, x, varying, roles, context, instruments
        )
    elif isinstance(formula, str) and data is not None and all(a is None for a in (y, t, x)):
        if choice and (case is None or alternative is None):
            raise ValueError(
                "Choice data in a frame has a row for each alternative of each case. Name the "
                "columns that identify them with case= and alternative=."
            )
        request = formula_request(formula, data, varying, roles, context, instruments)
    else:
        given = {"formula": formula, "data": data, "y": y, "t": t, "x": x}
        arrived = [f"{k} ({type(v).__name__})" for k, v in given.items() if v is not None]
        raise TypeError(
            "Pass a formula and then its data, as in ('y ~ t | x1 + x2', data), or only the "
            f"arrays y=, t= and x=. Got {', '.join(arrived) or 'neither'}."
        )
    identification.check_roles(request.formula)
    check_instrument_roles(request.formula)
    selection = select_rows(request, missing == "drop")
    asked = [[request.roles[role] for role in each] for each in sets]
    data = _assemble(request, selection, base, levels, asked, find_units and not choice)
    return with_tally_noted(with_copies_clustered(data))


@dataclass(frozen=True)
class _Units:
    """The outcome, treatments and source columns, with one row for each row or case of the fit."""

    y: np.ndarray
    t: np.ndarray
    terms: tuple[str, ...]
    columns: Mapping[str, Column]
    index: pd.Index
    kept: np.ndarray
    notes: list[str] = field(default_factory=list)
    available: np.ndarray | None = None
    alternatives: tuple[str, ...] = ()
    order: tuple[int, ...] = ()
    quantity: Quantity | None = None
    slots: Slots | None = None
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)


def _assemble(
    request: Request,
    selection: Selection,
    base: Any,
    levels: LevelKind | None,
    asked: Sequence[Sequence[str]],
    find_units: bool,
) -> Dataset:
    formula, roles = request.formula, request.roles
    t_names, x_names = sources_of(formula.treatments), sources_of(formula.all_covariates)
    names = tuple(dict.fromkeys([*t_names, *x_names]))
    swept = [name for name in names if name in formula.swept]
    identification.check_swept_identifiers(swept, selection.columns)
    treatments = build_treatments(formula.treatments, selection.columns, len(selection.kept))
    if request.choice_arrays is not None:
        units = _array_cases(request, request.choice_arrays, selection, base)
        t_names = units.terms
    elif "case" in roles:
        units = _long_cases(request, selection, treatments, base)
    elif levels:
        y, labels, notes = read_levels(formula.outcome, selection.columns, levels, base)
        rows = selection.columns, _kept_index(request, selection.kept), selection.kept
        units = _Units(y, treatments.t, treatments.design.names, *rows, notes, alternatives=labels)
    else:
        units = _rows(request, selection, treatments)
    read = {
        role: read_role(role, units.columns[name], name)
        for role, name in roles.items()
        if role in (*_ROW_ROLES, "cluster", "second cluster")
    }
    cluster, second_cluster = two_ways(read)
    outcomes = (units.y, units.t) if find_units else None
    taken = absorbed.absorb(asked, formula, units.columns, cluster, outcomes)
    covariates = build_covariates(taken.formula, units.columns, len(units.y))
    identification.check_outcome(formula.outcome.label, units.y, covariates)
    if units.available is None:
        identification.check_treatments(units.terms, units.t, covariates)
    else:
        identification.check_attributes(units.terms, units.t, units.available)
    z, instruments, endogenous = _instruments(request, selection, units, treatments, covariates)
    absorbed_names = (name for each in taken.sets for name in each.labels)
    shown = {
        name: units.columns[name] for name in (*names, *absorbed_names) if name in units.columns
    }
    return Dataset(
        y=units.y,
        t=np.ascontiguousarray(units.t),
        x=covariates.x,
        outcome=formula.outcome.label,
        terms=units.terms,
        covariates=covariates.design.names,
        factors=treatments.factors,
        linked=treatments.linked,
        main_inputs=covariates.main_inputs,
        varying=covariates.varying,
        **{role: read.get(role) for role in _ROW_ROLES},
        cluster=taken.cluster,
        second_cluster=second_cluster,
        units=taken.units,
        available=units.available,
        alternatives=units.alternatives,
        index=units.index,
        kept=units.kept,
        n_input=request.table.length,
        columns=source_frame(
            shown, units.index, covariates.design, covariates.x, treatments.design
        ),
        sources=covariates.sources,
        notes=(
            *request.notes,
            *selection.notes,
            *units.notes,
            *treatments.notes,
            *covariates.notes,
            *taken.notes,
        ),
        encoder=Encoder(
            treatments=treatments.design,
            covariates=covariates.design,
            schemas={name: Schema.of(selection.columns[name]) for name in names},
            t_names=t_names,
            x_names=x_names,
            roles={role: roles[role] for role in _PREDICTION_ROLES if role in roles},
            alternatives=units.alternatives,
            order=units.order,
            absorbed=taken.sets,
        ),
        quantity=units.quantity,
        attributes=units.attributes,
        z=z,
        instruments=instruments,
        endogenous=endogenous,
    )


def _instruments(
    request: Request,
    selection: Selection,
    units: _Units,
    treatments: Treatments,
    covariates: Covariates,
) -> tuple[np.ndarray | None, tuple[str, ...], tuple[int, ...]]:
    """z laid out like t, its names, and the columns of t that it is for."""
    formula, terms = request.formula, units.terms
    if not formula.instruments:
        return None, (), ()
    built = build_treatments(formula.instruments, selection.columns, len(selection.kept))
    endogenous = endogenous_columns(formula.endogenous, treatments.design)
    exogenous = {name: treatments.t[:, at] for at, name in enumerate(terms) if at not in endogenous}
    names, given = built.design.names, None if units.slots else covariates
    check_instruments(names, built.t, exogenous, [terms[at] for at in endogenous], given)
    z = units.slots.spread(built.t) if units.slots else np.ascontiguousarray(built.t)
    return z, names, endogenous


def _kept_index(request: Request, kept: np.ndarray) -> pd.Index:
    index = request.table.index
    return index.copy(deep=True) if len(kept) == len(index) else index[kept]


def _rows(request: Request, selection: Selection, treatments: Treatments) -> _Units:
    columns, kept = selection.columns, selection.kept
    y, quantity, notes = read_outcome(request.formula.outcome, columns)
    index = _kept_index(request, kept)
    names = treatments.design.names
    return _Units(y, treatments.t, names, columns, index, kept, notes, quantity=quantity)


def _long_cases(
    request: Request, selection: Selection, treatments: Treatments, base: Any
) -> _Units:
    formula, roles, columns = request.formula, request.roles, selection.columns
    option = roles["alternative"]
    alternatives = base_first(level_labels(as_levels(columns[option])), base)
    cases = Cases.of(columns[roles["case"]], roles["case"])
    slots = cases.slots(columns[option], option, alternatives)
    flags = slots.spread(read_chosen_flags(formula.outcome, columns))
    own = (name for role, name in roles.items() if role not in ("case", "alternative", "available"))
    per_case = [*sources_of(formula.all_covariates), *own]
    return _Units(
        y=chosen_positions(flags, cases.ids, formula.outcome.label),
        t=slots.spread(treatments.t),
        terms=treatments.design.names,
        columns={name: cases.per_case(columns[name], name) for name in per_case},
        index=cases.ids,
        kept=selection.kept[cases.first_rows],
        notes=[f"The base alternative is {alternatives[0]!r}."],
        available=slots.available(),
        slots=slots,
        alternatives=alternatives,
        attributes={
            name: slots.spread(Schema.of(columns[name]).numbers(columns[name], name))
            for name in treatments.design.sources
            if name not in treatments.design.plain_columns()
        },
    )


def _array_cases(request: Request, arrays: ChoiceArrays, selection: Selection, base: Any) -> _Units:
    kept, name = selection.kept, request.formula.outcome.label
    alternatives = base_first(arrays.alternatives, base)
    order = np.array([arrays.alternatives.index(alternative) for alternative in alternatives])
    chosen = read_chosen_positions(
        selection.columns[name], name, arrays.alternatives, arrays.available[kept]
    )
    return _Units(
        y=np.argsort(order)[chosen].astype(float),
        t=arrays.attributes[np.ix_(kept, order)],
        terms=arrays.terms,
        columns=selection.columns,
        index=_kept_index(request, kept),
        kept=kept,
        notes=[f"The base alternative is {alternatives[0]!r}."],
        available=arrays.available[np.ix_(kept, order)],
        alternatives=alternatives,
        order=tuple(order.tolist()),
    )
