"""The three answers about one target, side by side."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from bayesdml._util.runtime import frozen
from bayesdml.debias.bootstrap import Bootstrap
from bayesdml.debias.estimate import Debiased
from bayesdml.debias.sampling import simultaneous_critical_value
from bayesdml.estimand import Estimand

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
            if simultaneous:
                reach = frame["se"] * self._band_multiple(draws)
                frame = frame.assign(
                    band_lower=np.minimum(frame["estimate"] - reach, frame["lower"]),
                    band_upper=np.maximum(frame["estimate"] + reach, frame["upper"]),
                )
            frames.append(frame)
        table = pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
        return table.assign(extrapolation=table["term"].isin(self.estimand.extrapolated))

    def _band_multiple(self, draws: np.ndarray | None) -> float:
        debiased = self.debiased
        if draws is None:
            return simultaneous_critical_value(
                debiased.covariance_matrix, debiased.freedom, debiased.level
            )
        spread = draws.std(0, ddof=1)
        largest = (np.abs(draws - draws.mean(0)) / np.where(spread > 0, spread, np.inf)).max(1)
        return float(np.quantile(largest, debiased.level))


def answer(
    estimand: Estimand, debiased: Debiased, representer: Tensor, bootstrap: Bootstrap
) -> Answer:
    """Add the posterior draws.

    The corrected ones use scores on rows that the network was fitted to, which are too small. So
    they are widened to the cross-fitted standard error where that is larger.
    """
    plain, corrected = bootstrap.draw(estimand, representer)
    variance, centre = corrected.var(0), corrected.mean(0)
    stretch = (corrected.new_tensor(debiased.errors) / variance.sqrt()).clamp(min=1)
    corrected = centre + (corrected - centre) * stretch.nan_to_num(1.0, posinf=1.0)
    return Answer(estimand, debiased, frozen(plain), frozen(corrected))
