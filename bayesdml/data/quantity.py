"""Find how the formula transformed the outcome, by probing it, so that targets can undo that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesdml.data.columns import Column
from bayesdml.data.factors import Factor

_PROBE_ROWS = 200
# The bases in use: e, 10 and 2.
_LOG_SLOPES = (1.0, 1 / math.log(10), 1 / math.log(2))


@dataclass(frozen=True)
class Quantity:
    """The quantity q behind an outcome y, which is `slope`·log(u) or `slope`·u for u = a·q + b.

    Attributes:
        kind: "log" or "linear"; "unknown" for a transform that cannot be undone.
    """

    name: str
    kind: Literal["log", "linear", "unknown"]
    slope: float = 1.0
    a: float = 1.0
    b: float = 0.0

    def values(self, y: np.ndarray) -> np.ndarray:
        u = np.exp(y / self.slope) if self.kind == "log" else y / self.slope
        q = (u - self.b) / self.a
        # The trip through a logarithm leaves a zero count slightly off zero.
        return np.where(np.abs(u - self.b) <= 1e-12 * abs(self.b), 0.0, q)


def find_quantity(outcome: Factor, columns: Mapping[str, Column]) -> Quantity | None:
    """None where the outcome is the quantity itself: a column, a multiple, a rate or a flag."""
    expression = outcome.expression
    if expression.code is None or outcome.levels is not None:
        return None
    count = len(columns[expression.sources[0]])
    rows = np.arange(0, count, max(count // _PROBE_ROWS, 1))
    sample = {name: columns[name][rows] for name in expression.sources}
    numeric = [name for name, column in sample.items() if column.dtype.kind in "fiu"]
    y = outcome.values(sample)[:, 0]
    if not numeric or len(np.unique(y)) <= 2:
        return None

    def scaled(names: list[str], by: float) -> np.ndarray:
        try:
            return outcome.values(sample | {name: sample[name] * by for name in names})[:, 0]
        except ValueError:
            return np.full_like(y, np.nan)

    if len(sample) == 1:
        return _of_one_column(numeric[0], np.asarray(sample[numeric[0]], dtype=float), y)
    for names in [numeric, *([name] for name in numeric)]:
        double, triple = scaled(names, 2.0), scaled(names, 3.0)
        if _equal(double, y, y):
            continue
        if _equal(triple - double, double - y, y):
            return None
        if _equal(double - y, np.mean(double - y), y):
            slope = abs(float(np.mean(double - y))) / math.log(2)
            return Quantity(f"the quantity in {expression.label}", "log", slope)
    return Quantity(expression.label, "unknown")


def _of_one_column(name: str, q: np.ndarray, y: np.ndarray) -> Quantity | None:
    if line := _line(q, y):
        return None if _equal(y - line[1], y, y) else Quantity(name, "linear", 1.0, *line)
    if (q > 0).all() and (line := _line(np.log(q), y)):
        return Quantity(name, "log", line[0], math.exp(line[1] / line[0]))
    for slope in _LOG_SLOPES:
        with np.errstate(over="ignore"):
            if line := _line(q, np.exp(y / slope)):
                return Quantity(name, "log", slope, *line)
    # Capping or rounding a column leaves it in its own units.
    unchanged = (y == q).mean() > 0.5 or ((y == np.round(y)) & (np.abs(y - q) < 1)).all()
    return None if unchanged else Quantity(name, "unknown")


def _line(x: np.ndarray, y: np.ndarray) -> tuple[float, float] | None:
    """The slope and intercept, if y is exactly linear in x."""
    low, high = x.argmin(), x.argmax()
    if not np.isfinite(y).all():
        return None
    slope = (y[high] - y[low]) / (x[high] - x[low])
    intercept = y[low] - slope * x[low]
    return (float(slope), float(intercept)) if _equal(slope * x + intercept, y, y) else None


def _equal(a: np.ndarray, b: np.ndarray | np.floating, size: np.ndarray) -> bool:
    return bool(np.allclose(a, b, rtol=1e-9, atol=1e-9 * np.abs(size).mean()))
