"""The three answers about one target, side by side."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from torch import Tensor

from bayesdml._util.runtime import frozen
from bayesdml.core.settings import Over
from bayesdml.debias.bootstrap import Bootstrap
from bayesdml.debias.estimate import Debiased
from bayesdml.debias.sampling import simultaneous_critical_value
from bayesdml.estimand import Estimand
from bayesdml.inference.laplace import needs_sandwich

METHODS = ("posterior", "debiased", "corrected")


@dataclass(frozen=True, eq=False)
class Answer:
    """The debiased estimate, and plain and corrected posterior draws, each (draws, terms)."""

    estimand: Estimand
    debiased: Debiased
    posterior: np.ndarray
    corrected: np.ndarray

    def to_frame(self) -> pd.DataFrame:
        """A row per term and method. A simultaneous target adds `band_lower` and `band_upper`."""
        debiased, simultaneous = self.debiased, self.estimand.simultaneous
        middle = debiased.to_frame()
        tails = [(1 - debiased.level) / 2, (1 + debiased.level) / 2]
        frames = []
        for method, draws in zip(METHODS, (self.posterior, None, self.corrected), strict=True):
            frame = middle
            if draws is not None:
                lower, upper = np.quantile(draws, tails, axis=0)
                numbers = {"estimate": draws.mean(0), "se": draws.std(0, ddof=1)}
                frame = middle.assign(method=method, **numbers, lower=lower, upper=upper)
                frame = _at_least(frame, debiased.limits)
            if simultaneous:
                reach = frame["se"] * self._band_multiple(draws)
                frame = frame.assign(
                    band_lower=np.minimum(frame["estimate"] - reach, frame["lower"]),
                    band_upper=np.maximum(frame["estimate"] + reach, frame["upper"]),
                )
            frames.append(_unbounded(frame, ~debiased.answered))
        table = pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
        return table.assign(extrapolation=table["term"].isin(self.estimand.extrapolated))

    def _band_multiple(self, draws: np.ndarray | None) -> float:
        debiased, live = self.debiased, self.debiased.answered
        if draws is None:
            return simultaneous_critical_value(
                debiased.covariance_matrix[np.ix_(live, live)],
                float(np.median(debiased.term_freedom[live])),
                debiased.level,
            )
        draws = draws[:, live]
        spread = draws.std(0, ddof=1)
        largest = (np.abs(draws - draws.mean(0)) / np.where(spread > 0, spread, np.inf)).max(1)
        return float(np.quantile(largest, debiased.level))


def answer(
    estimand: Estimand, debiased: Debiased, representer: Tensor, bootstrap: Bootstrap, over: Over
) -> Answer:
    """Add the posterior draws.

    The corrected ones use scores on rows that the network was fitted to, which are too small. So
    they are widened to the debiased standard error where that is larger, and given its t's tails.
    A plain posterior that was rescaled to the sandwich inherits the sandwich's faults, and so gets
    the same tails and, with constant coefficients, the same width. It also gets the variance that
    its model lacks.
    """
    plain, corrected = map(frozen, bootstrap.draw(estimand, representer, over))
    problem, lacking = bootstrap.problem, debiased.unmodelled_variance
    moved = debiased.diagnostics.shared_confounding > 0 or debiased.limits is not None
    if moved or lacking.any() or problem.absorbed:
        # The draws' own scores miss what moved the debiased estimate.
        corrected = corrected + np.nan_to_num(debiased.values - corrected.mean(0))
    else:
        corrected = corrected + np.nan_to_num(debiased.shared_shift)
    if needs_sandwich(problem) and not problem.wiring.varying:
        plain = _widened(plain, debiased, debiased.errors)
    elif needs_sandwich(problem) or lacking.any():
        plain = _widened(plain, debiased, np.sqrt(plain.var(0) + lacking) * (lacking > 0))
    return Answer(estimand, debiased, plain, _widened(corrected, debiased, debiased.errors))


def _widened(draws: np.ndarray, debiased: Debiased, least: np.ndarray | float) -> np.ndarray:
    centre, spread = draws.mean(0), draws.std(0)
    # Draws whose bulk holds under half the doubt, as at a step, lend their order and no shape.
    slight = np.ptp(np.quantile(draws, [0.025, 0.975], axis=0), axis=0) < 1.96 * least
    wanted = np.where(slight, least, np.maximum(spread, least))
    live = np.isfinite(debiased.errors) & (wanted > 0)
    z = (draws - centre)[:, live] / np.where(spread > 0, spread, 1.0)[live]
    slight = slight[live]
    z[:, slight] = stats.norm.ppf((z[:, slight].argsort(0).argsort(0) + 0.5) / len(z))
    # Past the normal's farthest quantile among the draws, the tails are the draws' own.
    usual = np.abs(z).clip(1e-6, stats.norm.isf(0.5 / len(draws)))
    grid = np.linspace(1e-6, usual.max(initial=1.0), 200)
    heavier = stats.t.isf(stats.norm.sf(grid)[:, None], debiased.term_freedom[live]) / grid[:, None]
    for at, column in enumerate(heavier.T):
        z[:, at] *= np.interp(usual[:, at], grid, column)
    widened = draws.copy()
    widened[:, live] = centre[live] + z * wanted[live]
    widened.flags.writeable = False
    return widened


def _at_least(frame: pd.DataFrame, limits: np.ndarray | None) -> pd.DataFrame:
    """Near a weak instrument's flat ridge a posterior is no guide, so it reaches these limits."""
    if limits is None:
        return frame
    ends = {
        "lower": np.fmin(frame["lower"], limits[0]),
        "upper": np.fmax(frame["upper"], limits[1]),
    }
    return frame.assign(**ends, se=frame["se"].mask(np.isinf(limits[0]), np.inf))


def _unbounded(frame: pd.DataFrame, lost: np.ndarray) -> pd.DataFrame:
    """Whatever the prior makes of a term that the data do not bound is not shown."""
    ends = {"estimate": np.nan, "se": np.inf, "lower": -np.inf, "upper": np.inf}
    ends |= {"band_lower": -np.inf, "band_upper": np.inf} if "band_lower" in frame else {}
    return frame.assign(**{name: frame[name].mask(lost, value) for name, value in ends.items()})
