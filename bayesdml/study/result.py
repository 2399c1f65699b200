"""`Study`: the finished replications, and their tables."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from bayesdml._util.display import Displayed, Page
from bayesdml.study.plotting import plot_measure
from bayesdml.study.record import Record, Row
from bayesdml.study.summary import LABELS, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MESSAGES_SHOWN = 3
# Heading, and the formats of a value and of its Monte Carlo error.
_SHOWN = {
    "bias": ("bias", ".2g", ".1g"),
    "rmse": ("RMSE", ".3g", ".1g"),
    "se_ratio": ("se/spread", ".2f", ".2f"),
    "width": ("width", ".3g", ".1g"),
    "coverage": ("coverage", ".1%", ".1%"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Study(Displayed):
    """The result of `simulation_study`. It prints as a table and renders as HTML."""

    replications: tuple[Record, ...]
    level: float

    @property
    def records(self) -> pd.DataFrame:
        """A row for each replication, target, term and method, with `truth` and `covered`."""
        rows = [(r.replication, *row, r.seconds) for r in self.replications for row in r.rows]
        return pd.DataFrame(rows, columns=["replication", *Row._fields, "seconds"])

    @property
    def failures(self) -> dict[int, str]:
        """The error of each replication that failed."""
        return {r.replication: r.error for r in self.replications if r.error is not None}

    @property
    def effect_rmse(self) -> dict[str, float]:
        """The RMSE of θ(x) over rows and replications, for each term in the samples' `effects`."""
        errors = pd.DataFrame([dict(record.effect_errors) for record in self.replications])
        return {str(term): math.sqrt((errors[term] ** 2).mean()) for term in errors}

    def to_frame(self) -> pd.DataFrame:
        """Bias, RMSE, se over spread, width and coverage, each with its Monte Carlo error.

        They describe the replications that succeeded; the column `failed` counts the others.
        """
        return summarise(self.records).assign(failed=len(self.failures))

    def plot(self, measure: str = "coverage", *, ax: "Axes | None" = None) -> "Axes":
        """Plot "coverage", "bias", "rmse", "se_ratio" or "width" for every term and method."""
        return plot_measure(self.to_frame(), measure, self.level, ax)

    def _page(self) -> Page:
        title = (
            f"Simulation study of {100 * self.level:g}% intervals. "
            f"Replications: {len(self.replications):,}, of which {len(self.failures):,} failed."
        )
        rows = [
            [
                *(row[name] for name in LABELS),
                _cell(row["truth"], ".4g"),
                *(_cell(row[k], v, row[f"{k}_mcse"], e) for k, (_, v, e) in _SHOWN.items()),
            ]
            for row in self.to_frame().to_dict("records")
        ]
        headings = [*LABELS, "truth", *(heading for heading, _, _ in _SHOWN.values())]
        return Page(title, [pd.DataFrame(rows, columns=headings)] if rows else [], self._notes())

    def _notes(self) -> list[str]:
        notes = []
        if seconds := [r.seconds for r in self.replications if r.error is None]:
            notes.append(
                "Monte Carlo standard errors are in brackets. "
                f"A fit and its comparison took {sum(seconds) / len(seconds):.2g} s."
            )
        notes += [f"RMSE of θ(x) for {term}: {e:.3g}." for term, e in self.effect_rmse.items()]
        notes += _tally("Failed, and so not in the table", self.failures.values())
        return notes + _tally("Warned", (text for r in self.replications for text in r.warnings))


def _cell(value: float, style: str, error: float = math.nan, error_style: str = "") -> str:
    if math.isnan(value):
        return ""
    return f"{value:{style}}" + ("" if math.isnan(error) else f" ({error:{error_style}})")


def _tally(heading: str, messages: Iterable[str]) -> list[str]:
    counts = Counter(messages).most_common()
    lines = [f"{heading} ({count}×): {text}" for text, count in counts[:_MESSAGES_SHOWN]]
    if others := sum(count for _, count in counts[_MESSAGES_SHOWN:]):
        lines.append(f"{heading} ({others}×): other messages, kept in `replications`.")
    return lines
