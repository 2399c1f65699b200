"""The network's input layer: covariates in raw units to bounded scores near N(0, 1)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Enough for 27 rows beyond the outermost knot.
_SAMPLE_ROWS = 20_000
_KNOT_SCORES = torch.linspace(-3.0, 3.0, 13, dtype=torch.float64)
# A column with fewer changes of value than this has no shape beyond its line.
_FEW_VALUES = 2
# Arbitrary: about those of a gamma variable of shape 7 and of a t with 8 degrees of freedom.
_SKEWED, _HEAVY_KURTOSIS = 0.75, 4.5


@dataclass(frozen=True)
class InputMap:
    """Input i is the piecewise-linear map `knots[i]` → `scores[i]` of column `columns[i]`.

    Every column gives a standardised input. A skewed or heavy-tailed column gives a second one,
    the normal scores of its ranks, and only that one is `curved`: curves and products of a heavy
    tail extrapolate wildly, while a linear effect of it must stay linear. All inputs are constant
    outside the training range, so θ(x) is bounded.
    """

    columns: tuple[int, ...]
    knots: tuple[np.ndarray, ...]
    scores: tuple[np.ndarray, ...]
    curved: tuple[bool, ...]
    heavy: tuple[bool, ...]

    def __call__(self, x: np.ndarray, device: torch.device) -> Tensor:
        """Inputs (d', n) for covariates (n, d)."""
        inputs = np.empty((len(self.columns), len(x)))
        for i, column in enumerate(self.columns):
            inputs[i] = np.interp(x[:, column], self.knots[i], self.scores[i])
        return torch.from_numpy(inputs).to(device)

    def reading(self, columns: tuple[int, ...]) -> tuple[int, ...]:
        """The inputs computed from the given covariate columns."""
        wanted = set(columns)
        return tuple(i for i, column in enumerate(self.columns) if column in wanted)


def fit_inputs(x: np.ndarray) -> InputMap:
    """The input map of covariates (n, d). It never sees the outcome, so folds may share it."""
    inputs = []
    lows, highs = x.min(0, initial=np.inf), x.max(0, initial=-np.inf)
    sample = x[:: max(len(x) // _SAMPLE_ROWS, 1)]
    for column, ends in enumerate(zip(lows, highs, strict=True)):
        values = np.sort(sample[:, column] if np.ptp(sample[:, column]) else x[:, column])
        centre, spread = values.mean(), values.std() or 1.0
        standard = (values - centre) / spread
        many = np.count_nonzero(np.diff(values)) >= _FEW_VALUES
        cubes = standard * standard * standard
        heavy = bool(
            many and (abs(cubes.mean()) > _SKEWED or (cubes * standard).mean() > _HEAVY_KURTOSIS)
        )
        knots = np.array(ends)
        inputs.append((column, knots, (knots - centre) / spread, bool(many and not heavy), heavy))
        if heavy:
            inputs.append((column, *_normal_scores(values), True, False))
    fields: list[Any] = [tuple(entry[field] for entry in inputs) for field in range(5)]
    return InputMap(*fields)


def _normal_scores(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots at a few quantiles, and the standardised normal scores of their mid-ranks."""
    levels = torch.special.ndtr(_KNOT_SCORES).numpy()
    knots = np.unique(np.quantile(ordered, [0, *levels, 1], method="nearest"))
    ranks = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / 2
    scores = torch.special.ndtri(torch.from_numpy(ranks / len(ordered))).numpy()
    mapped = np.interp(ordered, knots, scores)
    return knots, (scores - mapped.mean()) / mapped.std()
