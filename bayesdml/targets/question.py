"""Turn one short function into a target that users can build before they have a fit."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Concatenate, ParamSpec

import numpy as np
from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, State, Target

Arguments = ParamSpec("Arguments")

FACTORIES: dict[str, Callable[..., Target]] = {}

_PROBE_ROWS = 2_000


@dataclass(frozen=True)
class Context:
    """What a target may read when it binds: the two arguments of `Target.estimand`."""

    state: State
    inverse_curvature: Tensor | None

    @property
    def problem(self) -> Problem:
        return self.state.problem

    def bind(self, target: Target) -> Estimand:
        return target.estimand(self.state, self.inverse_curvature)

    def width(self, estimand: Estimand) -> int:
        """The number of its moments."""
        return estimand.moments(self.rows(slice(0, 2))).shape[-1]

    def constant_terms(self, estimand: Estimand) -> list[str]:
        """The terms that the model makes the same in every row."""
        constant = self.problem.wiring.constant
        if estimand.finish is not None or not constant:
            return []
        state = self.rows(slice(0, self.problem.n, max(self.problem.n // _PROBE_ROWS, 1)))
        # Each fold has its own estimate of a constant, which is not heterogeneity.
        phi = state.phi.clone()
        phi[:, constant] = phi[0, constant]
        low, high = estimand.moments(replace(state, phi=phi)).aminmax(dim=0)
        return list(compress(estimand.terms, (high - low <= 1e-9 * high.abs()).tolist()))

    def for_breakdown(self, estimand: Estimand) -> Estimand:
        """With a note on any terms whose breakdown would show an assumption as a finding."""
        if not (terms := self.constant_terms(estimand)):
            return estimand
        note = (
            f"The model holds {listed(terms)} constant, so it is the same for all covariates by "
            "assumption, and these rows are no evidence of that."
        )
        return replace(estimand, notes=(*estimand.notes, note))

    def rows(self, part: slice) -> State:
        return State(self.problem, self.state.phi[part], self.state.rows.take(part), part)


@dataclass(frozen=True, eq=False, repr=False)
class Question(Target):
    """A call of a target's factory, kept until there is a fit to put it to."""

    factory: Callable[..., Target]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def estimand(self, state: State, inverse_curvature: Tensor | None) -> Estimand:
        define = inspect.unwrap(self.factory)
        return define(Context(state, inverse_curvature), *self.args, **self.kwargs)

    def __repr__(self) -> str:
        named = (f"{name}={_shown(value)}" for name, value in self.kwargs.items())
        return f"{self.factory.__name__}({', '.join([*map(_shown, self.args), *named])})"


def question(
    define: Callable[Concatenate[Context, Arguments], Estimand],
) -> Callable[Arguments, Target]:
    """Replace `define(fitted, ...)` by a factory that takes the remaining arguments."""
    _, *parameters = inspect.signature(define).parameters.values()
    signature = inspect.Signature(parameters, return_annotation=Target)

    @functools.wraps(define)
    def factory(*args: Any, **kwargs: Any) -> Target:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            valid = ", ".join(signature.parameters) or "none"
            raise TypeError(
                f"Target '{define.__name__}': {error}. Its arguments: {valid}."
            ) from None
        return Question(factory, args, kwargs)

    factory.__signature__ = signature  # type: ignore[attr-defined]
    FACTORIES[define.__name__] = factory
    return factory


def finite_numbers(values: Any, argument: str) -> np.ndarray:
    """One number or a flat sequence of distinct ones, as an array (G,)."""
    try:
        array = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        raise TypeError(f"{argument} must be a number or numbers; got {values!r}.") from None
    if array.ndim != 1 or not len(array) or not np.isfinite(array).all():
        raise ValueError(f"{argument} must be finite numbers in a flat sequence; got {values!r}.")
    if len(np.unique(array)) < len(array):
        raise ValueError(f"{argument} must not repeat a value; got {values!r}.")
    return array


def finite_number(value: Any, argument: str) -> float:
    array = finite_numbers(value, argument)
    if len(array) != 1:
        raise ValueError(f"{argument} must be one number; got {len(array)}.")
    return float(array[0])


def number_labels(values: np.ndarray) -> list[str]:
    """The shortest texts, from four digits, that tell the values apart."""
    for digits in range(4, 18):
        texts = [f"{float(f'{value:.{digits}g}'):.15g}" for value in values]
        if len(set(texts)) == len(texts):
            break
    return texts


def _shown(value: Any) -> str:
    return value.__name__ if inspect.isfunction(value) else repr(value)
