"""Each source column's part in the effect, in the baseline and in the treatment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from scipy import stats

from bayesdml._util.display import Page
from bayesdml._util.isolation import isolated_methods
from bayesdml._util.table import Tabular
from bayesdml.analysis.columns import Covariate, usable_covariates
from bayesdml.data import Dataset
from bayesdml.decisions.scores import RowEffect, given_covariates, row_effect
from bayesdml.estimation import Estimator
from bayesdml.families import Loss
from bayesdml.report import notes
from bayesdml.targets import Wanted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A column's curve is a polynomial in its ranks, of a lower degree if rows are scarce.
_DEGREE, _ROWS_PER_WEIGHT = 3, 5
# Products of two columns' curves that may join the description of a fitted function.
_PRODUCTS = 12
# 160 MB. Past it, a random sample of the rows is used.
_MAX_CELLS = 20_000_000
_RIDGE = 1e-8
_PRINTED = 20


@isolated_methods
@dataclass(frozen=True, eq=False, repr=False)
class Importance(Tabular):
    """How much of each out-of-fold function only one covariate explains, as an sd."""

    title: str
    scale: str
    notes: tuple[str, ...]
    _table: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """A row per covariate, the clearest part in the effect first.

        `effect` is in the target's units, `baseline` in the mean outcome's, and `treatment` in
        the treatment's standard deviations. `p_value` tests for no part in the effect, and is
        adjusted for the number of covariates by Holm's method.
        """
        return self._table.copy()

    def plot(self, ax: "Sequence[Axes] | None" = None) -> Any:
        """The three parts side by side, on three axes, for the 20 leading covariates."""
        from bayesdml.report.plots import decisions

        return decisions.importance(self._leading(), self.scale, ax)

    def _leading(self) -> pd.DataFrame:
        parts = self._table[["effect", "baseline", "treatment"]]
        prominence = (parts / parts.max()).max(axis=1) + (self._table["p_value"] < 0.05)
        return self._table.loc[sorted(prominence.fillna(0).nlargest(_PRINTED).index)]

    def _page(self) -> Page:
        hidden = len(self._table) - _PRINTED
        rest = [f"{hidden:,} lesser covariates are in to_frame()."] if hidden > 0 else []
        return Page(self.title, [self._leading()], [*self.notes, *rest])


@dataclass(frozen=True)
class _Basis:
    """Columns (n, K) of weighted mean 0, times the root of each row's share; `owners` is (d, K)."""

    columns: np.ndarray
    owners: np.ndarray
    root: np.ndarray

    def centred(self, values: np.ndarray) -> np.ndarray:
        return self.root[:, None] * (values - self.root**2 @ values)

    def inverse(self) -> np.ndarray:
        gram = self.columns.T @ self.columns
        return np.linalg.inv(gram + _RIDGE * np.eye(len(gram)))


