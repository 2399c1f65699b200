"""θ(x) and the outcome, row by row, for the training rows or new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml._util.runtime import isolated
from bayesdml.absorption.predicted import PredictedEffects
from bayesdml.analysis.draws import (
    RowFunction,
    at_most,
    check_kept,
    in_units,
    over_rows,
    spaced_draws,
)
from bayesdml.core.problem import tensor_rows
from bayesdml.core.settings import check_level
from bayesdml.data import Dataset, NewRows
from bayesdml.estimation import Estimator
from bayesdml.families import Likelihood, Rows
from bayesdml.inference.unseen import with_unseen

Interval = Literal["credible", "predictive"]
Unseen = Literal["raise", "average"]

# Fixed, so that a row's answer does not depend on how many rows come with it.
_INTERVAL_DRAWS = 1_000
_SIMULATIONS_PER_DRAW = 4
MAX_SIMULATED_ROWS = 50_000


@dataclass(frozen=True)
class Query:
    """The rows that a question is about. `effects` are for their units, if it reads those."""

    estimator: Estimator
    inputs: Tensor
    data: Dataset | NewRows
    effects: PredictedEffects | None = None

    @property
    def index(self) -> pd.Index:
        return self.data.index

    def evaluate(self, weights: Tensor, function: RowFunction) -> np.ndarray:
        function = in_units(self.effects, self.data, weights, function)
        return over_rows(self.estimator.posterior.network, self.inputs, weights, function)

    def estimate(self, function: RowFunction) -> np.ndarray:
        return self.evaluate(self.estimator.posterior.network.weights[None], function)[0]

    def quantiles(self, function: RowFunction, levels: Sequence[float]) -> np.ndarray:
        weights = at_most(self.estimator, _INTERVAL_DRAWS)
        return self.evaluate(weights, lambda phi, part: _quantiles(function(phi, part), levels))

    def draws(self, function: RowFunction, count: int, names: Sequence[str] | None) -> pd.DataFrame:
        weights = spaced_draws(self.estimator, count)
        advice = "Ask for fewer, as in draws=50, pass fewer rows, or ask for an interval."
        check_kept(len(self.index), len(weights), len(names) if names else 1, advice)
        labels = pd.RangeIndex(len(weights), name="draw")
        return self.frame(self.evaluate(weights, function), labels, names)

    def frame(self, values: np.ndarray, labels: Any, names: Sequence[str] | None) -> pd.DataFrame:
        """From (labels, rows), or (labels, rows, names) with the names as the outer columns."""
        columns = labels if names is None else pd.MultiIndex.from_product([names, labels])
        flat = np.moveaxis(values, 0, -1).reshape(len(self.index), -1)
        return pd.DataFrame(flat, self.index.copy(), columns, copy=False)


def for_single_rows(estimator: Estimator) -> Estimator:
    """With the part of θ(x) that the network cannot see added to its draws, always the same."""
    posterior = estimator.posterior
    if posterior.unseen is None:
        return estimator
    with isolated():
        network, draws = with_unseen(
            estimator.problem, posterior.network, posterior.draws, posterior.unseen
        )
    return replace(estimator, posterior=replace(posterior, network=network, draws=draws))


def theta(
    estimator: Estimator,
    new_data: Any = None,
    x: Any = None,
    draws: int = 0,
    interval: bool = False,
    level: float = 0.95,
) -> pd.DataFrame:
    """See `Fit.theta`."""
    problem, likelihood = estimator.problem, estimator.problem.likelihood
    _check_request(draws, interval, level)
    varying = [likelihood.names[p] for p in problem.wiring.varying if p >= len(likelihood.terms)]
    names = [*likelihood.terms, *varying]

    def values(phi: Tensor, _: slice) -> Tensor:
        natural = likelihood.natural(phi) if varying else {}
        return torch.cat([problem.theta(phi), *(natural[name][..., None] for name in varying)], -1)

    with isolated():
        estimator = for_single_rows(estimator) if draws or interval else estimator
        query = Query(estimator, problem.inputs, problem.data)
        if new_data is not None or x is not None:
            new = problem.data.encoder.encode(new_data, x=x, treatments=False)
            query = Query(estimator, problem.input_map(new.x, problem.device), new)
        if draws:
            return query.draws(values, draws, names)
        estimate = query.estimate(values)
        if not interval:
            return pd.DataFrame(estimate, query.index.copy(), names, copy=False)
        table = np.stack([estimate, *query.quantiles(values, _tails(level))])
        return query.frame(table, ["estimate", "lower", "upper"], names)


def predict(
    estimator: Estimator,
    new_data: Any,
    given: dict[str, Any],
    interval: Interval | None,
    level: float,
    quantiles: Sequence[float],
    draws: int,
    unseen: Unseen,
) -> pd.Series | pd.DataFrame:
    """See `Fit.predict`. `given` holds its keywords that describe the rows."""
    data, likelihood = estimator.problem.data, estimator.problem.likelihood
    if interval not in (None, "credible", "predictive"):
        raise ValueError(f"interval must be 'credible', 'predictive' or None; got {interval!r}.")
    wanted = _checked_levels(quantiles)
    _check_request(draws, bool(interval or wanted), level)
    names = data.alternatives or None
    with isolated():
        query, rows = _outcome_rows(estimator, new_data, given)
        check_seen(query.data, unseen)

        def mean(phi: Tensor, part: slice) -> Tensor:
            return likelihood.mean(phi, rows.take(part))

        if draws:
            return query.draws(mean, draws, names)
        ends = dict(zip(("lower", "upper"), _tails(level), strict=True))
        of_outcome = (ends if interval == "predictive" else {}) | {f"q{q:g}": q for q in wanted}
        spread = _outcome_quantiles(query, rows, list(of_outcome.values())) if of_outcome else ()
        columns = {"estimate": query.estimate(mean)}
        if interval == "credible":
            columns.update(zip(ends, query.quantiles(mean, _tails(level)), strict=True))
        columns.update(zip(of_outcome, spread, strict=True))
    if len(columns) > 1:
        return query.frame(np.stack(list(columns.values())), list(columns), names)
    if names:
        return pd.DataFrame(columns["estimate"], query.index.copy(), list(names))
    return pd.Series(columns["estimate"], query.index.copy(), name=data.outcome)


def check_seen(rows: Dataset | NewRows, unseen: Unseen) -> None:
    if unseen not in get_args(Unseen):
        raise ValueError(f"unseen must be 'raise' or 'average'; got {unseen!r}.")
    if isinstance(rows, NewRows) and rows.unseen and unseen == "raise":
        raise ValueError(
            f"{rows.unseen} Their effects are unknown. Pass unseen='average' to give them the "
            "average effect."
        )


def _outcome_rows(estimator: Estimator, new_data: Any, given: dict[str, Any]) -> tuple[Query, Rows]:
    problem, data = estimator.problem, estimator.problem.data
    given = {name: value for name, value in given.items() if value is not None}
    if new_data is None and not given:
        return Query(estimator, problem.inputs, data, estimator.unit_effects), problem.rows
    readable = data.covariates or data.units is not None
    if new_data is None and "x" not in given and (readable or "t" not in given):
        new_data = data.columns
        roles = {role: getattr(data, role) for role in ("offset", "trials")}
        given = roles | given
    new = data.encoder.encode(new_data, **given)
    query = Query(estimator, problem.input_map(new.x, problem.device), new, estimator.unit_effects)
    return query, tensor_rows(new, problem.t_centre)


def _outcome_quantiles(query: Query, rows: Rows, levels: list[float]) -> np.ndarray:
    """Quantiles of the posterior predictive distribution, (levels, rows)."""
    likelihood = query.estimator.problem.likelihood
    if likelihood.quasi or query.estimator.problem.data.alternatives:
        raise ValueError(
            f"Family '{likelihood.family.name}' gives no distribution of a numeric outcome, so it "
            "has no predictive intervals or quantiles. Use interval='credible' for its mean."
        )
    weights = at_most(query.estimator, _INTERVAL_DRAWS)
    # One stratum of the outcome's law per draw; shuffled, since NUTS's draws are correlated.
    strata = weights.new_tensor(np.random.default_rng(0).permutation(len(weights)) + 0.5)

    def by_inversion(phi: Tensor, part: slice) -> Tensor:
        outcomes = likelihood.quantile(phi, rows.take(part), strata[:, None] / len(strata))
        return _quantiles(outcomes, levels)

    def by_simulation(phi: Tensor, part: slice) -> Tensor:
        # Each row restarts the generator, so that its answer is the same in any batch.
        here, repeated = rows.take(part), phi.expand(_SIMULATIONS_PER_DRAW, *phi.shape)
        singles = (slice(i, i + 1) for i in range(phi.shape[1]))
        outcomes = [likelihood.simulate(repeated[:, :, i], here.take(i), 0) for i in singles]
        found = _quantiles(torch.cat(outcomes, -1).flatten(0, 1), levels, "inverted_cdf")
        proportion = likelihood.centre == "proportion"
        return found / here.trials if proportion and here.trials is not None else found

    if _has_quantiles(likelihood, query.estimator.posterior.network(query.inputs[:, :1]), rows):
        return query.evaluate(weights, by_inversion)
    if len(query.index) > MAX_SIMULATED_ROWS:
        raise ValueError(
            f"Quantiles of family '{likelihood.family.name}' are simulated row by row, for at "
            f"most {MAX_SIMULATED_ROWS:,} rows; got {len(query.index):,}. Pass fewer rows, or use "
            "interval='credible'."
        )
    return query.evaluate(weights, by_simulation)


def _has_quantiles(likelihood: Likelihood, phi: Tensor, rows: Rows) -> bool:
    try:
        likelihood.quantile(phi, rows.take(slice(0, 1)), 0.5)
    except ValueError:
        return False
    return True


def _quantiles(values: Tensor, levels: Sequence[float], method: Any = "hazen") -> Tensor:
    """Over the first axis. A vectorised sort first is several times faster than selection alone."""
    ordered = np.array(values.movedim(0, -1).cpu().numpy(), order="C")
    ordered.sort()
    position = np.asarray(levels) * len(values)
    if method == "inverted_cdf":
        return torch.from_numpy(ordered[..., np.ceil(position).astype(int) - 1]).movedim(-1, 0)
    position = (position - 0.5).clip(0, len(values) - 1)
    below, above = (ordered[..., end(position).astype(int)] for end in (np.floor, np.ceil))
    return torch.from_numpy(below + (above - below) * (position % 1)).movedim(-1, 0)


def _tails(level: float) -> tuple[float, float]:
    return (1 - level) / 2, (1 + level) / 2


def _checked_levels(quantiles: Any) -> list[float]:
    levels = np.ravel(quantiles)
    if levels.dtype.kind not in "fiu" or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(
            f"quantiles must be strictly between 0 and 1, such as [0.1, 0.9]; got {quantiles!r}."
        )
    return levels.tolist()


def _check_request(draws: int, summarised: bool, level: float) -> None:
    check_level(level)
    if draws and summarised:
        raise ValueError("Ask for draws or for their intervals and quantiles, not both at once.")
