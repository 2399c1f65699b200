"""Which outcomes a family accepts, and what to suggest when it does not."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Support:
    """An interval of outcomes, with or without its ends, or the whole numbers in it."""

    description: str
    lower: float = -math.inf
    upper: float = math.inf
    closed: bool = True
    whole: bool = False

    def contains(self, y: Tensor) -> Tensor:
        if self.closed:
            inside = (y >= self.lower) & (y <= self.upper) & y.isfinite()
        else:
            inside = (y > self.lower) & (y < self.upper)
        return inside & (y == y.round()) if self.whole else inside

    def check(self, y: Tensor, *, outcome: str, family: str) -> None:
        """Raise ValueError, naming a family that would work, if any of `y` is outside."""
        outside = ~self.contains(y)
        if outside.any():
            raise ValueError(
                f"Family '{family}' needs {self.description}, but '{outcome}' has "
                f"{describe_values(y, outside)} outside that. {self._advice(y)}"
            )

    def _advice(self, y: Tensor) -> str:
        if not y.isfinite().all():
            return "Remove the rows with missing or infinite values."
        low, high = float(y.min()), float(y.max())
        if self in (UNIT, OPEN_UNIT) and low >= 0 and 1 < high <= 100:
            return (
                f"The values run from {low:g} to {high:g} and look like percentages: divide them "
                "by 100. For successes out of a known number of trials, use family='binomial'."
            )
        if self == BINARY and len(y.unique()) == 2 and not UNIT.contains(y).all():
            return f"Recode its two values, {low:g} and {high:g}, as 0 and 1."
        return suggest_family(y)


REAL = Support("finite outcomes")
BINARY = Support("outcomes of 0 or 1", 0, 1, whole=True)
UNIT = Support("outcomes in [0, 1]", 0, 1)
OPEN_UNIT = Support("outcomes strictly between 0 and 1", 0, 1, closed=False)
COUNT = Support("whole numbers from 0 up", 0, whole=True)
NON_NEGATIVE = Support("outcomes of 0 or more", 0)
POSITIVE = Support("outcomes above 0", 0, closed=False)

# Narrowest first, so that the first match is the most specific advice.
_SUGGESTIONS = (
    (BINARY, "For a binary outcome use family='logit' or 'probit'."),
    (OPEN_UNIT, "For fractions use family='fractional_logit' or 'beta'."),
    (
        UNIT,
        "For fractions with exact 0 or 1 use family='fractional_logit', or "
        "'zero_one_inflated_beta' to model the mass at the ends.",
    ),
    (COUNT, "For counts use family='poisson' or 'negbin', or 'binomial' with trials=."),
    (POSITIVE, "For positive amounts use family='gamma', 'lognormal' or 'poisson'."),
    (NON_NEGATIVE, "For amounts with exact zeros use family='poisson' or 'tobit', or 'hurdle'."),
)


def suggest_family(y: Tensor) -> str:
    """One sentence naming the families whose support holds all of `y`."""
    for support, suggestion in _SUGGESTIONS:
        if support.contains(y).all():
            return suggestion
    return "For outcomes of either sign use family='normal' or 'student_t'."


def describe_values(values: Tensor, flagged: Tensor) -> str:
    """Count the flagged values and show a few: '3 of 200 values (such as 0, 1)'."""
    examples = dict.fromkeys(f"{v:.10g}" for v in torch.unique(values[flagged])[:3].tolist())
    return f"{int(flagged.sum())} of {flagged.numel()} values (such as {', '.join(examples)})"
