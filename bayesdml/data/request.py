"""Bring a formula with a frame, or bare arrays, to one form: a table and terms over it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesdml._util.wording import listed
from bayesdml.data.choice import (
    attribute_summary,
    chosen_positions,
    read_attributes,
    read_flag_matrix,
)
from bayesdml.data.expressions import Expression
from bayesdml.data.formula import Formula, FormulaReader, Term, sources_of
from bayesdml.data.limits import check_width
from bayesdml.data.missing import is_empty_column
from bayesdml.data.roles import attach_roles
from bayesdml.data.tables import Table, array_table, as_array, default_names, frame_table, join
from bayesdml.data.text import label


@dataclass(frozen=True)
class ChoiceArrays:
    """Attributes given as an (n, J, K) array, which no table of columns can hold."""

    attributes: np.ndarray
    available: np.ndarray
    terms: tuple[str, ...]
    alternatives: tuple[str, ...]  # in the array's order


@dataclass(frozen=True)
class Request:
    table: Table
    formula: Formula
    roles: Mapping[str, str]  # role -> its column in the table
    own_columns: tuple[str, ...]  # the data's, without roles given as arrays
    notes: tuple[str, ...] = ()
    choice_arrays: ChoiceArrays | None = None


def formula_request(
    text: str,
    data: Any,
    varying: Mapping[str, str] | None,
    roles: Mapping[str, Any],
    context: Mapping[str, Any] | None,
    instruments: Any = None,
) -> Request:
    own = frame_table(data)
    table, names = attach_roles(own, roles)
    reader = FormulaReader(own, context)
    table, terms, endogenous = _instruments(table, reader, instruments)
    skip = [*names.values(), *(sources_of([term])[0] for term in terms if len(term) == 1)]

    def read(skip: list[str]) -> Formula:
        return replace(reader.read(text, varying, skip), instruments=terms, endogenous=endogenous)

    formula = read(skip)
    used = sources_of([*formula.treatments, *formula.all_covariates])
    check_width("covariate", dict.fromkeys(sources_of(formula.all_covariates), 1))
    empty = [name for name in used if name in formula.swept and is_empty_column(own, name)]
    if not empty:
        return Request(table, formula, names, own.names)
    formula = read([*skip, *empty])
    return Request(table, formula, names, own.names, (f"Left out empty columns: {listed(empty)}.",))


def array_request(
    y: Any,
    t: Any,
    x: Any,
    varying: Mapping[str, str] | None,
    roles: Mapping[str, Any],
    context: Mapping[str, Any] | None,
    instruments: Any = None,
) -> Request:
    given = {"y": y, "t": t, "x": x}
    tables = {key: array_table(values, key) for key, values in given.items() if values is not None}
    if len(tables["y"].names) != 1:
        raise ValueError(f"y must be one column; got {len(tables['y'].names):,}.")
    treatments, covariates = (tables[key].names if key in tables else () for key in "tx")
    if shared := [name for name in (*tables["y"].names, *treatments) if name in covariates]:
        role = "outcome" if shared[0] in tables["y"].names else "treatment"
        raise ValueError(
            f"The {role} {shared[0]!r} is among the covariates. Remove it from x, or rename one "
            "of the two if they are different columns."
        )
    own = join(tables)
    check_width("treatment", dict.fromkeys(treatments, 1))
    check_width("covariate", dict.fromkeys(covariates, 1))
    formula = Formula(
        outcome=Expression.of_column(tables["y"].names[0]),
        treatments=_plain_terms(treatments),
        covariates=_plain_terms(covariates),
        varying=FormulaReader(own, context).read_varying(varying, covariates),
    )
    table, names = attach_roles(own, roles)
    table, terms, endogenous = _instruments(table, FormulaReader(own, context), instruments)
    formula = replace(formula, instruments=terms, endogenous=endogenous)
    return Request(table, formula, names, own.names)


def choice_array_request(
    y: Any,
    t: Any,
    x: Any,
    varying: Mapping[str, str] | None,
    roles: Mapping[str, Any],
    context: Mapping[str, Any] | None,
    instruments: Any = None,
) -> Request:
    """Here `alternative` names the J alternatives, and `available` is an (n, J) array."""
    if instruments is not None:
        raise TypeError("A choice with instruments= needs a long frame and a formula.")
    if roles["case"] is not None:
        raise TypeError("case= is for a long frame with a formula; arrays have one row a case.")
    attributes, available = read_attributes(t, roles["available"])
    count, width, depth = attributes.shape
    terms = tuple(default_names("t", depth))
    check_width("treatment", dict.fromkeys(terms, 1))
    given = range(width) if roles["alternative"] is None else roles["alternative"]
    alternatives = tuple(map(label, given))
    if isinstance(given, str) or not len(alternatives) == len(set(alternatives)) == width:
        raise ValueError(f"alternative must list {width} different names; got {given!r}.")
    if as_array(y, "y").shape[1:] not in ((), (1,)):
        flags = read_flag_matrix(y, "y", (count, width))
        y = chosen_positions(flags, array_table(y, "y").index, "y")
    # The summary lets missing attributes be found, and their cases dropped, like any other gap.
    per_case = {**roles, "alternative": None, "available": None, "t": attribute_summary(attributes)}
    request = array_request(y, None, x, varying, per_case, context)
    return replace(request, choice_arrays=ChoiceArrays(attributes, available, terms, alternatives))


def _instruments(
    table: Table, reader: FormulaReader, given: Any
) -> tuple[Table, tuple[Term, ...], tuple[str, ...] | None]:
    """The table with any instruments that came as arrays, their terms, and what they are for."""
    if given is None:
        return table, (), None
    endogenous = tuple(map(str, given)) if isinstance(given, dict) else None
    parts = list(given.values()) if isinstance(given, dict) else [given]
    lists = (
        p if isinstance(p, list | tuple) and p and isinstance(p[0], str) else [p] for p in parts
    )
    parts = [each for part in lists for each in part]
    terms = reader.read_instruments(part for part in parts if isinstance(part, str))
    for at, part in enumerate(part for part in parts if not isinstance(part, str)):
        arrays = array_table(part, "z" * (at + 1))
        fresh = tuple(name for name in arrays.names if name not in table.names)
        table = join({"the data": table, "instruments": replace(arrays, names=fresh)})
        terms += _plain_terms(arrays.names)
    if not terms:
        raise ValueError(f"instruments= names no column; got {given!r}.")
    return table, terms, endogenous


def _plain_terms(names: tuple[str, ...]) -> tuple[Term, ...]:
    return tuple((Expression.of_column(name),) for name in names)
