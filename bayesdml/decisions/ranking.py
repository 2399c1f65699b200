"""Whether rows with a higher fitted effect truly have a higher one.

Sorted group effects and the calibration slope follow Chernozhukov, Demirer, Duflo and
Fernández-Val (2018); the TOC and Qini curves and their areas, Yadlowsky, Fleming, Shah, Brunskill
and Wager (2021). All are debiased averages under weights that the row's own outcome never touched.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from bayesdml._util.display import Page
from bayesdml._util.isolation import isolated_methods
from bayesdml._util.table import Tabular
from bayesdml.core.settings import check_level
from bayesdml.debias import Debiased
from bayesdml.decisions.scores import RowEffect, row_effect
from bayesdml.estimand import Estimand, State
from bayesdml.estimation import Estimator
from bayesdml.report import notes
from bayesdml.targets import Wanted, outcomes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS, _MAX_GROUPS, _GROUP_ROWS = 20, 20, 20
# Up to this z, a ranking may be all luck. See `_inflation`.
_LUCKY_Z = 4.0
# Rows on which ties' order is learnt.
_TIE_ROWS = 20_000
_TESTS = ("calibration slope", "TOC area", "Qini area")


@isolated_methods
@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Tabular):
    """Debiased effects along the order of the out-of-fold ones, highest first.

    Attributes:
        p_value: Of the TOC area, against a ranking that is no better than chance; one-sided.
    """

    title: str
    scale: str
    p_value: float
    notes: tuple[str, ...]
    _table: pd.DataFrame
    _curves: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """The groups, the first less the last, the calibration slope and the two areas.

        The columns are term, fitted, estimate, se, lower, upper and p_value, which is one-sided
        against zero. `fitted` is what the out-of-fold effects predict for the row.
        """
        return self._table.copy()

    @property
    def curves(self) -> pd.DataFrame:
        """By `curve` and top `share` of the rows, the estimate with its pointwise interval.

        "TOC" is the effect in that share less the average effect, and "Qini" is that times the
        share: the gain per row over treating as many at random.
        """
        return self._curves.copy()

    def plot(self, ax: "Sequence[Axes] | None" = None) -> Any:
        """The groups' effects, the TOC curve and the Qini curve, on three axes."""
        from bayesdml.report.plots import decisions

        groups = self._table[
            self._table["term"].str.startswith("group ") & self._table["p_value"].isna()
        ]
        return decisions.ranking(groups, self._curves, self.scale, ax)

    def _page(self) -> Page:
        return Page(self.title, [self._table], self.notes)


