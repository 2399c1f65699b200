"""Test that the cohorts kept pace with their controls before they adopted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from bayesdml._util.display import Displayed, Page
from bayesdml.adoption.targets import EventTimes
from bayesdml.debias import Debiased
from bayesdml.estimand import Estimand

# The p-value's own standard error is then 0.001 at 0.05.
_DRAWS = 50_000


@dataclass(frozen=True, repr=False)
class PretrendTest(Displayed):
    """Whether every effect before adoption is zero, judged by the least likely of them.

    A Wald test would invert their covariance, which a few dozen clusters estimate too poorly.

    Attributes:
        statistic: The t-statistic of that `term` of the event study.
        p_value: The chance that one of so many `leads` is as unlikely.
    """

    statistic: float
    term: str
    leads: int
    p_value: float

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([vars(self)])[["leads", "term", "statistic", "p_value"]]

    def _page(self) -> Page:
        reading = (
            "The trends were not parallel before adoption, which casts doubt on the effects after."
            if self.p_value < 0.05
            else "No sign of unequal trends. The band shows how large a gap could still be there."
        )
        return Page("Test of parallel trends before adoption", [self.to_frame()], [reading])


def pretrend_test(estimand: Estimand, debiased: Debiased) -> PretrendTest | None:
    """From an event study. None if it has no term before adoption."""
    grid = estimand.grid
    assert isinstance(grid, EventTimes)
    errors = debiased.errors
    leads = (np.array(grid.values) < -grid.anticipation) & debiased.answered & (errors > 0)
    if not leads.any():
        return None
    t = debiased.values[leads] / errors[leads]
    tails = stats.t.sf(np.abs(t), debiased.term_freedom[leads])
    worst = int(tails.argmin())
    scale = np.outer(errors[leads], errors[leads])
    values, vectors = np.linalg.eigh(debiased.covariance_matrix[np.ix_(leads, leads)] / scale)
    draws = np.random.default_rng(0).standard_normal((_DRAWS, len(t))) * np.sqrt(values.clip(0))
    chance = np.mean(np.abs(draws @ vectors.T).max(1) > stats.norm.isf(tails[worst]))
    # It lies between the one term's p-value and Bonferroni's, which is nearly exact far out.
    least, most = 2 * tails[worst], min(2 * len(t) * tails[worst], 1.0)
    p_value = float(np.clip(chance, least, most)) if chance * _DRAWS >= 10 else most
    return PretrendTest(
        float(t[worst]), str(np.array(debiased.terms)[leads][worst]), len(t), p_value
    )
