"""The questions that an adoption design answers: each term is an average of cells."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.wording import counted, listed
from bayesdml.adoption.comparisons import Comparison, Term
from bayesdml.adoption.groups import unit_groups
from bayesdml.adoption.nuisances import Units
from bayesdml.adoption.panel import Cell, Panel
from bayesdml.adoption.trends import Trends
from bayesdml.estimand import Estimand, Grid, State, Target

_NAMES = ("att", "event_study", "cohort", "period", "cohort_period")
# What Callaway and Sant'Anna call them.
_ALIASES = {
    "simple": "att",
    "dynamic": "event_study",
    "group": "cohort",
    "calendar": "period",
    "group_time": "cohort_period",
}
# A covariance matrix is factorised, and ψ holds a number for each unit and term.
_MAX_TERMS, _MAX_NUMBERS = 2_000, 100_000_000


@dataclass(frozen=True)
class EventTimes(Grid):
    """Places in periods since adoption. The effect at `reference`, if any, is 0 by definition."""

    reference: int | None = None
    anticipation: int = 0


@dataclass(frozen=True, kw_only=True)
class Effects(Estimand):
    """An estimand whose moments are these averages of cells."""

    averages: tuple[Term, ...]
    mixing: np.ndarray  # (terms, averages), the matrix of `finish`


@dataclass(frozen=True, eq=False)
class Average(Target):
    """One of the names above. See `DiD.compare` for the other fields."""

    kind: str
    by: Any = None
    window: tuple[int, int] | None = None
    balanced: bool = False
    relative: bool = False

    @property
    def name(self) -> str:
        return self.kind

    def estimand(self, state: State, inverse_curvature: Tensor | None) -> Estimand:
        raise ValueError(f"Target '{self.kind}' compares cohorts over time, so it needs bd.did.")

    def bind(self, units: Units) -> Effects:
        trends, panel = units.trends, units.trends.panel
        groups, notes = ({"": None}, []) if self.by is None else unit_groups(trends, self.by)
        found: dict[tuple[Any, str], Term] = {}
        for group, members in groups.items():
            cells = self._chosen(panel, answerable(trends, members)[0])
            for key, own in groupby(sorted(cells, key=self._key(panel)), self._key(panel)):
                found[key, group] = Term(tuple(own), members, self.relative)
            if not cells and group:
                notes.append(f"Not answered: '{group}' has no treated units with controls in it.")
        if not found:
            raise ValueError(
                f"No cohort can be compared with controls for '{self.kind}'"
                + " within a group of by=" * (self.by is not None)
                + f" in the window {self.window}" * (self.window is not None)
                + ". Use a wider window, or fewer groups." * bool(self.window or len(groups) > 1)
            )
        _check_size(self.kind, len(found), units.problem.n)
        keys = sorted(found, key=lambda key: key[0])
        averages, lines = tuple(found[key] for key in keys), self._rows(keys, next(iter(groups)))
        mixing = np.array([row for *_, row in lines])

        def moments(state: State) -> Tensor:
            values = Comparison(units, state.phi, None)(averages).values
            return torch.tensor(values).expand(len(state.phi), -1)

        return Effects(
            self.kind,
            tuple(" | ".join(filter(None, [self._label(panel, k), g])) for k, g, _ in lines),
            "share of the untreated mean" if self.relative else trends.problem.likelihood.centre,
            moments,
            (lambda means: means @ torch.tensor(mixing.T)) if len(lines) > len(keys) else None,
            simultaneous=len(lines) > 1,
            notes=tuple(notes),
            grid=self._grid(panel, [(key, group) for key, group, _ in lines]),
            averages=averages,
            mixing=mixing,
        )

    def _rows(self, keys: list[tuple[Any, str]], first: str) -> list[tuple[Any, str, np.ndarray]]:
        """Each term's key, group and multiples of the averages. "att" compares its groups."""
        rows = np.eye(len(keys))
        lines = [(key, group, row) for (key, group), row in zip(keys, rows, strict=True)]
        if self.kind == "att" and keys[0][1] == first:
            lines += [(key, f"{group} vs {first}", row - rows[0]) for key, group, row in lines[1:]]
        return lines

    def _chosen(self, panel: Panel, cells: list[Cell]) -> list[Cell]:
        low, high = self.window or (-len(panel.periods), len(panel.periods))
        cells = [cell for cell in cells if low <= panel.event_time(cell) <= high]
        if self.balanced:
            times = {cohort: set[int]() for cohort in panel.adopters}
            for cell in cells:
                times[cell.cohort].add(panel.event_time(cell))
            needed = set(range(low, high + 1)) - {reference(panel)}
            cells = [cell for cell in cells if times[cell.cohort] >= needed]
        if self.kind in ("event_study", "cohort_period"):
            return cells
        return [cell for cell in cells if panel.event_time(cell) >= 0]

    def _key(self, panel: Panel) -> Callable[[Cell], Any]:
        """Cells with the same key form a term, and keys sort in time order."""
        keys: dict[str, Callable[[Cell], Any]] = {
            "att": lambda cell: 0,
            "event_study": panel.event_time,
            "cohort": lambda cell: cell.cohort,
            "period": lambda cell: cell.period,
            "cohort_period": lambda cell: (cell.cohort, cell.period),
        }
        return keys[self.kind]

    def _label(self, panel: Panel, key: Any) -> str:
        match self.kind:
            case "att":
                return panel.names[2]
            case "event_study":
                return str(key)
            case "cohort":
                return panel.cohort_name(key)
            case "period":
                return panel.periods[key]
        return f"{panel.cohort_name(key[0])} in {panel.periods[key[1]]}"

    def _grid(self, panel: Panel, terms: list[tuple[Any, str]]) -> EventTimes | None:
        if self.kind == "event_study":
            points = terms
        elif self.kind == "cohort_period":
            points = [
                (
                    period - panel.adoption[g],
                    " | ".join(filter(None, [panel.cohort_name(g), group])),
                )
                for (g, period), group in terms
            ]
        else:
            return None
        grid = Grid.of("periods since adoption", points)
        return EventTimes(
            grid.name, grid.values, grid.lines, reference(panel), panel.rules.anticipation
        )


