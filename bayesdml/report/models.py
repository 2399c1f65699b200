"""`table`: several fits in columns, as a paper prints them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from bayesdml._util.display import Page
from bayesdml._util.isolation import isolated_methods
from bayesdml._util.table import Tabular
from bayesdml._util.wording import listed
from bayesdml.analysis.columns import source_covariate
from bayesdml.debias import METHODS
from bayesdml.report.comparison import Report, Section

_MAX_DIGITS = 15


@isolated_methods
@dataclass(frozen=True, eq=False, repr=False)
class Table(Tabular):
    """Estimates over their standard errors, a column for each fit, with facts at the foot."""

    _report: Report
    _digits: int | None
    _intervals: bool
    _labels: Mapping[str, str]

    @property
    def notes(self) -> tuple[str, ...]:
        """What the brackets hold, then the fits' warnings."""
        (method,) = self._report.methods
        level, debiased = f"{100 * self._report.level:g}%", method == "debiased"
        spread = "standard errors" if debiased else "standard deviations"
        what = "Debiased estimates" if debiased else f"Means of the {method} draws"
        key = [f"{what}, with {f'{level} intervals' if self._intervals else spread} in brackets."]
        if self._report.to_frame()["extrapolation"].any():
            key.append("† Extrapolation beyond the observed treatments or the follow-up.")
        return (*key, *self._report.notes)

    def to_frame(self) -> pd.DataFrame:
        """The cells as text, with the rows' labels in the first column."""
        body, foot = self._blocks()
        names = [str(each.name) for each in self._report.sections]
        return pd.DataFrame([*body, *foot], columns=["", *names], dtype=object)

    def _blocks(self) -> tuple[list[list[str]], list[list[str]]]:
        sections, numbers = self._report.sections, self._report.to_frame()
        several, body = numbers["target"].nunique() > 1, []
        for (target, term), own in numbers.groupby(["target", "term"], sort=False):
            name = self._labels.get(term, term)
            name = f"{self._labels.get(target, target)}: {name}" if several else name
            cells = {row["fit"]: self._cells(row) for _, row in own.iterrows()}
            top, bottom = zip(*(cells.get(each.name, ("", "")) for each in sections), strict=True)
            body += [[name, *top], ["", *bottom]]
        facts = [self._facts(each) for each in sections]
        foot = [[name, *(each[name] for each in facts)] for name in facts[0]]
        return body, [row for row in foot if any(row[1:])]

    def _cells(self, row: pd.Series) -> tuple[str, str]:
        if not np.isfinite(row["se"]):
            return "no bounds", ""
        digits = self._digits
        if digits is None:
            # Two figures of the standard error, and the estimate to the same place.
            digits = max(1 - int(np.floor(np.log10(row["se"]))), 0) if row["se"] > 0 else 3
        estimate, se, lower, upper = (
            f"{row[name]:z,.{min(digits, _MAX_DIGITS)}f}".replace("-", "−")
            for name in ("estimate", "se", "lower", "upper")
        )
        below = f"[{lower}, {upper}]" if self._intervals else f"({se})"
        return estimate + "†" * bool(row["extrapolation"]), below

    def _facts(self, section: Section) -> dict[str, str]:
        problem, data = section.estimator.problem, section.estimator.problem.data
        factors = [name for name in data.sources if len(source_covariate(data, name).levels) > 2]
        factors = list(dict.fromkeys([*(each.name for each in data.encoder.absorbed), *factors]))
        clusters = (each for each in (data.cluster, data.second_cluster) if each is not None)
        return {
            "Outcome": self._labels.get(data.outcome, data.outcome),
            "Family": problem.likelihood.family.name,
            "Covariates": f"{len(data.sources):,}" if data.sources else "",
            "Effects by": ", ".join(self._labels.get(name, name) for name in factors),
            "Weights": "" if data.weights is None else "yes",
            "Clusters": " × ".join(f"{each.max() + 1:,}" for each in clusters),
            "N": f"{problem.n:,}",
        }

    def _page(self) -> Page:
        return Page("", [self._shown()], self.notes)

    def _shown(self) -> pd.DataFrame:
        table = self.to_frame()
        table.attrs.update(
            align=["left", *["center"] * (table.shape[1] - 1)], foot=len(self._blocks()[1])
        )
        return table


def build_table(
    sections: Sequence[Section],
    method: str,
    digits: int | None,
    intervals: bool,
    labels: Mapping[str, str] | None,
) -> Table:
    """See `bayesdml.table`."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {listed(METHODS)}; got {method!r}.")
    if digits is not None and not (
        isinstance(digits, Integral) and 0 <= int(digits) <= _MAX_DIGITS
    ):
        raise ValueError(f"digits must be a whole number from 0 to {_MAX_DIGITS}; got {digits!r}.")
    renamed = {str(old): str(new) for old, new in (labels or {}).items()}
    return Table(Report(tuple(sections), (method,)), digits, bool(intervals), renamed)