def ranking(
    estimator: Estimator, target: Wanted, term: str | None, groups: int, level: float
) -> Ranking:
    """See `Fit.ranking`."""
    check_level(level)
    most = min(_MAX_GROUPS, estimator.problem.n // _GROUP_ROWS)
    if most < 2:
        raise ValueError(f"A ranking needs {2 * _GROUP_ROWS} rows or more.")
    if not isinstance(groups, Integral) or not 2 <= int(groups) <= most:
        raise ValueError(
            f"groups must be a whole number from 2 to {most} on this fit; got {groups!r}."
        )
    effect = row_effect(estimator, target, term, "ranking")
    if effect.constant:
        raise ValueError(f"The model holds {effect.title} constant, so there is nothing to rank.")
    shares = np.arange(1, _CURVE_POINTS) / _CURVE_POINTS
    estimand, predicted = _estimand(effect, groups, shares)
    found = effect.model.debiaser(estimand, level, "population")[0]
    rows = _rows(found).assign(fitted=predicted)
    tested = rows["term"].isin([*_TESTS, estimand.terms[groups]])
    rows["p_value"] = rows["p_value"].where(tested)
    table = rows[: -len(shares)][["term", "fitted", "estimate", "se", "lower", "upper", "p_value"]]
    toc = rows[-len(shares) :][["estimate", "se", "lower", "upper"]].set_axis(shares)
    toc.loc[1.0] = 0.0
    curves = pd.concat({"TOC": toc, "Qini": toc.mul(toc.index, axis=0)}, names=["curve", "share"])
    p_value = float(table.set_index("term")["p_value"]["TOC area"])
    remarks = notes.about_rows(estimator, effect.average)
    if not effect.fitted.any():
        table = table[table["term"] != _TESTS[0]].reset_index(drop=True)
        remarks.append(
            "Out of fold, the network finds the same effect in every row. The rows are ranked by "
            "a ridge regression of their scores instead."
        )
    title = (
        f"Ranking by {effect.title}, highest first; {estimand.scale}; {100 * level:g}% intervals"
    )
    return Ranking(title, estimand.scale, p_value, tuple(remarks), table, curves.reset_index())


def _estimand(effect: RowEffect, groups: int, shares: np.ndarray) -> tuple[Estimand, np.ndarray]:
    """Every figure as a term, and what the fitted effects predict for each."""
    like = effect.model.problem.weights
    weights = like.cpu().numpy() / len(like)
    order = np.lexsort((-_tie_breaker(effect), -effect.fitted))
    place = np.empty(len(order))
    place[order] = np.clip(weights[order].cumsum() - weights[order] / 2, 1e-12, 1 - 1e-12)
    spread = float(np.sqrt(weights @ (effect.fitted - weights @ effect.fitted) ** 2))
    # The slope and the areas are covariances with these; TOC and Qini weights have mean 0.
    lines = np.column_stack([effect.fitted / (spread**2 or 1), -np.log(place) - 1, 0.5 - place])
    sets = [(place * groups).astype(int)[:, None] == np.arange(groups), place[:, None] < shares]
    basis = like.new_tensor(np.column_stack([np.ones(len(place)), lines, *sets]))

    def moments(state: State) -> Tensor:
        own = basis[state.part]
        return outcomes.join([effect.estimand.moments(state) * own, own])

    def finish(means: Tensor) -> Tensor:
        sums, mass = means.chunk(2, -1)
        average, covariances = sums[..., :1], sums[..., 1:4] - sums[..., :1] * mass[..., 1:4]
        by_group, tops = (sums[..., 4:] / mass[..., 4:]).split([groups, len(shares)], -1)
        gap = by_group[..., :1] - by_group[..., -1:]
        return torch.cat([by_group, gap, covariances, tops - average], -1)

    names = [f"group {k + 1}" for k in range(groups)]
    terms = (*names, f"group 1 vs group {groups}", *_TESTS, *(f"top {q:.0%}" for q in shares))
    fitted = like.new_tensor(effect.fitted - weights @ effect.fitted + effect.average.values[0])
    means = like @ torch.cat([fitted[:, None] * basis, basis], 1) / len(like)
    estimand = replace(
        effect.estimand, terms=terms, moments=moments, finish=finish, bounds=(-np.inf, np.inf)
    )
    return estimand, finish(means).cpu().numpy()


def _tie_breaker(effect: RowEffect) -> np.ndarray:
    """A ridge regression of ψ on the inputs, out of fold, as a rank within the fold; (n,)."""
    problem, rng = effect.model.problem, np.random.default_rng(0)
    inputs, fold = problem.inputs.cpu().numpy(), effect.model.splits[0].fold.cpu().numpy()
    found = np.empty(problem.n)
    for held in (fold == k for k in np.unique(fold)):
        rows = rng.permutation(np.flatnonzero(~held))[:_TIE_ROWS]
        x = inputs[:, rows] - inputs[:, rows].mean(1, keepdims=True)
        # Ties mean a weak signal, and so a penalty as heavy as the data.
        slopes = np.linalg.solve(x @ x.T + len(rows) * np.eye(len(x)), x @ effect.psi[rows])
        order = np.lexsort((rng.random(held.sum()), slopes @ inputs[:, held]))
        found[held] = (order.argsort() + 0.5) / held.sum()
    return found


def _rows(found: Debiased) -> pd.DataFrame:
    se = found.errors * np.sqrt(_inflation(found))
    reach = stats.t.ppf((1 + found.level) / 2, found.term_freedom) * se
    centre = np.nan_to_num(found.values)
    ratio = np.divide(centre, se, out=np.zeros_like(se), where=se > 0)
    numbers = {"estimate": found.values, "se": se, "lower": centre - reach, "upper": centre + reach}
    p_values = stats.t.sf(ratio, found.term_freedom)
    return pd.DataFrame({"term": found.terms, **numbers, "p_value": p_values})


def _inflation(found: Debiased) -> float:
    """What the dependence between folds multiplies a variance by.

    Fold A's noise sets B's ranks just as B's sets A's, so each such product enters twice. That
    doubles the variance where the ranks are all noise, and fades as they become clear.
    """
    at = found.terms.index("TOC area")
    z = np.nan_to_num(found.values[at] / found.errors[at])
    return 1 + (_LUCKY_Z / max(abs(z), _LUCKY_Z)) ** 2
