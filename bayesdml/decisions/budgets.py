"""Choose within a budget, by charging a shadow price for each unit spent.

The best rule gives each row the option with the highest gain − λ·spend, at the least λ ≥ 0 that
the budget allows (Sverdrup, Wu, Athey and Wager 2023).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

# Rows that tie are charged prices that differ by up to this share, which amounts to a lottery.
_LOT = 1e-7
# Enough halvings to tell any two of those rows apart; then a margin over rounding error.
_HALVINGS, _MARGIN = 48, 1e-13
# By then any gain is below the rounding error of the price.
_MAX_DOUBLINGS = 60


@dataclass(frozen=True, eq=False)
class Budget:
    """At most `limit` a row on average, where each option takes `spend` (n, G)."""

    limit: float
    spend: np.ndarray
    weights: np.ndarray

    def of(self, rows: np.ndarray) -> "Budget":
        return Budget(self.limit, self.spend[rows], self.weights[rows])

    def used(self, choice: np.ndarray) -> float:
        return float(np.average(self.spend[np.arange(len(choice)), choice], weights=self.weights))

    @property
    def least(self) -> float:
        return self.used(self.spend.argmin(1))

    def least_price(self, choose: Callable[[float], np.ndarray], start: float, steps: int) -> float:
        """By bisection, given the choices at any price. The result was seen to fit."""
        limit = max(self.limit, self.least)
        if self.used(choose(0.0)) <= limit:
            return 0.0
        low, high = 0.0, start
        for _ in range(_MAX_DOUBLINGS):
            if self.used(choose(high)) <= limit:
                break
            low, high = high, 2 * high
        else:
            raise ValueError(f"No rule of this form keeps to budget={self.limit:g}. Raise it.")
        for _ in range(steps):
            middle = (low + high) / 2
            low, high = (low, middle) if self.used(choose(middle)) <= limit else (middle, high)
        return high

    def typical_price(self, gains: np.ndarray) -> float:
        return float(np.ptp(gains, axis=1).mean() / (np.ptp(self.spend, axis=1).mean() or 1)) or 1.0


def lots(index: pd.Index) -> np.ndarray:
    """Each row's multiple of the shadow price, (n,). It follows the row's label, not its batch."""
    hashes = pd.util.hash_pandas_object(index, index=False).to_numpy()
    return 1 + _LOT * (hashes / 2.0**64)


def best_options(gains: np.ndarray, spend: np.ndarray, prices: np.ndarray) -> np.ndarray:
    return (gains - gains[:, :1] - prices[:, None] * spend).argmax(1)


def shadow_price(gains: np.ndarray, budget: Budget, drawn: np.ndarray) -> float:
    """For rows that each choose for themselves, with their `lots`."""

    def choose(price: float) -> np.ndarray:
        return best_options(gains, budget.spend, price * drawn)

    return budget.least_price(choose, budget.typical_price(gains), _HALVINGS) * (1 + _MARGIN)
