"""Find a treatment that units adopt for good, at different times."""

import numpy as np
import pandas as pd

from bayesdml.core.problem import Problem

# Fewer units than this can follow the pattern by chance.
_LEAST_UNITS = 3
# A column with more values than this is not taken for the panel's time.
_MAX_PERIODS = 5_000


def staggered(problem: Problem) -> str | None:
    """Why a treatment that units adopt at different times has no average effect here.

    Early adopters serve as controls for late ones, so an effect that changes with time enters with
    negative weights (Goodman-Bacon 2021).
    """
    data = problem.data
    if data.units is None or data.t.ndim != 2 or data.instruments:
        return None
    encoding, sets = data.encoder.treatments, data.encoder.absorbed
    for at, feature in enumerate(encoding.features):
        on = data.t[:, at] > data.t[:, at].min()
        if np.ptp(data.t[on, at]) > 0:
            continue
        for name in data.columns.columns.difference(encoding.sources_of(feature)):
            if data.columns[name].iloc[: 2 * _MAX_PERIODS].nunique() > _MAX_PERIODS:
                continue
            time = pd.factorize(data.columns[name], sort=True)[0]
            periods, orders = int(time.max()) + 1, [time]
            if isinstance(data.columns[name].dtype, pd.CategoricalDtype) and periods < sets[0].size:
                # Periods that are named in words need not sort in order of time.
                shares = np.bincount(time, on) / np.bincount(time)
                orders.append(shares.argsort(kind="stable").argsort()[time])
            for each, unit in zip(sets, data.units.T, strict=True):
                repeated = periods * _LEAST_UNITS <= problem.n
                if repeated and any(_adopts(on, unit, order) for order in orders):
                    return (
                        f"Each {each.name} adopts {feature.name!r} for good, at different values "
                        f"of {name!r}. Absorbed effects then compare late adopters with early "
                        "ones, which gives negative weights to an effect that changes with time. "
                        f"Use bd.did(..., unit={each.name!r}, time={name!r})."
                    )
    return None


def _adopts(on: np.ndarray, unit: np.ndarray, time: np.ndarray) -> bool:
    """Whether no unit is ever off after it was on, and the units start in several periods."""
    first, last = np.full(unit.max() + 1, np.inf), np.full(unit.max() + 1, -np.inf)
    np.minimum.at(first, unit[on], time[on])
    np.maximum.at(last, unit[~on], time[~on])
    switched = np.isfinite(first) & np.isfinite(last)
    if (last >= first).any() or switched.sum() < _LEAST_UNITS:
        return False
    # With one date for all, no period has some units on while others are still to switch.
    return bool(first.min() <= last[switched].max())
