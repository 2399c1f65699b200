"""The shapes that an effect may take along one treatment, as columns of a basis."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.interpolate import BSpline

from bayesdml.families.curves import FEW_VALUES

# Points at which a smooth curve is tabulated, half at quantiles and half evenly spaced.
_TABLE_POINTS = 400
# Rows in each tail over which a smooth curve is straight, so that none has it to itself.
_TAIL_ROWS = 5
# A level needs this many rows to be told apart, and a break twice as many on each side.
LEVEL_ROWS = 10


@dataclass(frozen=True)
class Break:
    """A kink or a step at `place`, which the data put between `low` and `high`."""

    kind: Literal["kink", "step"]
    place: float
    low: float
    high: float


@dataclass(frozen=True)
class Shape:
    """A spline with `freedom` parameters, of which 1 is the line, plus `breaks`.

    A `logged` one is a spline in the treatment's logarithm, as suits a power law or a long tail.
    """

    freedom: int = 1
    breaks: tuple[Break, ...] = ()
    logged: bool = False

    @property
    def straight(self) -> bool:
        return self.freedom == 1 and not self.breaks


@dataclass(frozen=True)
class Axis:
    """A treatment's observed values, sorted and centred, and where the user's zero then lies."""

    values: np.ndarray
    zero: float

    @cached_property
    def distinct(self) -> np.ndarray:
        return np.unique(self.values)

    @cached_property
    def few(self) -> bool:
        """It has a few well-filled values, each of which can have a level of its own."""
        if len(self.distinct) > FEW_VALUES:
            return False
        return np.unique(self.values, return_counts=True)[1].min() >= LEVEL_ROWS

    def smooth(self, freedom: int, at: np.ndarray, logged: bool = False) -> np.ndarray:
        """The columns (..., freedom − 1) that a spline adds to the line; or one for each level."""
        if freedom == 1:
            return np.empty((*at.shape, 0))
        if self.few:
            return np.stack(
                [np.interp(at, self.distinct, e) for e in np.eye(freedom + 1)[1:-1]], -1
            )

        def warp(values: np.ndarray) -> np.ndarray:
            return np.log(values - self._origin) if logged else values

        degree, low, high = min(freedom, 3), *self._body
        warped = warp(self.values[(self.values > low) & (self.values < high)])
        inner = (
            np.quantile(warped, np.linspace(0, 1, freedom - degree + 2)[1:-1])
            if len(warped)
            else []
        )
        ends = warp(np.array([low, high]))
        knots = np.concatenate(
            [[ends[0]] * (degree + 1), np.unique(inner), [ends[1]] * (degree + 1)]
        )
        spline = BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1:], degree)
        where = warp(np.maximum(at, self.values[0]))
        inside = where.clip(*ends)
        columns = spline(inside) + spline(inside, nu=1) * (where - inside)[..., None]
        # Unwarped, the spline holds the line already.
        return columns if logged else columns[..., 1:]

    def columns(self, shape: Shape, at: np.ndarray) -> np.ndarray:
        """All that the shape adds to the line, (..., K)."""
        parts = [self.smooth(shape.freedom, at, shape.logged)]
        for each in shape.breaks:
            if each.kind == "step":
                parts.append(((at - each.low) / (each.high - each.low)).clip(0, 1)[..., None])
            else:
                # Hinges at the range's ends let the fit move the kink, which puts its doubt in ψ.
                places = np.unique([each.low, each.place, each.high])
                parts.append(np.maximum(at[..., None] - places, 0))
        return np.concatenate(parts, -1)

    def knots(self, shape: Shape) -> np.ndarray:
        """Points between which the shape is linear, or as good as. None lies within a step."""
        if self.few:
            return self.distinct
        share = np.linspace(0, 1, _TABLE_POINTS // 2 if shape.freedom > 1 else 2)
        ends = self.values[[0, -1]]
        knots = np.concatenate([np.quantile(self.values, share), ends[0] + share * np.ptp(ends)])
        for each in shape.breaks:
            inside = (knots > each.low) & (knots < each.high) & (each.kind == "step")
            places = [each.low, each.high, *[each.place] * (each.kind == "kink")]
            knots = np.append(knots[~inside], places)
        knots = np.unique(knots)
        return knots[np.append(np.diff(knots) > 1e-12 * np.ptp(ends), True)]

    @cached_property
    def _body(self) -> tuple[float, float]:
        tail = min(max(_TAIL_ROWS, len(self.values) // 400), len(self.values) // 10)
        low, high = self.values[[tail, -tail - 1]]
        return (low, high) if low < high else (self.values[0], self.values[-1])

    @cached_property
    def _origin(self) -> float:
        """Of the logarithm: zero, unless that lies among or just below the values."""
        least = self.values[0]
        margin = float(np.quantile(self.values[self.values > least] - least, 0.1))
        return self.zero if self.zero < least - margin / 4 else least - margin
