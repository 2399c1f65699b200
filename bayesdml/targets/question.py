"""Turn one short function into a target that users can build before they have a fit."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Concatenate, ParamSpec

from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, State, Subject, Target

Arguments = ParamSpec("Arguments")

# A subject, or a function from the factory's arguments to those of the targets among them.
About = Subject | Callable[[Mapping[str, Any]], frozenset[Subject]]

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

    def rows(self, part: slice | Tensor) -> State:
        return State(self.problem, self.state.phi[part], self.state.rows.take(part), part)


@dataclass(frozen=True, eq=False, repr=False)
class Question(Target):
    """A call of a target's factory, kept until there is a fit to put it to."""

    factory: Callable[..., Target]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    about: About

    @property
    def subjects(self) -> frozenset[Subject]:
        if isinstance(self.about, Subject):
            return frozenset({self.about})
        given = inspect.signature(self.factory).bind(*self.args, **self.kwargs)
        given.apply_defaults()
        return self.about(given.arguments)

    @property
    def name(self) -> str:
        return self.factory.__name__

    def estimand(self, state: State, inverse_curvature: Tensor | None) -> Estimand:
        define = inspect.unwrap(self.factory)
        return define(Context(state, inverse_curvature), *self.args, **self.kwargs)

    def __repr__(self) -> str:
        named = (f"{name}={_shown(value)}" for name, value in self.kwargs.items())
        return f"{self.factory.__name__}({', '.join([*map(_shown, self.args), *named])})"


def question(
    define: Callable[Concatenate[Context, Arguments], Estimand],
    about: About = Subject.THETA,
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
        return Question(factory, args, kwargs, about)

    factory.__signature__ = signature  # type: ignore[attr-defined]
    FACTORIES[define.__name__] = factory
    return factory


def question_about(
    about: About,
) -> Callable[[Callable[Concatenate[Context, Arguments], Estimand]], Callable[Arguments, Target]]:
    """`question` for a target that is not about θ as written."""
    return lambda define: question(define, about)


def _shown(value: Any) -> str:
    return value.__name__ if inspect.isfunction(value) else repr(value)
