"""Encode new rows exactly as the training rows were."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdml._util.wording import listed
from bayesdml.data.choice import Cases, attribute_summary, read_attributes
from bayesdml.data.columns import (
    Column,
    as_column,
    as_flags,
    as_labels,
    as_numbers,
    kind_of,
    level_labels,
    match_levels,
)
from bayesdml.data.frames import source_frame
from bayesdml.data.limits import check_cells
from bayesdml.data.missing import describe_gaps, find_gaps
from bayesdml.data.roles import attach_roles, read_role
from bayesdml.data.tables import Table, array_table, as_array, frame_table, is_frame, join
from bayesdml.data.terms import Encoding
from bayesdml.data.units import UnitSet, with_controls
from bayesdml.data.zones import check_zones


@dataclass(frozen=True, eq=False)
class NewRows:
    t: np.ndarray | None
    x: np.ndarray
    offset: np.ndarray | None
    trials: np.ndarray | None
    available: np.ndarray | None
    index: pd.Index
    columns: pd.DataFrame
    units: np.ndarray | None = None  # (n, S), with UNSEEN for a unit that the fit lacks
    unseen: str = ""  # which units those are


@dataclass(frozen=True)
class Schema:
    """What a source column held in training."""

    kind: str
    levels: tuple[str, ...] = ()

    @classmethod
    def of(cls, column: Column) -> "Schema":
        if not isinstance(column, pd.Categorical):
            return cls(kind_of(column))
        numeric = column.categories.dtype.kind in "fiu"
        return cls("numbers") if numeric else cls("levels", level_labels(column))

    def conform(self, column: Column, name: str) -> Column:
        if self.kind == "levels":
            return pd.Categorical.from_codes(match_levels(column, self.levels, name), self.levels)
        if self.kind == "booleans":
            return as_flags(column, name)
        arrived = kind_of(column)
        if self.kind == "numbers" and arrived in ("levels", "booleans"):
            return as_numbers(column, name)
        if arrived != self.kind:
            held = "text" if arrived == "levels" else arrived
            raise TypeError(
                f"Column {name!r} held {self.kind} in the fit, but the new data holds {held}. "
                f"Convert it to {self.kind}."
            )
        return column

    def numbers(self, column: Column, name: str) -> np.ndarray:
        """The column as floats: levels by their position, and dates and durations in days."""
        column = self.conform(column, name)
        if self.kind == "levels" and isinstance(column, pd.Categorical):
            return column.codes.astype(float)
        return as_numbers(column, name)

    def column(self, numbers: np.ndarray) -> Column:
        """The inverse of `numbers`."""
        if self.kind == "levels":
            return pd.Categorical.from_codes(numbers.astype(int), self.levels)
        if self.kind in ("dates", "durations"):
            span = np.round(numbers * 86_400e6).astype("timedelta64[us]")
            return span + np.datetime64("1970-01-01") if self.kind == "dates" else span
        return numbers.astype(bool) if self.kind == "booleans" else numbers


@dataclass(frozen=True)
class Encoder:
    treatments: Encoding
    covariates: Encoding
    schemas: Mapping[str, Schema]
    t_names: tuple[str, ...]  # what the columns of an unnamed t or x stand for
    x_names: tuple[str, ...]
    roles: Mapping[str, str]  # offset, trials, case, alternative, available -> column
    alternatives: tuple[str, ...] = ()
    order: tuple[int, ...] = ()  # choice arrays only: the input position of each alternative
    absorbed: tuple[UnitSet, ...] = ()

    @property
    def covariate_names(self) -> tuple[str, ...]:
        """Of x's columns: the formula's, then any controls for the absorbed units."""
        return (*self.covariates.names, *(name for s in self.absorbed for name in s.controls))

    def encode(
        self,
        new_data: Any = None,
        *,
        t: Any = None,
        x: Any = None,
        offset: Any = None,
        trials: Any = None,
        available: Any = None,
        treatments: bool = True,
    ) -> NewRows:
        """Encode a frame, or arrays laid out as in training. `t=` overrides a frame's treatments.

        With `treatments=False` only the covariates are read.
        """
        if new_data is not None and x is not None:
            raise TypeError("Pass the covariates as new_data or as x=, not both.")
        # Without covariates, a bare array can only be the treatments.
        names = self.x_names or (() if x is not None or t is not None else self.t_names)
        table = _new_table(x if new_data is None else new_data, names)
        attributes = None
        if self.order and (treatments or table is None):
            attributes, available = self._attributes(t, available)
            summary = array_table(attribute_summary(attributes), "t=")
            table = summary if table is None else join({"x": table, "t": summary})
        elif t is not None and (treatments or table is None):
            table = self._with_treatments(table, t)
        if table is None:
            raise TypeError("There are no new rows to encode. Pass a frame, or t= and x=.")
        if not table.length:
            raise ValueError("The new data has no rows.")
        factors = {**self.treatments.factors, **self.covariates.factors}
        check_zones((factor.expression for factor in factors.values()), table)
        given = {"offset": offset, "trials": trials, "available": None if self.order else available}
        table, roles = attach_roles(table, self._wanted_roles(table, given, treatments))
        rows = self._encode_table(table, roles, treatments and not self.order)
        return (
            replace(rows, t=attributes, available=available) if treatments and self.order else rows
        )

    def _with_treatments(self, table: Table | None, t: Any) -> Table:
        if pd.api.types.is_scalar(t):
            t = [t] * (1 if table is None else table.length)
        given = array_table(_as_rows(t, "t", len(self.t_names)), "t", self.t_names)
        if table is None:
            return given
        rest = replace(table, names=tuple(name for name in table.names if name not in given.names))
        return join({"x": rest, "t": given})

    def _attributes(self, t: Any, available: Any) -> tuple[np.ndarray, np.ndarray]:
        if t is None:
            raise TypeError("This choice model was fitted on arrays; pass the attributes as t=.")
        attributes, offered = read_attributes(t, available)
        expected = (len(self.order), len(self.t_names))
        if attributes.shape[1:] != expected:
            raise ValueError(
                f"t must have shape (cases, {expected[0]}, {expected[1]}); got {attributes.shape}."
            )
        return attributes[:, list(self.order)], offered[:, list(self.order)]

    def _wanted_roles(
        self, table: Table, given: Mapping[str, Any], treatments: bool
    ) -> dict[str, Any]:
        if not treatments:  # covariates may come one row a case, without the long layout
            return {"case": self.roles["case"]} if self.roles.get("case") in table.names else {}
        wanted: dict[str, Any] = {r: self.roles.get(r) for r in ("case", "alternative")}
        for role, value in given.items():
            fitted = self.roles.get(role)
            optional = role == "available" and bool(self.alternatives)
            if value is not None and fitted is None and not optional:
                raise ValueError(f"{role}= was given, but the model was fitted without it.")
            if value is None and fitted is not None and fitted in table.names:
                value = fitted
            if value is None and fitted is not None and not optional:
                source = "" if fitted == f"{role}=" else f"add the column {fitted!r} or "
                raise ValueError(f"The fit used {role}; for the new rows {source}pass {role}=.")
            wanted[role] = value
        return wanted

    def _encode_table(self, table: Table, roles: Mapping[str, str], treatments: bool) -> NewRows:
        attributes = self.treatments.sources if treatments else ()
        sources = dict.fromkeys([*attributes, *self.covariates.sources])
        needed = [*sources, *roles.values(), *(["t="] if "t=" in table.names else [])]
        if absent := [name for name in needed if name not in table.names]:
            raise ValueError(
                f"The new data is missing columns that the fit uses: {listed(absent)}. "
                f"It has {listed(table.names, 20) or 'no columns'}."
            )
        check_cells(table.length, len(self.treatments.features) + len(self.covariates.features))
        columns = {name: as_column(table.column(name), name) for name in needed}
        named = {name for each in self.absorbed for name in each.labels} & set(table.names)
        columns |= {name: as_labels(table.column(name), name) for name in named - set(columns)}
        index = table.index
        if "available" in roles:
            offered = as_flags(columns[roles["available"]], roles["available"])
            columns, index = {name: c[offered] for name, c in columns.items()}, index[offered]
            case = as_column(table.column(roles["case"]), roles["case"])
            if lost := len(pd.unique(case)) - len(pd.unique(case[offered])):
                raise ValueError(f"{roles['available']!r} leaves no alternative in {lost} cases.")
        if gaps := find_gaps(columns):
            raise ValueError(
                f"In the new data, {describe_gaps(gaps, columns, index)}. Fill or drop those rows."
            )
        cleaned = {name: self.schemas[name].conform(columns[name], name) for name in sources}
        t = self.treatments.encode(cleaned, len(index)) if treatments else None
        extras = {r: columns[roles[r]] for r in ("offset", "trials") if r in roles}
        labels, available = {name: columns[name] for name in named}, None
        if "case" in roles:
            cases = Cases.of(columns[roles["case"]], roles["case"])
            if t is not None:
                option = roles["alternative"]
                slots = cases.slots(columns[option], option, self.alternatives)
                t, available = slots.spread(t), slots.available()
            cleaned = {
                name: cases.per_case(cleaned[name], name) for name in self.covariates.sources
            }
            extras = {r: cases.per_case(column, roles[r]) for r, column in extras.items()}
            labels = {name: cases.per_case(column, name) for name, column in labels.items()}
            index = cases.ids
        x = self.covariates.encode(cleaned, len(index))
        read = {role: read_role(role, column, roles[role]) for role, column in extras.items()}
        frame = source_frame(cleaned, index, self.covariates, x)
        rows = NewRows(t, x, read.get("offset"), read.get("trials"), available, index, frame)
        if not self.absorbed:
            return rows
        codes, unseen = zip(*(each.find(labels, len(index)) for each in self.absorbed), strict=True)
        units = np.column_stack(codes)
        x = with_controls(x, self.absorbed, units)
        return replace(rows, x=x, units=units, unseen=" ".join(filter(None, unseen)))


def _new_table(data: Any, names: tuple[str, ...]) -> Table | None:
    if data is None:
        return None
    if isinstance(data, pd.Series) and names and all(name in data.index for name in names):
        data = pd.DataFrame([data.to_dict()], index=[data.name])  # one row, as from .iloc[0]
    if isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values())):
        data = {name: [value] for name, value in data.items()}
    if is_frame(data) and not isinstance(getattr(data, "columns", None), pd.RangeIndex):
        return frame_table(data, "new_data")
    return array_table(_as_rows(data, "x", len(names)), "x", names)


def _as_rows(values: Any, name: str, width: int) -> Any:
    """A flat array with a value for each of several columns is one row."""
    if width < 2 or is_frame(values):
        return values
    array = as_array(values, name)
    return array[None, :] if array.shape == (width,) else array
