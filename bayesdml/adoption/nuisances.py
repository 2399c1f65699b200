"""Cross-fitting: each unit's trend and chances of each cohort, from networks that never saw it.

The chances are those of a few bands of neighbouring cohorts, so that a small cohort borrows its
neighbours' and the time does not grow with their number.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml.adoption.learner import TrendLearner
from bayesdml.adoption.links import LOG
from bayesdml.adoption.panel import NEVER
from bayesdml.adoption.trends import Trends
from bayesdml.core.problem import Problem
from bayesdml.core.training import training_rows
from bayesdml.data.roles import rescale_weights
from bayesdml.nuisance import NetworkLaw
from bayesdml.nuisance.folds import Fold, assign_folds

# Each band but one costs a network in every fold.
_MAX_BANDS = 6
# Units that a band of adopters should have, and the fewest units and clusters that any may have.
_FULL_BAND, _LEAST_UNITS, _LEAST_CLUSTERS = 40, 10, 5
# A unit with no early count keeps this share of the mean, so that no band is weightless.
_LEAST_LEVEL = 1e-3


@dataclass(frozen=True)
class HeldOut:
    """One split: each unit's `fold` (N,), φ (N, P), and `chances` of the bands (N, B)."""

    fold: Tensor
    phi: Tensor
    chances: Tensor


@dataclass(frozen=True, eq=False)
class Units:
    """The units as the rows of a problem whose treatment is their band."""

    trends: Trends
    labels: pd.Index

    @cached_property
    def problem(self) -> Problem:
        """Its clusters and weights are the sampling design."""
        whole, panel = self.trends.problem, self.trends.panel
        data = whole.data.take(panel.first_rows)
        cluster = np.arange(len(data.y)) if data.cluster is None else data.cluster
        columns = data.columns.set_axis(self.labels)
        return replace(
            whole, data=replace(data, cluster=cluster, index=self.labels, columns=columns)
        )

    @cached_property
    def band_of(self) -> np.ndarray:
        """The band of each cohort in each period, (G, T).

        Repeated cross sections may change in their make-up, so their bands are split by time too.
        """
        panel = self.trends.panel
        bands = np.repeat(self._cohort_bands()[:, None], len(panel.periods), 1)
        most = 1 if panel.paired else min(_MAX_BANDS // (bands.max() + 1), len(panel.periods))
        for eras in range(most, 1, -1):
            finer = bands * eras + np.arange(len(panel.periods)) * eras // len(panel.periods)
            own = finer[panel.row_cohort, panel.period]
            if all(self._enough(own == band) for band in range(finer.max() + 1)):
                return finer
        return bands

    @cached_property
    def band(self) -> np.ndarray:
        panel = self.trends.panel
        return self.band_of[panel.cohort, panel.period[panel.first_rows]]

    @cached_property
    def mass(self) -> np.ndarray:
        """Each unit's weight in the chances, (N,).

        Where units multiply one trend by their own levels, a control counts by its level, so it is
        the covariates of the outcome's total that have to be balanced.
        """
        trends, weights = self.trends, self.problem.weights.numpy()
        if not (trends.within and trends.link is LOG and trends.problem.wiring.varying):
            return weights
        panel = trends.panel
        # Levels from different periods would differ by the trend between them, which follows x.
        early = panel.period < panel.onset[0]
        early[panel.first_rows] = True
        seen, usual = (
            np.bincount(panel.unit, values * early)
            for values in (trends.problem.data.y, np.exp(trends.by_period[panel.period, 0]))
        )
        return rescale_weights(
            weights * (seen / usual + _LEAST_LEVEL * (seen.sum() / usual.sum() or 1.0))
        )

    def even(self, phi: Tensor) -> HeldOut:
        """With no covariates: a constant φ (P,), and the same chances for all."""
        count = self.problem.n
        shares = torch.tensor(np.bincount(self.band, self.mass) / self.mass.sum())
        return HeldOut(torch.zeros(count).long(), phi.expand(count, -1), shares.expand(count, -1))

    def split(self, folds: int, seed: int, advance: Callable[[], object] | None) -> HeldOut:
        """The values of one random split. `advance` is called after each fold."""
        trends, rng = self.trends, np.random.default_rng(seed)
        torch.default_generator.manual_seed(seed)
        assigned, first = self._assigned, torch.tensor(trends.panel.first_rows)
        theta, law = TrendLearner(trends.problem, not trends.within), NetworkLaw(assigned)
        labels = assign_folds(assigned.data, folds, rng)
        phi = assigned.weights.new_empty(assigned.n, len(assigned.likelihood.names))
        dealt, pieces = [], []
        for k in range(folds):
            others = labels != k
            among = trends.learns_from & others[trends.panel.unit]
            rows = training_rows(trends.problem, among, rng), training_rows(assigned, others, rng)
            dealt.append(fold := Fold(torch.tensor(np.flatnonzero(~others)), *rows))
            model = theta.learn(fold.theta_rows)
            phi[fold.held] = model.predict(first[fold.held])
            pieces.append(law.learn(fold, model))
            if advance:
                advance()
        order = law.cell[np.unique(self.band, return_index=True)[1]]
        chances = law.assemble(dealt, pieces).chances[order].T.contiguous()
        return HeldOut(torch.tensor(labels), phi, chances)

    @cached_property
    def _assigned(self) -> Problem:
        bands = int(self.band.max()) + 1
        weighted = np.ptp(self.mass) > 0
        data = replace(
            self.problem.data,
            t=np.eye(bands)[self.band, 1:],
            terms=tuple(f"band {band}" for band in range(1, bands)),
            offset=None,
            weights=self.mass if weighted else None,
        )
        return replace(self.problem, data=data, t_centre=self.problem.weights.new_zeros(bands - 1))

    def _cohort_bands(self) -> np.ndarray:
        """Merge the smallest band with its smaller neighbour until all will do: (G,)."""
        panel = self.trends.panel
        sizes = np.bincount(panel.cohort)
        bands = [[cohort] for cohort in panel.adopters]
        never = np.flatnonzero(panel.adoption == NEVER).tolist()
        apart = self._enough(np.isin(panel.cohort, never))
        if not apart:
            bands[-1] += never

        def size(band: list[int]) -> int:
            return int(sizes[band].sum()) * self._enough(np.isin(panel.cohort, band))

        # With no band of the never treated, two bands of adopters are the least that tell anything.
        filled = [size(band) for band in bands]
        while len(bands) > 1:
            at = int(np.argmin(filled))
            least = 1 if len(bands) + apart == 2 else _FULL_BAND
            if filled[at] >= least and len(bands) + apart <= _MAX_BANDS:
                break
            sides = [k for k in (at - 1, at + 1) if 0 <= k < len(bands)]
            at = min(at, min(sides, key=filled.__getitem__))
            bands[at : at + 2] = [bands[at] + bands[at + 1]]
            filled[at : at + 2] = [size(bands[at])]
        codes = np.zeros(len(sizes), dtype=np.int64)
        for code, band in enumerate(bands if min(filled) else [], int(apart)):
            codes[band] = code
        return codes

    def _enough(self, members: np.ndarray) -> bool:
        """Whether every fold can learn the chance of being among these units (N,)."""
        cluster = self.problem.data.cluster
        assert cluster is not None
        if members.sum() < _LEAST_UNITS:
            return False
        totals = np.bincount(cluster[members], self.mass[members])
        # Kish's effective number, rounded so that equal clusters count in full.
        return bool(round(totals.sum() ** 2 / (totals @ totals)) >= _LEAST_CLUSTERS)
