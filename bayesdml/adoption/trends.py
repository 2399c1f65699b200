"""The untreated outcome as a `Problem`, whose one network serves every cohort and period.

Its index is

    η = level + period effect + α(x) + λ(x)·b(period) + γ(x)·c(cohort),

so trends are parallel given x. The levels and period effects are offsets from a fit without the
network. They need only be roughly right, since each comparison takes its own means out. The
columns b and c stand where `fit` has treatments, and are few however many cells there are.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayesdml.adoption.links import IDENTITY, Link, link_of
from bayesdml.adoption.panel import NEVER, Panel
from bayesdml.adoption.paths import paths_of_time, simple_features
from bayesdml.core.problem import Problem, pose
from bayesdml.data import Dataset
from bayesdml.families import Family

# Arbitrary budgets: rounds of backfitting, and the rows behind the levels of cohorts.
_ROUNDS, _SAMPLE_ROWS = 12, 50_000
# A unit with no count before adoption has this share of the mean, to keep its logarithm finite.
_LEAST_LEVEL = 1e-6


@dataclass(frozen=True, eq=False)
class Trends:
    """The problem on all rows, treated ones too, and what moves its index to another cell.

    Attributes:
        by_period: Each period's effect and then its columns b, (T, 1 + K).
        by_cohort: Each cohort's level and then its columns c, (G, 1 + J).
    """

    problem: Problem
    panel: Panel
    by_period: np.ndarray
    by_cohort: np.ndarray

    @property
    def link(self) -> Link:
        return link_of(self.problem.likelihood.family)

    @property
    def within(self) -> bool:
        """Each unit has a level of its own."""
        return self.panel.paired and self.link.cancels

    @cached_property
    def learns_from(self) -> np.ndarray:
        """The rows that the network is trained on, (n,)."""
        if self.within and self.problem.wiring.varying:
            return _informative(self.panel, self.problem.data.y, self.link)
        return self.panel.untreated

    @cached_property
    def training(self) -> Problem:
        return replace(self.problem, data=self.problem.data.take(self.learns_from))

    def index(self, phi: Tensor) -> np.ndarray:
        """Each row's index without the treatment, (n,), from the units' φ (N, P)."""
        return self.problem.likelihood.index(phi[self.panel.unit], self.problem.rows).numpy()

    def moved(
        self, phi: np.ndarray, rows: np.ndarray, cohort: int, period: int | None
    ) -> np.ndarray:
        """What the index of these rows would gain in that cohort, and in that period if given."""
        panel, paths = self.panel, self.by_period.shape[1]
        own, slopes = phi[panel.unit[rows]], slice(paths, paths + self.by_cohort.shape[1] - 1)
        change = self.by_cohort[cohort] - self.by_cohort[panel.row_cohort[rows]]
        gain = change[:, 0] + (change[:, 1:] * own[:, slopes]).sum(1)
        if period is not None:
            change = self.by_period[period] - self.by_period[panel.period[rows]]
            gain += change[:, 0] + (change[:, 1:] * own[:, 1:paths]).sum(1)
        return gain


def pose_trends(data: Dataset, panel: Panel, family: Family, rng: np.random.Generator) -> Trends:
    """From the user's data, whose treatment is replaced by the columns b and c."""
    link, periods, cohorts = link_of(family), len(panel.periods), len(panel.adoption)
    inputs = tuple(at for at in data.main_inputs if np.ptp(data.x[:, at]) > 0)
    data = replace(data, main_inputs=inputs, factors={}, linked=(), quantity=None)
    offset = np.zeros(len(data.y)) if data.offset is None else data.offset
    if not inputs:
        flat = _pose(data, family, data.t[:, :0], (), data.offset, {})
        return Trends(flat, panel, np.zeros((periods, 1)), np.zeros((cohorts, 1)))

    weights = np.ones(len(data.y)) if data.weights is None else data.weights
    within = panel.paired and link.cancels
    owner = panel.unit if within else panel.row_cohort
    rows = np.flatnonzero(panel.untreated)
    telling = np.flatnonzero(_informative(panel, data.y, link)) if within else rows
    if len(telling) > _SAMPLE_ROWS:
        units = rng.random(len(panel.cohort)) < _SAMPLE_ROWS / len(telling)
        telling = telling[units[panel.unit[telling]]]
    features = simple_features(data.x[telling][:, inputs])
    rows = rows if within else telling
    levels, effects, index = _backfit(
        link,
        data.y[rows],
        weights[rows],
        offset[rows],
        (owner[rows], int(owner.max()) + 1),
        (panel.period[rows], periods),
        None if within else features,
    )
    offset = offset + levels[owner] + effects[panel.period]
    columns = np.zeros((cohorts, 0)) if within else _cohort_columns(panel)
    by_cohort = np.column_stack([np.zeros(cohorts) if within else levels, columns])

    index = offset[telling] if within else index
    information = weights[telling] * np.exp(link.log_slope(index))
    residuals = weights[telling] * (data.y[telling] - link.mean(index))
    cluster = panel.unit if data.cluster is None else data.cluster
    paths = paths_of_time(
        panel, telling, within, features, columns, residuals, information, cluster[telling], rng
    )
    b = paths[panel.period]
    if within:
        b = b - _unit_means(b, panel, weights * np.exp(link.log_slope(offset)))
    terms = [f"path {k + 1}" for k in range(paths.shape[1])]
    terms += [f"cohort {j + 1}" for j in range(columns.shape[1])]
    # Deviations from a unit's own mean leave an intercept nothing to fit.
    fixed = {"Intercept": 0.0} if within and link is IDENTITY else {}
    t = np.column_stack([b, columns[panel.row_cohort]])
    problem = _pose(data, family, t, tuple(terms), offset, fixed)
    return Trends(problem, panel, np.column_stack([effects, paths]), by_cohort)


