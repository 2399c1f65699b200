"""What the network learnt, in words: the main ways in which each parameter follows a covariate.

Each sentence describes a partial dependence of the posterior (Friedman 2001), so it holds whatever
units the network happens to be made of.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml.analysis.columns import Covariate, round_between, source_covariate
from bayesdml.analysis.draws import at_most
from bayesdml.estimation import Estimator
from bayesdml.network import Design

# Arbitrary budgets: rows that are averaged over, values of a covariate, and posterior draws.
_BACKGROUND, _POINTS, _DRAWS = 100, 40, 200
_SCREENED, _PAIRED, _LISTED = 8, 4, 5
# A term is listed if it is this many posterior sds from nothing, and this share of the largest.
_CLEAR, _LEAST_SHARE = 3.0, 0.1
# The share of a curve's variance that a line or a single step must explain to stand for it.
_GOOD_FIT = 0.93
_COLUMNS = ["parameter", "covariate", "size", "shape"]


@dataclass(frozen=True)
class _Probe:
    """φ at rows whose covariates are partly those of other fitted rows."""

    estimator: Estimator
    background: np.ndarray

    def __call__(self, weights: Tensor, names: Sequence[str], donors: np.ndarray) -> np.ndarray:
        """(draws, rows, P), where row i takes the columns `names` from `donors[i]`."""
        return self.design(names, donors).phi(weights).cpu().numpy()

    def curve(self, weights: Tensor, name: str, donors: np.ndarray) -> np.ndarray:
        """The mean over the background at each donor's value, (draws, donors, P)."""
        design = self.design([name], donors.repeat(len(self.background)))
        features = design.features.unflatten(1, (len(donors), -1)).mean(-1)
        return replace(design, features=features).phi(weights).cpu().numpy()

    def design(self, names: Sequence[str], donors: np.ndarray) -> Design:
        problem = self.estimator.problem
        inputs = problem.inputs[:, np.resize(self.background, len(donors))]
        columns = tuple(column for name in names for column in problem.data.sources[name])
        for i in problem.input_map.reading(columns):
            inputs[i] = problem.inputs[i, donors]
        return self.estimator.posterior.network.design(inputs)


@torch.no_grad()
def main_terms(estimator: Estimator) -> pd.DataFrame:
    """A row per term, largest first. `size` is its sd over the rows, on the parameter's scale."""
    problem, data = estimator.problem, estimator.problem.data
    if not problem.wiring.varying:
        return pd.DataFrame([], columns=_COLUMNS)
    rng = np.random.default_rng(0)
    probe = _Probe(estimator, rng.integers(problem.n, size=_BACKGROUND))
    mean, draws = estimator.posterior.network.weights[None], at_most(estimator, _DRAWS)
    donors, names = rng.integers(problem.n, size=3 * _BACKGROUND), list(data.sources)
    plain = probe(mean, [], donors)[0]
    reach = np.array([(probe(mean, [name], donors)[0] - plain).std(0) for name in names])
    curves: dict[str, tuple[Covariate, np.ndarray, np.ndarray]] = {}
    # The pairs share most of their terms, and the parameters often share their pairs.
    swapped, rows = cache(lambda columns: probe(draws, columns, donors)), []
    for p in problem.wiring.varying:
        leading = [names[i] for i in np.argsort(-reach[:, p])[:_SCREENED] if reach[i, p] > 0]
        found = []
        for name in leading:
            if name not in curves:
                own = source_covariate(data, name)
                values = own.values(data)
                at = _grid_rows(values, own)
                curves[name] = own, values[at], probe.curve(draws, name, at)
            own, points, heights = curves[name]
            if (size := _size(heights[..., p])) > 0:
                found.append((name, size, _shape(own, points, heights[..., p].mean(0))))
        for pair in combinations(leading[:_PAIRED], 2):
            both, first, second, neither = (
                swapped(each)[..., p] for each in (pair, pair[:1], pair[1:], ())
            )
            if (size := _size(both - first - second + neither) / 2) > 0:
                found.append((" and ".join(pair), size, "the part of each depends on the other"))
        found.sort(key=lambda term: -term[1])
        kept = [term for term in found[:_LISTED] if term[1] >= _LEAST_SHARE * found[0][1]]
        nothing = [("", np.nan, "no clear dependence on any covariate")]
        rows += [(_parameter(estimator, p), *term) for term in kept or nothing]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _parameter(estimator: Estimator, p: int) -> str:
    problem = estimator.problem
    name = problem.likelihood.names[p]
    if p >= len(problem.likelihood.terms):
        return f"{name}, unconstrained"
    return f"{name} at mean T" if problem.to_raw[p].count_nonzero() > 1 else name


def _grid_rows(values: np.ndarray, own: Covariate) -> np.ndarray:
    """Rows at evenly spaced ranks, or one at each of the commonest levels."""
    if own.levels:
        _, first, counts = np.unique(values, return_index=True, return_counts=True)
        return first[np.argsort(-counts)[:_POINTS]]
    return values.argsort()[((np.arange(_POINTS) + 0.5) / _POINTS * len(values)).astype(int)]


def _size(draws: np.ndarray) -> float:
    """The sd of the mean of draws (draws, points), or 0 if the draws do not agree on its shape."""
    centred = draws - draws.mean(1, keepdims=True)
    along = centred @ centred.mean(0)
    return float(centred.mean(0).std()) if along.mean() > _CLEAR * along.std() else 0.0


def _shape(own: Covariate, points: np.ndarray, heights: np.ndarray) -> str:
    top, bottom = int(heights.argmax()), int(heights.argmin())
    if own.levels or len(np.unique(points)) == 2:
        high, low = own.text(points[top]), own.text(points[bottom])
        return f"{np.ptp(heights):.3g} higher at {high} than at {low}"

    def near(position: int) -> str:
        slack = np.ptp(points) / 200
        return own.text(round_between(points[position] - slack, points[position] + slack))

    def explained(by: np.ndarray) -> float:
        return float(np.corrcoef(by, heights)[0, 1] ** 2)

    gaps = np.flatnonzero(np.diff(points) > 0)
    step = max(gaps, key=lambda at: explained(points > points[at]))
    above, line = points > points[step], explained(points)
    if explained(above) > max(_GOOD_FIT, line):
        jump = heights[above].mean() - heights[~above].mean()
        place = own.text(round_between(points[step], points[step + 1]))
        return f"steps {'up' if jump > 0 else 'down'} by {abs(jump):.3g} above {place}"
    if line > _GOOD_FIT:
        slope = np.polyfit(points - points[0], heights, 1)[0]
        unit = "unit" if own.schema.kind == "numbers" else "day"
        return f"{'rises' if slope > 0 else 'falls'} by {abs(slope):.3g} per {unit}"
    change, span = heights[-1] - heights[0], np.ptp(heights)
    if abs(change) > 0.8 * span:
        way = "rises" if change > 0 else "falls"
        return f"{way} by {abs(change):.3g} along a curve, between {near(0)} and {near(-1)}"
    return f"highest near {near(top)} and lowest near {near(bottom)}, {span:.3g} apart"
