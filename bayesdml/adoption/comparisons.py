"""The effect in one cell, and averages of cells with their influence functions.

A cell has four corners: the cohort in the period (0) and in the base (1), and its controls in the
period (2) and in the base (3). With Y and M each corner's weighted means of y and of the model's
untreated mean m = h(η), and k = h⁻¹,

    effect = Y₀ − h(k(M₀) + Δ₁ + Δ₂ − Δ₃),    Δ = κ·(k(Y) − k(M)).

A row's weight is h′ at the index that it would have in corner 0, over h′ at its own. The Riesz
representer multiplies that by the density of its x in corner 0 over that in its own corner, which
makes the effect insensitive to errors in m. κ keeps that true to first order where h′ is not
linear in h. Under the identity link this is the doubly robust estimator of Sant'Anna and Zhao
(2020), by cohort and period as in Callaway and Sant'Anna (2021); with no covariates it is k's
difference in differences of four means.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from torch import Tensor

from bayesdml.adoption.links import IDENTITY
from bayesdml.adoption.nuisances import Units
from bayesdml.adoption.odds import Odds
from bayesdml.adoption.panel import Cell
from bayesdml.adoption.small_samples import Side, SmallSample, allowance

_SIGNS = np.array([1.0, 1.0, 1.0, -1.0])


@dataclass(frozen=True, eq=False)
class Term:
    """The mean of these cells' effects over their treated rows, among the `members` (N,) or all.

    If `relative`, it is divided by those rows' mean outcome without the treatment.
    """

    cells: tuple[Cell, ...]
    members: np.ndarray | None
    relative: bool


@dataclass(frozen=True)
class Linearised:
    """R terms, and how they move with each unit and with the model.

    Attributes:
        psi: The influence function (N, R), whose weighted mean is `values` (R,).
        slopes: The terms' derivatives in each row's index, (n, R), if they were asked for.
        unmatched: The share of the treated rows' weight that has no controls like it, (R,).
    """

    values: np.ndarray
    psi: np.ndarray
    slopes: sparse.csr_array | None
    small: SmallSample
    unmatched: np.ndarray


@dataclass(frozen=True)
class _Corner:
    """Its rows, with their shares of its noise, their influence, and the slopes in their index.

    `events` flags those whose outcome is not on the bound nearest to the mean.
    """

    rows: np.ndarray
    shares: np.ndarray
    influence: np.ndarray
    slopes: np.ndarray
    events: np.ndarray


@dataclass(frozen=True, eq=False)
class Comparison:
    """The cells at the units' φ (N, P). Without `odds`, controls are not reweighted."""

    units: Units
    phi: Tensor
    odds: Odds | None

    def __call__(self, terms: Sequence[Term], slopes: bool = False) -> Linearised:
        problem = self.units.problem
        values, psi = np.empty(len(terms)), np.empty((len(terms), problem.n))
        columns, allowances, unmatched = [], [], np.empty(len(terms))
        for r, term in enumerate(terms):
            values[r], sides, moves, unmatched[r] = self._average(term)
            errors = sides[0].errors + sides[1].errors
            psi[r] = values[r] + errors * problem.n / problem.weights.numpy()
            allowances.append(allowance(sides[0], sides[1], problem.data.cluster))
            if slopes:
                columns.append(sparse.csr_array(moves[None]))
        by_row = sparse.vstack(columns).T.tocsr() if slopes else None
        small = SmallSample(*map(np.array, zip(*allowances, strict=True)))
        return Linearised(values, psi.T, by_row, small, unmatched)

    def _average(self, term: Term) -> tuple[float, list[Side], np.ndarray, float]:
        """The value, its treated and control sides, its slopes (n,), and its unmatched share."""
        trends, count = self.units.trends, self.units.problem.n
        panel, y = trends.panel, trends.problem.data.y
        errors, shares, events = np.zeros((3, 2, count))
        slopes, (treated, outcomes) = np.zeros(len(y)), np.zeros((2, count))
        total = unmatched = squares = 0.0
        for cell in term.cells:
            effect, corners, lost = self._effect(cell, panel.corners(cell, term.members))
            weights = self._weights[corners[0].rows]
            size = weights.sum()
            # No unit is twice in a corner, so plain indexing adds every row.
            for j, corner in enumerate(corners):
                unit = panel.unit[corner.rows]
                errors[j // 2, unit] += size * corner.influence
                shares[j // 2, unit] += size * corner.shares / 2
                events[j // 2, unit] += corner.events
                slopes[corner.rows] += size * corner.slopes
            # The cells' sizes are estimates too.
            unit = panel.unit[corners[0].rows]
            errors[0, unit] += weights * effect
            treated[unit] += weights
            outcomes[unit] += weights * y[corners[0].rows]
            squares += weights @ weights
            total, unmatched = total + size * effect, unmatched + size * lost
        size = treated.sum()
        value = total / size
        errors[0] -= treated * value
        stretch = 1 / size
        if term.relative:
            mean = outcomes.sum() / size
            if not mean > max(value, 0):
                raise ValueError(
                    f"relative=True needs a positive mean of '{trends.problem.data.outcome}' with "
                    f"and without the treatment, and one term has {mean:.3g} and "
                    f"{mean - value:.3g}. Leave it out, or narrow the window=."
                )
            errors[0] -= (outcomes - treated * mean) * value / mean
            value, stretch = value / (mean - value), stretch * mean / (mean - value) ** 2
        one_event = self._event * squares / size * stretch, 0.0
        sides = [
            Side(errors[k] * stretch, shares[k] / size, events[k], one_event[k]) for k in (0, 1)
        ]
        return value, sides, slopes * stretch, unmatched / size

    def _effect(self, cell: Cell, rows: list[np.ndarray]) -> tuple[float, list[_Corner], float]:
        link, y = self.units.trends.link, self.units.trends.problem.data.y
        weights, unmatched = self._row_weights(cell, rows)

        def means(values: np.ndarray) -> np.ndarray:
            return np.array([w @ values[own] for w, own in zip(weights, rows, strict=True)])

        seen, fitted, steepness = means(y), means(self._mean), means(self._slope)
        at_seen, at_fitted = link.index(seen), link.index(fitted)
        curvature = steepness / np.exp(link.log_slope(at_fitted))
        factors = _SIGNS * curvature[0] / curvature
        index = at_fitted[0] + factors[1:] @ (at_seen - at_fitted)[1:]
        by_seen = -factors * np.exp(link.log_slope(index) - link.log_slope(at_seen))
        by_fitted = factors * np.exp(link.log_slope(index) - link.log_slope(at_fitted))
        by_seen[0], by_fitted[0] = 1.0, -by_fitted[0]
        corners = []
        for j, (w, own) in enumerate(zip(weights, rows, strict=True)):
            moves = by_seen[j] * (y[own] - seen[j]) + by_fitted[j] * (self._mean[own] - fitted[j])
            # A row's noise grows with h′, and one whose m is nil may still have some.
            shares = w * (self._slope[own] + 0.1 * steepness[j]) / (1.1 * steepness[j])
            usual = min(link.bounds, key=lambda bound: abs(bound - seen[j]), default=np.nan)
            slopes = w * by_fitted[j] * self._slope[own]
            corners.append(_Corner(own, shares, w * moves, slopes, y[own] != usual))
        return float(seen[0] - link.mean(index)), corners, unmatched

    def _row_weights(self, cell: Cell, rows: list[np.ndarray]) -> tuple[list[np.ndarray], float]:
        """Each corner's weights, which sum to 1, and the share of corner 0 that is unmatched."""
        trends, panel = self.units.trends, self.units.trends.panel
        weights, unmatched = [self._weights[own] for own in rows], 0.0
        for j in 1, 2, 3:
            own = rows[j]
            if trends.link is not IDENTITY:
                start, period = (rows[j // 2 * 2], None) if panel.paired else (own, cell.period)
                aim = self._index[start] + trends.moved(self.phi.numpy(), own, cell.cohort, period)
                ratio = trends.link.log_slope(aim) - trends.link.log_slope(self._index[own])
                weights[j] = weights[j] * np.exp(ratio - ratio.max())
            if self.odds is not None:
                odds, lacking = self.odds(cell, panel.unit[own], panel.unit[rows[0]])
                weights[j] = weights[j] * odds
                unmatched = max(unmatched, lacking)
        return [w / w.sum() for w in weights], unmatched

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.units.trends.problem.weights.numpy()

    @cached_property
    def _event(self) -> float:
        """The outcome's least step from 0, if that is a bound: 1 for a count or a flag."""
        trends = self.units.trends
        y = trends.problem.data.y
        return float(y[y > 0].min()) if trends.link.bounds else 0.0

    @cached_property
    def _index(self) -> np.ndarray:
        return self.units.trends.index(self.phi)

    @cached_property
    def _mean(self) -> np.ndarray:
        return self.units.trends.link.mean(self._index)

    @cached_property
    def _slope(self) -> np.ndarray:
        return np.exp(self.units.trends.link.log_slope(self._index))
