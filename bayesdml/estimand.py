"""What a target is to the estimator: per-row moments H, and a smooth function of their means."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.core.problem import Problem
from bayesdml.families import Rows


@dataclass(frozen=True)
class State:
    """Some rows at some parameter values: all that H sees, in the data's own units.

    `phi` is (..., n, P). Leading axes are posterior draws or treatment nodes, and `part` says
    which of the problem's rows these are.
    """

    problem: Problem
    phi: Tensor
    rows: Rows
    part: slice | Tensor

    @cached_property
    def theta(self) -> Tensor:
        """θ(x), (..., n, terms)."""
        return self.problem.theta(self.phi)

    @cached_property
    def gamma(self) -> Mapping[str, Tensor]:
        """The global parameters by name, each (..., n)."""
        return self.problem.likelihood.natural(self.phi)

    @cached_property
    def t(self) -> Tensor:
        """The treatments, (..., n, D), or (..., n, J, K) for a choice."""
        return self.rows.t + self.problem.t_centre

    @cached_property
    def columns(self) -> pd.DataFrame:
        """The source columns of these rows."""
        part = self.part if isinstance(self.part, slice) else self.part.cpu().numpy()
        return self.problem.data.columns.iloc[part]

    @property
    def drawn(self) -> bool:
        """The treatments are nodes of their law, and not the observed ones."""
        return self.rows.t.ndim > self.problem.data.t.ndim

    def along(self, values: np.ndarray) -> Tensor:
        """Values (G,) on a new leading axis, ahead of the state's own."""
        return self.phi.new_tensor(values).view(-1, *[1] * (self.phi.ndim - 1))

    def at(self, t: Tensor) -> Rows:
        """These rows at other treatments, for the likelihood's methods."""
        return self.rows.at(t - self.problem.t_centre)

    def mean(self, t: Tensor | None = None) -> Tensor:
        """The mean outcome at `t`, or at the rows' own treatments."""
        return self.problem.likelihood.mean(self.phi, self.rows if t is None else self.at(t))


@dataclass(frozen=True, eq=False)
class OnGrid:
    """Moments that are one function at G `values` of a treatment, with E entries at each.

    `evaluate` takes the values on a new leading axis, and returns (G, ..., n, E).
    """

    evaluate: Callable[[State, Tensor], Tensor]
    values: np.ndarray

    def __call__(self, state: State) -> Tensor:
        return self.evaluate(state, state.along(self.values)).movedim(0, -2).flatten(-2)


@dataclass(frozen=True)
class Grid:
    """Where the terms of a curve lie: each has a value on the axis `name`, and a line's label."""

    name: str
    values: tuple[float, ...]
    lines: tuple[str, ...]

    @classmethod
    def of(cls, name: str, points: Iterable[tuple[float, str]]) -> "Grid":
        """From each term's value and line."""
        values, lines = zip(*points, strict=True)
        return cls(name, tuple(map(float, values)), lines)

    @property
    def points(self) -> list[tuple[float, str]]:
        return list(zip(self.values, self.lines, strict=True))


@dataclass(frozen=True)
class Estimand:
    """μ = finish(E[moments]), a vector with one entry per term.

    Attributes:
        moments: H, (..., n, M). Row i of it may depend on row i of the state alone.
        finish: From means (..., M) to values (..., terms), differentiable. None is the identity.
        scale: The units of the values, for the table.
        uses_treatment: H reads the observed T, so H_θ has to be averaged over T given X.
        simultaneous: Also report a band that covers all terms at once.
        bounds: The values that μ can take.
        extrapolated: The terms that ask about treatments outside the observed range, or about
            times past the follow-up.
        guards: Conditions without which μ is ill-defined.
        linear_in: What μ is a linear functional of, if anything; sensitivity bounds need that.
        grid: The terms' places, if they form curves.
        overwrites: The columns of T that H sets without reading, which spares some of that average.
        rough: `finish` has corners, so the delta method alone would understate its error.
    """

    name: str
    terms: tuple[str, ...]
    scale: str
    moments: Callable[[State], Tensor]
    finish: Callable[[Tensor], Tensor] | None = None
    uses_treatment: bool = True
    simultaneous: bool = False
    bounds: tuple[float, float] = (-float("inf"), float("inf"))
    extrapolated: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    guards: tuple["Guard", ...] = ()
    linear_in: Literal["mean", "index"] | None = None
    grid: Grid | None = None
    rough: bool = False
    overwrites: tuple[int, ...] = ()

    def values(self, means: Tensor) -> Tensor:
        return means if self.finish is None else self.finish(means)


@dataclass(frozen=True)
class Guard:
    """Refuse with `reason` unless each term of `estimand` is over `margin` errors from zero.

    `covers` gives, for each of those terms, the target's terms that depend on it; None is all.
    """

    estimand: Estimand
    margin: float
    reason: str
    covers: tuple[frozenset[str], ...] | None = None


class Subject(Enum):
    """What a target is about, which decides which of a fit's models answers it."""

    THETA = "θ(x) as the formula wrote it"
    DISTRIBUTION = "the outcome's distribution"
    MEAN = "the mean outcome"
    QUANTITY = "the mean of the quantity behind a transformed outcome"
    UNITS = "an average over absorbed effects, which removing them leaves open"


class Target(ABC):
    """A question to ask of a fit."""

    @property
    def subjects(self) -> frozenset[Subject]:
        return frozenset({Subject.THETA})

    @property
    def name(self) -> str:
        """What to call it before it is bound."""
        return type(self).__name__

    @abstractmethod
    def estimand(self, state: State, inverse_curvature: Tensor | None) -> Estimand:
        """Bind to a fit, or raise ValueError with the reason why it cannot answer.

        Args:
            state: All rows, at their out-of-fold parameters.
            inverse_curvature: Λ(x)⁻¹ of the varying parameters, (n, V, V), if any vary.
        """


@torch.no_grad()
def plug_in_values(estimand: Estimand, problem: Problem, phi: Tensor) -> Tensor:
    """The terms (R,) at each row's φ (n, P), with no correction."""
    share = problem.weights / problem.n
    parts = chunks(problem.n, len(estimand.terms) * phi.shape[1])
    states = (State(problem, phi[part], problem.rows.take(part), part) for part in parts)
    return estimand.values(
        torch.stack([share[s.part] @ estimand.moments(s) for s in states]).sum(0)
    )
