"""What a target may move: one of the user's columns, with every term of t that follows it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.core.problem import Problem
from bayesdml.data.columns import as_column
from bayesdml.data.text import label
from bayesdml.estimand import State
from bayesdml.families import Curve
from bayesdml.targets.arguments import finite_numbers, number_labels
from bayesdml.targets.sources import Source, encode

# A central difference over this share of the spread is right to about nine digits.
_STEP = 3e-5
_PROBES = 200


@dataclass(frozen=True)
class Lever(ABC):
    """Something to set or differentiate, in its own units.

    Attributes:
        alternative: For a choice, the alternative whose attribute it is.
    """

    problem: Problem
    name: str
    alternative: int | None

    @property
    @abstractmethod
    def columns(self) -> list[int]:
        """The columns of t that it sets."""

    @property
    @abstractmethod
    def _values(self) -> Tensor:
        """As observed: (n,), or (n, J) for a choice."""

    @abstractmethod
    def read(self, state: State) -> Tensor:
        """Its value in each row, (..., n)."""

    @abstractmethod
    def encode(self, state: State, values: Tensor) -> Tensor:
        """Its columns of t, (..., columns), at `values`."""

    @property
    def levels(self) -> tuple[float, ...]:
        """The only values that it can take, the base first; none if it is a number."""
        return ()

    @property
    def stepped(self) -> bool:
        """The index jumps somewhere along it."""
        return any(curve.steps for curve in self.curves)

    @property
    def label(self) -> str:
        if self.alternative is None:
            return self.name
        return f"{self.name}[{self.problem.data.alternatives[self.alternative]}]"

    @property
    def leaves_some(self) -> bool:
        """Some treatments stay as observed, so H still reads T."""
        return self.alternative is not None or len(self.columns) < len(self.problem.data.terms)

    @property
    def overwrites(self) -> tuple[int, ...]:
        """The columns of T that `set` fills from its values alone."""
        return tuple(self.columns) if self.problem.data.t.ndim == 2 and not self._partners else ()

    @property
    def _partners(self) -> list[str]:
        return []

    @property
    def curves(self) -> list[Curve]:
        return [each for each in self.problem.likelihood.curves if each.column in self.columns]

    @cached_property
    def observed(self) -> Tensor:
        """Its values in the data; for a choice, over all that were on offer."""
        offered = self.problem.rows.available
        return self._values if offered is None or self._values.ndim == 1 else self._values[offered]

    @cached_property
    def two_values(self) -> tuple[float, float] | None:
        """The untreated and the treated value, if it takes only two."""
        if self.levels:
            return (self.levels[0], self.levels[1]) if len(self.levels) == 2 else None
        low, high = map(float, self.observed.aminmax())
        return None if ((self.observed > low) & (self.observed < high)).any() else (low, high)

    def set(self, state: State, values: Tensor | float) -> Tensor:
        """The rows' treatments with this one at `values`, which broadcast against (..., n)."""
        t = state.t
        new = self.encode(state, torch.as_tensor(values, dtype=t.dtype, device=t.device))
        if self.alternative is None and self.columns == list(range(t.shape[-1])):
            return new.expand(*np.broadcast_shapes(new.shape[:-1], t.shape[-2:-1]), -1)
        placed = new.new_zeros(*new.shape[:-1], t.shape[-1])
        placed[..., self.columns] = new
        moved = t.new_zeros(self.problem.data.t.shape[1:], dtype=torch.bool)
        if self.alternative is None:
            moved[self.columns] = True
            return torch.where(moved, placed, t)
        moved[self.alternative, self.columns] = True
        return torch.where(moved, placed[..., None, :], t)

    def around(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The two points of a central difference at `values`.

        A jump adds its height times the treatment's density there, which only a wide difference
        sees. Its bandwidth, sd·n^(−1/4), leaves a bias below the noise. Learnt corners get it too,
        since two of them beside a heap of rows are a jump in all but name.
        """
        low, high, spread = self._extent
        step: Tensor | float = _STEP * spread
        if self.stepped or any(curve.corners for curve in self.curves):
            step = spread * self.problem.n**-0.25
        elif low > 0:
            # A logarithm bends on the scale of the value itself.
            step = _STEP * values.abs().clamp(low, max(spread, low))
        # A transform need not be defined beyond the data.
        below, above = values - step, values + step
        return below.maximum(values.clamp(max=low)), above.minimum(values.clamp(min=high))

    def parse(self, values: Any, argument: str) -> np.ndarray:
        """One value or a flat sequence of distinct ones, as numbers (G,)."""
        return finite_numbers(self.numbers(values, argument), argument)

    def numbers(self, values: Any, argument: str) -> Any:
        """Values as the user gives them, as numbers."""
        return values

    def texts(self, values: np.ndarray) -> list[str]:
        return number_labels(values)

    def span(self, tail: float, argument: str) -> tuple[float, float]:
        """Its observed range, less a share `tail` at each end: the default for `argument`."""
        low, high = np.quantile(self.observed.cpu().numpy(), [tail, 1 - tail])
        if low == high:
            raise ValueError(f"'{self.name}' is {low:g} on nearly all rows: pass {argument}=.")
        return float(low), float(high)

    def outside(self, values: Tensor | np.ndarray | Sequence[float]) -> list[bool]:
        """Which of `values` (G,) lie beyond the observed range."""
        low, high, _ = self._extent
        given, slack = torch.as_tensor(values, dtype=torch.float64), 1e-9 * (high - low)
        return ((given < low - slack) | (given > high + slack)).tolist()

    def in_own_units(self, curve: Curve, places: Sequence[float]) -> np.ndarray:
        """Its values at places on a curve, which are values of the centred column of t."""
        t = self.problem.rows.t[..., curve.column].flatten().cpu().numpy()
        offered = self.problem.data.available
        t = t if offered is None else t[offered.ravel()]
        order = t.argsort()
        return np.interp(places, t[order], self.observed.cpu().numpy()[order])

    @cached_property
    def _extent(self) -> tuple[float, float, float]:
        return float(self.observed.min()), float(self.observed.max()), float(self.observed.std())


@dataclass(frozen=True)
class TermLever(Lever):
    """One column of t, in the term's units. Setting it zeroes the dummies that it `excludes`."""

    own: int
    excludes: tuple[int, ...] = ()

    @property
    def columns(self) -> list[int]:
        return sorted([self.own, *self.excludes])

    @cached_property
    def _values(self) -> Tensor:
        return torch.tensor(self.problem.data.t[..., self.own], device=self.problem.device)

    def read(self, state: State) -> Tensor:
        t = state.t
        return t[..., self.own] if self.alternative is None else t[..., self.alternative, self.own]

    def encode(self, state: State, values: Tensor) -> Tensor:
        return values[..., None] * values.new_tensor([at == self.own for at in self.columns])


@dataclass(frozen=True)
class SourceLever(Lever):
    """One of the user's columns, pushed through the formula.

    Setting it zeroes the dummies that it `excludes`, and leaves all other `sources` as they are.
    """

    sources: Mapping[str, Source]
    excludes: tuple[str, ...] = ()

    @property
    def source(self) -> Source:
        return self.sources[self.name]

    @cached_property
    def columns(self) -> list[int]:
        moved = (self.name, *self.excludes)
        return sorted({at for name in moved for at in self.sources[name].columns})

    @property
    def leaves_some(self) -> bool:
        return super().leaves_some or bool(self._partners)

    @property
    def _values(self) -> Tensor:
        return self.source.values

    @cached_property
    def levels(self) -> tuple[float, ...]:
        own = [f for f in self.source.factors if f.levels and len(f.expression.sources) == 1]
        if self.source.schema.kind not in ("levels", "booleans") and not own:
            return ()
        values = self.observed.unique()
        labels = self.texts(values.cpu().numpy())
        order = next((f.levels for f in own if set(f.levels or ()) == set(labels)), None)
        if order is None:
            return tuple(values.tolist()) if self.source.schema.levels else ()
        # Of two numbers the higher is the treated one, whichever the formula made its base.
        if len(order) == 2 and not self.source.schema.levels:
            order = tuple(labels)
        return tuple(float(values[labels.index(level)]) for level in order)

    @cached_property
    def stepped(self) -> bool:
        """Some term is flat around nearly every value, and yet differs between them."""
        if self.source.columns == (self.source.plain,):
            return super().stepped
        part = slice(0, None, max(self.problem.n // _PROBES, 1))
        rows = self.problem.rows.take(part)
        state = State(self.problem, rows.t, rows, part)
        low, high, spread = self._extent
        at = self.read(state)
        here, near = (self.encode(state, (at + h).clamp(low, high)) for h in (0.0, _STEP * spread))
        ends = [
            self.encode(state, torch.full_like(at, end)) for end in (low, (low + high) / 2, high)
        ]
        moves = (ends[0] != ends[1]).any(0) | (ends[1] != ends[2]).any(0)
        return super().stepped or bool((moves & ((here == near).double().mean(0) > 0.99)).any())

    def read(self, state: State) -> Tensor:
        return self.source.read(state, self.alternative)

    def encode(self, state: State, values: Tensor) -> Tensor:
        given = {name: self.sources[name].read(state, self.alternative) for name in self._partners}
        given |= dict.fromkeys(self.excludes, values.new_zeros(()))
        return encode(self.sources, given | {self.name: values}, self.columns)

    def numbers(self, values: Any, argument: str) -> Any:
        schema, given = self.source.schema, np.atleast_1d(np.asarray(values, dtype=object))
        if (schema.kind == "numbers" and not self.levels) or given.ndim != 1:
            return values
        series = pd.Series(given).infer_objects()
        if schema.kind == "dates" and isinstance(given[0], str):
            series = pd.to_datetime(series, format="ISO8601")
        column = as_column(series, argument)
        numeric = column.dtype.kind in "biuf"
        if numeric and len(schema.levels) == 2 and not set(schema.levels) & {"0", "1"}:
            # Two levels may be called 0 and 1, as the report's note says.
            found = np.array([dict(enumerate(self.levels)).get(v, np.nan) for v in column.tolist()])
        elif numeric and schema.kind in ("dates", "durations"):
            found = np.asarray(column, dtype=float)
        else:
            found = schema.numbers(column, self.name)
        if self.levels and not (known := np.isin(found, self.levels)).all():
            raise ValueError(
                f"{argument}: '{self.name}' has no level {given[~known][0]!r}. Its levels are "
                f"{listed(self.texts(np.array(self.levels)), 20)}."
            )
        return found

    def texts(self, values: np.ndarray) -> list[str]:
        schema = self.source.schema
        if schema.kind in ("levels", "booleans"):
            return [label(each) for each in schema.column(values).tolist()]
        if any(factor.levels for factor in self.source.factors):
            return [label(each) for each in values.tolist()]
        return super().texts(values)

    @cached_property
    def _partners(self) -> list[str]:
        """The other columns that its terms read."""
        encoding, moved = self.source.encoding, (self.name, *self.excludes)
        names = (name for at in self.columns for name in encoding.sources_of(encoding.features[at]))
        return [name for name in dict.fromkeys(names) if name not in moved]


@dataclass(frozen=True)
class LevelLever(Lever):
    """One `level` of a column with several, which is 1 there and 0 at the base."""

    whole: SourceLever
    level: float

    @property
    def columns(self) -> list[int]:
        return self.whole.columns

    @property
    def leaves_some(self) -> bool:
        return self.whole.leaves_some

    @property
    def _partners(self) -> list[str]:
        return self.whole._partners

    @property
    def levels(self) -> tuple[float, ...]:
        return (0.0, 1.0)

    @cached_property
    def _values(self) -> Tensor:
        return (self.whole.source.values == self.level).to(torch.float64)

    def read(self, state: State) -> Tensor:
        return (self.whole.read(state) == self.level).to(state.phi)

    def encode(self, state: State, values: Tensor) -> Tensor:
        if ((values != 0) & (values != 1)).any():
            raise ValueError(
                f"'{self.name}' is 0 or 1. To give levels, pass term={self.whole.name!r}."
            )
        base = values.new_tensor(self.whole.levels[0])
        return self.whole.encode(state, torch.where(values == 1, self.level, base))
