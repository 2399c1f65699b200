"""Targets by name, and whatever else may stand for one."""

import re
from collections.abc import Callable

from bayesdml.estimand import Target
from bayesdml.targets.question import FACTORIES, About
from bayesdml.targets.user import UserFunction, custom

Wanted = str | Target | UserFunction | Callable[[], Target]

_NAMES = (
    "slope",
    "ate",
    "ame",
    "att",
    "overlap",
    "combinations",
    "late",
    "compliers",
    "mean_outcome",
    "mean_index",
    "dose_response",
    "elasticity",
    "willingness_to_pay",
    "consumer_surplus",
)
_ALIASES = {"wtp": "willingness_to_pay"}


def as_target(wanted: Wanted) -> Target:
    """A name, a target, a factory that needs no arguments, or a function H(x, θ, γ)."""
    if isinstance(wanted, Target):
        return wanted
    if isinstance(wanted, str):
        name = re.sub(r"[\s_-]+", "_", wanted.strip().lower())
        name = _ALIASES.get(name, name)
        if name in _NAMES:
            return FACTORIES[name]()
        problem = f"Unknown target {wanted!r}"
        if name in FACTORIES:
            problem = f"Target {wanted!r} takes arguments: pass bayesdml.targets.{name}(...)"
        raise ValueError(f"{problem}. Valid names: {', '.join([*_NAMES, *_ALIASES])}.")
    if not callable(wanted):
        raise TypeError(
            "A target is a name, an object from bayesdml.targets or a function H(x, theta, gamma); "
            f"got {type(wanted).__name__}. Pass several targets as separate arguments."
        )
    if wanted in FACTORIES.values():
        return wanted()  # type: ignore[call-arg, return-value]
    return custom(wanted)  # type: ignore[arg-type]


def those_of(*parameters: str) -> About:
    """For `question_about`: the subjects of the targets passed as these parameters."""
    return lambda given: frozenset().union(
        *(as_target(given[name]).subjects for name in parameters)
    )