def _pose(
    data: Dataset,
    family: Family,
    t: np.ndarray,
    terms: tuple[str, ...],
    offset: np.ndarray | None,
    fixed: dict[str, float],
) -> Problem:
    data = replace(data, t=np.ascontiguousarray(t), terms=terms)
    problem = pose(data, family, fixed, torch.device("cpu"))
    # The user's offset has been checked, and this one is no exposure.
    data = replace(problem.data, offset=offset)
    return replace(problem, data=data, t_centre=torch.zeros_like(problem.t_centre))


def _informative(panel: Panel, y: np.ndarray, link: Link) -> np.ndarray:
    """The untreated rows of units that have two, and that are not on the mean's bound in all."""
    unit, units = panel.unit[panel.untreated], len(panel.cohort)
    useful = np.bincount(unit, minlength=units) > 1
    if link.bounds:
        useful &= np.bincount(unit, y[panel.untreated], units) > 0
    return panel.untreated & useful[panel.unit]


def _backfit(
    link: Link,
    y: np.ndarray,
    weights: np.ndarray,
    offset: np.ndarray,
    owners: tuple[np.ndarray, int],
    periods: tuple[np.ndarray, int],
    features: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The owners' levels, the periods' effects, and each row's index.

    Both factors are codes with their number. With `features` (n, F) in the fit, a level is what a
    cohort adds to the covariates, and not what it owes to them.
    """
    mean = np.average(y, weights=weights)
    start = link.index(mean) - link.index(np.average(link.mean(offset), weights=weights))
    index = offset + start
    effects = [np.zeros(owners[1]), np.full(periods[1], start)]
    # Half a typical row keeps a small cohort's mean off its bound; a unit's must stay its own.
    priors = (_LEAST_LEVEL if features is None else 0.5), 0.5
    for _ in range(_ROUNDS):
        if features is not None:
            slope = weights * np.exp(link.log_slope(index))
            gram = features.T * slope @ features + slope.mean() * np.eye(features.shape[1])
            step = features @ np.linalg.solve(gram, features.T @ (weights * (y - link.mean(index))))
            index = index + (step.clip(-1, 1) if link.bounds else step)
        for effect, (codes, count), prior in zip(effects, (owners, periods), priors, strict=True):
            mass = np.bincount(codes, weights, count) + prior
            seen, fitted = (
                link.index((np.bincount(codes, weights * values, count) + prior * mean) / mass)
                for values in (y, link.mean(index))
            )
            effect += seen - fitted
            index = index + (seen - fitted)[codes]
    return effects[0], effects[1], index


def _cohort_columns(panel: Panel) -> np.ndarray:
    """Whether a cohort adopts at all, and how late, where those vary: (G, J), each of mean 0."""
    adopts = panel.adoption < NEVER
    sizes = np.bincount(panel.cohort)
    date = np.average(panel.adoption[adopts], weights=sizes[adopts])
    columns = np.column_stack([adopts, np.where(adopts, panel.adoption - date, 0.0)])
    columns = columns[:, [not adopts.all(), adopts.sum() > 1]]
    columns = columns - np.average(columns, axis=0, weights=sizes)
    return columns / np.sqrt(np.average(columns**2, axis=0, weights=sizes))


def _unit_means(values: np.ndarray, panel: Panel, weights: np.ndarray) -> np.ndarray:
    """For each row, the mean of values (n, K) over its unit's untreated rows."""
    weights = weights * panel.untreated
    sums = np.add.reduceat(values * weights[:, None], panel.first_rows)
    return (sums / np.add.reduceat(weights, panel.first_rows)[:, None])[panel.unit]
