"""The instruments' strength, and the tests of endogeneity and of over-identification."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from bayesdml._util.display import Page
from bayesdml._util.isolation import isolated
from bayesdml._util.table import Tabular
from bayesdml._util.wording import listed
from bayesdml.debias.strength import STRONG, Strength
from bayesdml.estimation import Estimator
from bayesdml.targets import slope


@dataclass(frozen=True, eq=False, repr=False)
class FirstStage(Tabular):
    """Three tests, each robust to unequal variances, weights and clusters.

    Attributes:
        f_statistic: The first stage's F; with several endogenous terms, the least.
        weak: It is under 30, so intervals are Anderson–Rubin sets.
    """

    instruments: tuple[str, ...]
    f_statistic: float
    weak: bool
    _table: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Columns test, term, statistic, df and p_value."""
        return self._table.copy()

    def _page(self) -> Page:
        notes = [
            f"first stage: F, given any other endogenous terms. Under {STRONG:g} it is weak.",
            "endogeneity: χ² that the shock has no slope. A small p says that instruments matter.",
        ]
        if "over-identification" in set(self._table["test"]):
            notes.append("over-identification: Hansen's J. A small p says that they disagree.")
        return Page(f"First stage on {listed(self.instruments)}", [self._table], notes)


def strength_of(estimator: Estimator) -> Strength:
    with isolated():
        strength = estimator.debiaser.strength
    if strength is None:
        raise ValueError("This fit has no first stage. Pass instruments= to fit one.")
    return strength


def first_stage(estimator: Estimator) -> FirstStage:
    """See `Fit.first_stage`."""
    strength, data = strength_of(estimator), estimator.problem.data
    names = [data.terms[at] for at in data.endogenous]
    df = len(data.instruments) - len(names) + 1
    rows = [
        ("first stage", name, f, df, stats.chi2.sf(f * df, df))
        for name, f in zip(names, strength.f_statistics, strict=True)
    ]
    for name in names:
        found = estimator.debias(slope(f"shock({name})"), 0.95)
        square = float(found.values[0] ** 2 / found.covariance_matrix[0, 0])
        rows.append(("endogeneity", name, square, 1, stats.chi2.sf(square, 1)))
    statistic, spare = strength.overidentification
    if spare:
        rows.append(("over-identification", "", statistic, spare, stats.chi2.sf(statistic, spare)))
    table = pd.DataFrame(rows, columns=["test", "term", "statistic", "df", "p_value"])
    return FirstStage(data.instruments, float(np.min(strength.f_statistics)), strength.weak, table)