def average(
    wanted: Any, by: Any = None, window: Any = None, balanced: bool = False, relative: bool = False
) -> Average:
    """A checked target from its name. One that is already built passes through."""
    if isinstance(wanted, Average):
        return wanted if by is None else replace(wanted, by=by)
    name = re.sub(r"[\s_-]+", "_", wanted.strip().lower()) if isinstance(wanted, str) else ""
    name = _ALIASES.get(name, name)
    if name not in _NAMES:
        raise ValueError(
            f"Difference-in-differences has no target {wanted!r}. Valid names: {', '.join(_NAMES)}."
        )
    if window is not None:
        ends = list(window) if isinstance(window, tuple | list) else []
        if len(ends) != 2 or not all(isinstance(e, Integral) for e in ends) or ends[0] > ends[1]:
            raise ValueError(
                "window must be the first and the last period since adoption, such as (-4, 5); "
                f"got {window!r}."
            )
        window = int(ends[0]), int(ends[1])
    elif balanced:
        raise ValueError("balanced=True needs window=, the periods that every cohort must have.")
    return Average(name, by, window, bool(balanced), bool(relative))


def reference(panel: Panel) -> int | None:
    """The event time from which all changes are measured, if there is one."""
    return -1 - panel.rules.anticipation if panel.rules.base == "universal" else None


def answerable(trends: Trends, members: np.ndarray | None = None) -> tuple[list[Cell], list[str]]:
    """The cells that have all four corners, and notes on the treated rows that are in none."""
    panel, y, bounds = trends.panel, trends.problem.data.y, trends.link.bounds
    kept, alone, stuck = [], list[Cell](), list[Cell]()
    for cell in panel.cells():
        rows = panel.corners(cell, members)
        if not (len(rows[0]) and len(rows[1])):
            continue
        if not (len(rows[2]) and len(rows[3])):
            alone.append(cell)
        elif any((y[rows[3]] == bound).all() for bound in bounds):
            stuck.append(cell)
        else:
            kept.append(cell)
    notes = []
    reasons = {
        "that have no controls": alone,
        f"whose controls' {trends.link.scale} is infinite in the base period": stuck,
    }
    for reason, cells in reasons.items():
        if cells := [cell for cell in cells if panel.event_time(cell) >= 0]:
            count = sum(len(panel.corners(cell, members)[0]) for cell in cells)
            periods = (panel.periods[at] for at in sorted({cell.period for cell in cells}))
            notes.append(
                f"Left out {counted(count, 'treated row')} {reason}, in {listed(periods)}."
            )
    return kept, notes


def _check_size(kind: str, terms: int, units: int) -> None:
    if terms > (most := min(_MAX_TERMS, _MAX_NUMBERS // units)):
        raise ValueError(
            f"Target '{kind}' has {terms:,} terms, and with {units:,} units the limit is {most:,}. "
            "Pass a window= of periods since adoption, or use coarser periods."
        )
