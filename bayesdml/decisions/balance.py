"""How alike the arms' covariates are, before and after weighting by their propensities."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml._util.display import Page
from bayesdml._util.isolation import isolated_methods
from bayesdml._util.table import Tabular
from bayesdml._util.wording import listed
from bayesdml.decisions.scores import given_covariates
from bayesdml.estimand import State
from bayesdml.estimation import Estimator
from bayesdml.targets.levers import Lever
from bayesdml.targets.selection import Treatments, lever

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TARGETS = ("ate", "att", "overlap")
# The usual limit for a standardised difference (Austin 2009), and one that chance does not pass.
LIMIT, _CHANCE_Z = 0.1, 3.3
# Arbitrary: weights have cost too much if they leave under this share of an arm and so few rows.
_FEW_SHARE, _FEW_ROWS = 0.25, 50
_PRINTED = 20


@isolated_methods
@dataclass(frozen=True, eq=False, repr=False)
class Balance(Tabular):
    """Each covariate's standardised difference between arms, or its correlation with a dose."""

    title: str
    measure: str
    notes: tuple[str, ...]
    _table: pd.DataFrame
    _sizes: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Columns comparison, covariate, before and after, the largest imbalance after first."""
        return self._table.copy()

    @property
    def sizes(self) -> pd.DataFrame:
        """By arm, the rows, and Kish's effective number of them under the weights."""
        return self._sizes.copy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Both figures for the 20 covariates that are furthest from balance."""
        from bayesdml.report.plots import decisions

        return decisions.balance(self._leading(), self.measure, LIMIT, ax)

    def _leading(self) -> pd.DataFrame:
        worst = self._table[["before", "after"]].abs().max(axis=1)
        return self._table.loc[sorted(worst.nlargest(_PRINTED).index)]

    def _page(self) -> Page:
        hidden = len(self._table) - _PRINTED
        rest = [f"{hidden:,} better balanced rows are in to_frame()."] if hidden > 0 else []
        return Page(self.title, [self._leading(), self._sizes], [*self.notes, *rest])


def balance(
    estimator: Estimator, target: str, term: str | None, alternative: str | None
) -> Balance:
    """See `Fit.balance`."""
    problem = estimator.problem
    if target not in _TARGETS:
        raise ValueError(f"balance weights rows for one of {listed(_TARGETS)}; got {target!r}.")
    if not problem.wiring.varying:
        raise ValueError("This fit has no covariates to balance. Name them after a '|'.")
    if problem.data.instruments:
        raise ValueError(
            "With instruments, the estimate does not rest on balanced arms. Use fit.first_stage()."
        )
    name = term and Treatments(problem).column_behind(term)
    moved = lever(problem, "balance", name, alternative)
    arms = moved.levels or moved.two_values
    if target == "att" and len(arms or ()) != 2:
        raise ValueError(f"'att' needs a treatment with two values, and '{moved.name}' takes more.")
    if estimator.splits[0].balancer is not None:
        arms = None  # Within units, rows are weighed by their treatment's residual.
    if arms:
        measure, (table, sizes) = (
            "standardised difference",
            _of_arms(estimator, moved, arms, target),
        )
        how = f"weighting for '{target}'"
    else:
        measure, (table, sizes) = "correlation", _of_dose(estimator, moved)
        how = "taking out its expectation"
    table = table.sort_values("after", key=lambda each: -each.abs(), ignore_index=True)
    left = table[table["after"].abs() > np.maximum(LIMIT, _CHANCE_Z * table.pop("noise"))]
    remarks = [
        f"The weights leave {effective:,.0f} effective rows of {rows:,} in arm {arm!r}."
        for arm, rows, effective in sizes.itertuples(index=False)
        if arms and effective < min(_FEW_SHARE * rows, _FEW_ROWS)
    ]
    if len(left):
        remarks.append(f"Still unbalanced: {listed(dict.fromkeys(left['covariate']), 4)}.")
    if remarks:
        remarks[-1] += " The estimate leans on the outcome's model. Look at fit.plot.overlap()"
        remarks[-1] += ", and consider the target 'att' or 'overlap'." if target == "ate" else "."
    title = f"Balance of {moved.label}: {measure}s before and after {how}"
    return Balance(title, measure, tuple(remarks), table, sizes)


def _of_arms(
    estimator: Estimator, moved: Lever, arms: tuple[float, ...], target: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    problem, data = estimator.problem, estimator.problem.data

    def member(state: State) -> Tensor:
        distances = (moved.read(state)[..., None] - state.phi.new_tensor(arms)).abs()
        return torch.nn.functional.one_hot(distances.argmin(-1), len(arms)).to(state.phi)

    inside, chances = _seen_and_expected(estimator, member)
    # No arm that a row did get can be rarer than the sample can show.
    chances = chances.clip(1 / problem.n)
    tilt = {"ate": 1.0, "att": chances[:, 1:], "overlap": 1 / (1 / chances).sum(1, keepdims=True)}
    before = inside * problem.weights.cpu().numpy()[:, None]
    after = before * tilt[target] / chances
    before, after = before / before.sum(0), after / after.sum(0)
    x = data.x - data.x.mean(0)
    means, weighted = x.T @ before, x.T @ after
    variances, effective = (x * x).T @ before - means**2, 1 / (after**2).sum(0)
    texts, tables = moved.texts(np.array(arms)), []
    for k in range(1, len(arms)):
        pooled = (variances[:, k] + variances[:, 0]) / 2
        spread = np.sqrt(np.where(pooled > 1e-12 * x.var(0), pooled, x.var(0)))
        columns = {
            "comparison": f"{texts[k]} vs {texts[0]}",
            "covariate": data.covariates,
            "before": (means[:, k] - means[:, 0]) / spread,
            "after": (weighted[:, k] - weighted[:, 0]) / spread,
            "noise": np.sqrt(1 / effective[k] + 1 / effective[0]),
        }
        tables.append(pd.DataFrame(columns))
    sizes = pd.DataFrame({"arm": texts, "rows": inside.sum(0).astype(int), "effective": effective})
    return pd.concat(tables, ignore_index=True), sizes


def _of_dose(estimator: Estimator, moved: Lever) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The correction weighs a row by its treatment's residual, so that is what must be balanced."""
    problem, data = estimator.problem, estimator.problem.data
    at = moved.columns[0]

    def term(state: State) -> Tensor:
        t = state.t if moved.alternative is None else state.t[..., moved.alternative, :]
        return t[..., at : at + 1]

    seen, expected = (each[:, 0] for each in _seen_and_expected(estimator, term))
    share = problem.weights.cpu().numpy() / problem.n
    if data.available is not None:
        share = share * data.available[:, moved.alternative]
    share = share / share.sum()
    x = data.x - share @ data.x
    residual = seen - expected

    def correlations(values: np.ndarray) -> np.ndarray:
        own = values - share @ values
        return (share * own) @ x / np.sqrt((share @ own**2) * (share @ (x * x)))

    information = share * residual**2
    effective = information.sum() ** 2 / (information**2).sum()
    columns = {
        "comparison": data.terms[at],
        "covariate": data.covariates,
        "before": correlations(seen),
        "after": correlations(residual),
        "noise": np.sqrt(share @ share),
    }
    sizes = {"arm": ["all"], "rows": [np.count_nonzero(share)], "effective": [effective]}
    return pd.DataFrame(columns), pd.DataFrame(sizes)


def _seen_and_expected(
    estimator: Estimator, function: Callable[[State], Tensor]
) -> tuple[np.ndarray, np.ndarray]:
    """A function of the treatments, (n, k), and its out-of-fold mean given the covariates."""
    problem, splits = estimator.problem, estimator.splits
    expected = np.mean([given_covariates(problem, split, function) for split in splits], axis=0)
    return given_covariates(problem, splits[0], function, reads_t=False), expected
