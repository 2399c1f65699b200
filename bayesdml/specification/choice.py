"""Choose the shape of an effect along one treatment: test the line, then weigh the others."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bayesdml.specification.scores import Scores
from bayesdml.specification.shapes import LEVEL_ROWS, Axis, Break, Shape

Kind = Literal["kink", "step"]

_FREEDOMS = (1, 2, 3, 5, 8, 12)
_MAX_BREAKS = 3
# Places tried at once, first over the whole axis and then within what is left.
_PLACES = 40
# In log-likelihood: a parameter must gain as a 5% test would ask, and a break pays for its place.
# At 1.5 less, one smooth curve in forty gets a break, beside which its intervals fail.
_PARAMETER_COST, _BREAK_COST = 1.9, {"kink": 7.5, "step": 8.5}
# A place is ruled out when it loses this much: about 98% for each (Hansen 2000 for the step).
_RULED_OUT = {"kink": 2.7, "step": 4.5}
# The best of the places is worth about this many independent tests.
_INDEPENDENT_PLACES = 15


@dataclass(frozen=True)
class Chooser:
    """`t` is the treatment at the scored rows, (n, J)."""

    scores: Scores
    axis: Axis
    t: np.ndarray

    def p_value(self) -> float:
        """Against the line: the least of a few tests' p-values, by Bonferroni's bound."""
        if self.axis.few:
            return self.scores.p_value(self.axis.smooth(len(self.axis.distinct) - 1, self.t))
        found = [self.scores.p_value(self.axis.smooth(freedom, self.t)) for freedom in (2, 5)]
        if len(places := self._places()):
            best = places[[self._gains(Shape(), "step", places).argmax()]]
            found.append(self.scores.p_value(self._hinges("step", best)) * _INDEPENDENT_PLACES)
        return min(found) * len(found)

    def best(self) -> Shape:
        """The shape with most evidence, given that the line is wrong."""
        if self.axis.few:
            return Shape(len(self.axis.distinct) - 1)
        # Twenty rows a parameter, and no more parameters than the values can tell apart.
        most = min(len(self.axis.distinct) - 1, max(len(self.t) // 20, 2))
        grown = (self._with_breaks(shape) for shape in self._splines(most))
        shape = max((pair for pair in grown if not pair[0].straight), key=lambda pair: pair[1])[0]
        located = (self._locate(shape, at) for at in range(len(shape.breaks)))
        # The best fit is too stiff for its intervals to hold, so it gets two parameters more.
        return replace(shape, freedom=min(shape.freedom + 2, most), breaks=tuple(located))

    def _splines(self, most: int) -> list[Shape]:
        """The line, and each size of spline on whichever scale fits better."""

        def evidence(shape: Shape) -> float:
            columns = self.axis.columns(shape, self.t)
            return self.scores.add(columns).gain() - _PARAMETER_COST * columns.shape[-1]

        pairs = ([Shape(k), Shape(k, logged=True)] for k in _FREEDOMS[1:] if k <= most)
        return [Shape(), *(max(pair, key=evidence) for pair in pairs)]

    def _with_breaks(self, shape: Shape) -> tuple[Shape, float]:
        """Add the breaks that repay their cost; returns the shape and its net evidence."""
        smooth = self.axis.columns(shape, self.t)
        evidence = self.scores.add(smooth).gain() - _PARAMETER_COST * smooth.shape[-1]
        kinds: tuple[Kind, ...] = ("kink", "step")
        for _ in range(_MAX_BREAKS if len(self._places()) else 0):
            tries = [self._search(shape, kind) for kind in kinds]
            found, gain = max(tries, key=lambda pair: pair[1] - _BREAK_COST[pair[0].kind])
            if gain < _BREAK_COST[found.kind]:
                break
            shape = replace(shape, breaks=(*shape.breaks, found))
            evidence += gain - _BREAK_COST[found.kind]
        return shape, evidence

    def _search(self, shape: Shape, kind: Kind) -> tuple[Break, float]:
        """The best further break, by zooming in on the best place, and what it gains."""
        low, high = -math.inf, math.inf
        while True:
            places = self._places(low, high)
            gains = self._gains(shape, kind, places)
            at = int(gains.argmax())
            if len(places) < _PLACES or gains[at] < _BREAK_COST[kind] / 2:
                return self._break(kind, places[at], places[at], places[at]), float(gains[at])
            low, high = places[max(at - 2, 0)], places[min(at + 2, len(places) - 1)]

    def _locate(self, shape: Shape, at: int) -> Break:
        """One of its breaks, with the range of places that the data do not rule out."""
        own = shape.breaks[at]
        others = replace(shape, breaks=shape.breaks[:at] + shape.breaks[at + 1 :])
        low = max((b.high for b in others.breaks if b.place < own.place), default=-math.inf)
        high = min((b.low for b in others.breaks if b.place > own.place), default=math.inf)
        for _ in range(3):
            places = np.union1d(self._places(low, high), [own.place])
            gains = self._gains(others, own.kind, places)
            open_ = np.flatnonzero(gains > gains.max() - _RULED_OUT[own.kind])
            own = self._break(own.kind, places[gains.argmax()], places[open_[0]], places[open_[-1]])
            low, high = places[max(open_[0] - 1, 0)], places[min(open_[-1] + 1, len(places) - 1)]
        return own

    def _break(self, kind: Kind, place: float, low: float, high: float) -> Break:
        if kind == "step":
            # A step after a value lies anywhere before the next one.
            high = self.axis.distinct[np.searchsorted(self.axis.distinct, high, "right")]
        return Break(kind, float(place), float(low), float(high))

    def _places(self, low: float = -math.inf, high: float = math.inf) -> np.ndarray:
        """Observed values in this range that leave enough rows on each side."""
        values, margin = self.axis.values, 2 * LEVEL_ROWS
        inner = values[margin:-margin]
        inner = inner[
            (inner >= low) & (inner <= high) & (inner < values[-min(margin, len(values))])
        ]
        places = np.unique(inner)
        return places[
            np.unique(np.linspace(0, len(places) - 1, min(_PLACES, len(places))).astype(int))
        ]

    def _gains(self, shape: Shape, kind: Kind, places: np.ndarray) -> np.ndarray:
        present = self.axis.columns(shape, self.t)
        columns = np.concatenate([present, self._hinges(kind, places)], -1)
        return self.scores.add(columns).each_after(present.shape[-1])

    def _hinges(self, kind: Kind, places: np.ndarray) -> np.ndarray:
        beyond = self.t[..., None] - places
        return (beyond > 0) * 1.0 if kind == "step" else np.maximum(beyond, 0)
