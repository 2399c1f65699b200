"""Who is seen when, who adopts when, and which rows each effect compares."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np

# The adoption date of units that are never treated: later than any period.
NEVER = 10**9


@dataclass(frozen=True)
class Rules:
    """How a cohort is compared. See `bayesdml.did`; `control` is None until the data are read."""

    control: str | None
    anticipation: int
    base: str

    def __post_init__(self) -> None:
        choices = {"control": ("never", "not_yet", None), "base": ("universal", "varying")}
        for name, valid in choices.items():
            if getattr(self, name) not in valid:
                raise ValueError(
                    f"Unknown {name} {getattr(self, name)!r}. Valid values: "
                    f"{', '.join(filter(None, valid))}."
                )
        lead = self.anticipation
        if isinstance(lead, bool) or not isinstance(lead, Integral) or lead < 0:
            raise ValueError(
                f"anticipation must be a whole number of periods, 0 or more; got {lead!r}."
            )
        object.__setattr__(self, "anticipation", int(lead))


@dataclass(frozen=True)
class Cell:
    """A cohort in a period, and the `base` period from which its change is measured."""

    cohort: int
    period: int
    base: int


@dataclass(frozen=True, eq=False)
class Panel:
    """The layout of n rows of N units. In repeated cross sections each row is a unit.

    Attributes:
        unit, period: Each row's, (n,). A panel's rows are sorted by them.
        cohort: Each unit's, (N,).
        adoption: Each cohort's first treated period, rising, (G,). It may end with NEVER.
        periods: The periods' names.
        paired: Units are followed over time.
        names: The columns of the unit or group, of time, and of the treatment.
    """

    unit: np.ndarray
    period: np.ndarray
    cohort: np.ndarray
    adoption: np.ndarray
    periods: tuple[str, ...]
    paired: bool
    rules: Rules
    names: tuple[str, str, str]

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Each unit's first row, (N,)."""
        return np.flatnonzero(np.diff(self.unit, prepend=-1))

    @cached_property
    def row_cohort(self) -> np.ndarray:
        return self.cohort[self.unit]

    @cached_property
    def onset(self) -> np.ndarray:
        """The first period in which each cohort's outcome may be affected, (G,)."""
        return self.adoption - self.rules.anticipation

    @cached_property
    def untreated(self) -> np.ndarray:
        """The rows that the treatment cannot have touched, (n,)."""
        return self.period < self.onset[self.row_cohort]

    @property
    def adopters(self) -> list[int]:
        return np.flatnonzero(self.adoption < NEVER).tolist()

    def cohort_name(self, cohort: int) -> str:
        return "never" if self.adoption[cohort] == NEVER else self.periods[self.adoption[cohort]]

    def cells(self) -> list[Cell]:
        """By cohort and then by period, all but those that are their own base."""
        found = []
        for cohort in self.adopters:
            last = int(self.onset[cohort]) - 1
            for period in range(len(self.periods)):
                base = min(period - 1, last) if self.rules.base == "varying" else last
                if 0 <= base != period:
                    found.append(Cell(cohort, period, base))
        return found

    def event_time(self, cell: Cell) -> int:
        return cell.period - int(self.adoption[cell.cohort])

    def corners(self, cell: Cell, members: np.ndarray | None = None) -> list[np.ndarray]:
        """The rows of the cohort in the period and in the base, and then its controls' likewise.

        In a panel, each pair lists the same units in the same order: those seen in both periods.
        `members` (N,) flags the only units to use.
        """
        own = np.arange(len(self.adoption)) == cell.cohort
        controls = self.adoption == NEVER
        if self.rules.control == "not_yet":
            controls = (self.onset > max(cell.period, cell.base)) & ~own
        now, then = self._rows_at[cell.period], self._rows_at[cell.base]
        if self.paired:
            wanted = self._keys[now] + (cell.base - cell.period)
            then = np.searchsorted(self._keys, wanted).clip(max=len(self.unit) - 1)
            seen = self._keys[then] == wanted
            now, then = now[seen], then[seen]
        if members is not None:
            now, then = (rows[members[self.unit[rows]]] for rows in (now, then))
        sides = [(rows, self.row_cohort[rows]) for rows in (now, then)]
        return [rows[side[cohorts]] for side in (own, controls) for rows, cohorts in sides]

    @cached_property
    def _keys(self) -> np.ndarray:
        return self.unit * len(self.periods) + self.period

    @cached_property
    def _rows_at(self) -> list[np.ndarray]:
        ends = np.bincount(self.period, minlength=len(self.periods)).cumsum()
        return np.split(self.period.argsort(kind="stable"), ends[:-1])