def importance(estimator: Estimator, target: Wanted, term: str | None) -> Importance:
    """See `Fit.importance`."""
    effect = row_effect(estimator, target, term, "importance")
    problem, data = effect.model.problem, effect.model.problem.data
    covariates = usable_covariates(data, None)
    widths = np.array([max(len(each.levels) - 1, 0) for each in covariates])
    room = (problem.n / _ROWS_PER_WEIGHT - widths.sum()) // max((widths == 0).sum(), 1)
    degree = int(np.clip(room, 1, _DEGREE))
    width = int(np.where(widths, widths, degree).sum())
    if 2 * width > problem.n:
        raise ValueError(
            f"Telling {len(covariates):,} covariates' parts apart takes {width:,} coefficients, "
            f"and {problem.n:,} rows are too few. Use fit.heterogeneity_test(covariates=...)."
        )
    rows = np.random.default_rng(0).permutation(problem.n)[: _MAX_CELLS // width]
    basis = _basis(data, covariates, rows, degree)
    functions = {"effect": effect.fitted[:, None], **_nuisance_functions(effect)}
    table = pd.DataFrame({"covariate": [each.name for each in covariates]})
    for name, values in functions.items():
        table[name] = _parts(basis, values[rows])
    cluster = None if data.cluster is None else data.cluster[rows]
    table["p_value"] = _holm(_p_values(basis, effect.psi[rows], cluster))
    remarks = notes.about_rows(estimator, effect.average)
    if effect.constant:
        table["p_value"] = np.nan
        remarks.append(f"The model holds {effect.title} constant, so its column is no finding.")
    table = table.sort_values(["p_value", "effect"], ascending=[True, False], ignore_index=True)
    title = f"Each covariate's own part in {effect.title}, the baseline and the treatment, as an sd"
    return Importance(title, effect.estimand.scale, tuple(remarks), table)


@torch.no_grad()
def _nuisance_functions(effect: RowEffect) -> dict[str, np.ndarray]:
    """The mean outcome at the average treatment, and the standardised E[T | X]; each (n, k)."""
    problem, splits = effect.model.problem, effect.model.splits
    own, likelihood = problem.rows, problem.likelihood
    offset = None if own.offset is None else own.offset.mean().expand(problem.n)
    usual = replace(
        own, t=own.t.mean(0).expand_as(own.t), offset=offset, available=None, stage=None
    )
    phi = torch.stack([split.phi for split in splits])
    baseline = phi[..., 0] if isinstance(likelihood.family, Loss) else likelihood.mean(phi, usual)
    spread = own.t.flatten(1).std(0).cpu().numpy()
    expected = [
        given_covariates(problem, split, lambda state: state.rows.t.flatten(2)) for split in splits
    ]
    return {
        "baseline": baseline.mean(0).reshape(problem.n, -1).cpu().numpy(),
        "treatment": np.mean(expected, axis=0)[:, spread > 0] / spread[spread > 0],
    }


def _basis(data: Dataset, covariates: Sequence[Covariate], rows: np.ndarray, degree: int) -> _Basis:
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    empty = _Basis(np.empty(0), np.empty(0), np.sqrt(weights / weights.sum()))
    blocks = []
    for own in covariates:
        values = own.values(data)[rows]
        powers = (stats.rankdata(values)[:, None] / len(rows) - 0.5) ** np.arange(1, degree + 1)
        block = 1.0 * (values[:, None] == own.levels[1:]) if own.levels else powers
        vectors, lengths, _ = np.linalg.svd(empty.centred(block), full_matrices=False)
        blocks.append(vectors[:, lengths > 1e-8])
    owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    return _Basis(np.hstack(blocks), owner == np.arange(len(blocks))[:, None], empty.root)


def _parts(basis: _Basis, values: np.ndarray) -> np.ndarray:
    """The root of the variance of values (n, k) that is lost with each covariate's columns."""
    target = basis.centred(values)
    residual = target - basis.columns @ (basis.inverse() @ (basis.columns.T @ target))
    plain = np.divide(
        basis.columns,
        basis.root[:, None],
        np.zeros_like(basis.columns),
        where=basis.root[:, None] > 0,
    )
    pull = sum((basis.columns.T @ (plain * each[:, None])) ** 2 for each in residual.T)
    pull = np.triu(pull * ~(basis.owners.T @ basis.owners))
    strongest = np.argsort(-pull, axis=None)[: min(_PRODUCTS, np.count_nonzero(pull))]
    left, right = np.unravel_index(strongest, pull.shape)
    basis = replace(
        basis,
        columns=np.hstack([basis.columns, basis.centred(plain[:, left] * plain[:, right])]),
        owners=np.hstack([basis.owners, basis.owners[:, left] | basis.owners[:, right]]),
    )
    inverse = basis.inverse()
    weights = inverse @ (basis.columns.T @ target)
    lost = [
        np.sum(weights[own] * np.linalg.solve(inverse[np.ix_(own, own)], weights[own]))
        for own in basis.owners
    ]
    return np.sqrt(np.maximum(lost, 0))


def _p_values(basis: _Basis, psi: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """A robust score test of each covariate's columns in the regression of ψ on all of them.

    Its variance uses the residuals without that covariate, which keeps it honest for a factor
    with small levels, where a Wald test rejects far too often.
    """
    target, duals = basis.centred(psi[:, None])[:, 0], basis.columns @ basis.inverse()
    residual = target - duals @ (basis.columns.T @ target)
    leverage = (duals * basis.columns).sum(1) + basis.root**2
    found = []
    for own in basis.owners:
        # What the other covariates cannot explain of this one's columns.
        alone = np.linalg.qr(duals[:, own])[0]
        score = alone.T @ target
        slack = np.maximum(1 - leverage + (alone**2).sum(1), _RIDGE)
        parts = alone * ((residual + alone @ score) / np.sqrt(slack))[:, None]
        if cluster is not None:
            parts = pd.DataFrame(parts).groupby(cluster).sum().to_numpy()
        statistic = score @ np.linalg.lstsq(parts.T @ parts, score, 1e-10)[0]
        found.append(stats.chi2.sf(statistic, len(score)) if len(score) else 1.0)
    return np.array(found)


def _holm(p_values: np.ndarray) -> np.ndarray:
    order = p_values.argsort()
    scaled = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(scaled, 1.0)[order.argsort()]
