"""A family's declaration, and the look-up of one by name."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from .support import REAL, Support

# Labels of the index's scale that other modules act on.
OUTCOME = "outcome"
LATENT_OUTCOME = "latent outcome"
LOG_MEAN = "log mean"
LOG_MEAN_ABOVE_ZERO = "log mean above 0"
LOG_SCALE = "log scale"
UNKNOWN_LINK = "index"
PARAMETER = "parameter"

# Arguments of a family function that come from the data. Every other one is an index.
DATA_ARGUMENTS = ("spread", "trials", "available")


@dataclass(frozen=True)
class Family:
    """A Pyro function that returns the outcome's distribution, and the facts about it.

    Attributes:
        function: Takes `eta` and, by name, further indices, `spread`, `trials` and `available`.
            It samples its global parameters with `pyro.sample`.
        link: The label of the index's scale.
        quasi: The function is a criterion and not the outcome's law, so a posterior's width
            needs calibrating and its likelihood cannot be compared with another's.
        mean_only: The index's score is linear in y, so only the mean has to be right.
        affine: The index's Hessian is affine in y, so its expectation is its value at the mean.
        per_level: Each level of the outcome but the first has an index, and `eta` stacks them.
        options: Keyword arguments of `function`. `resolve(name, **options)` rebuilds a built-in.
        centre: What the distribution's `mean` is; `{option}` is filled in.
    """

    name: str
    function: Callable[..., Any]
    support: Support = REAL
    link: str = UNKNOWN_LINK
    quasi: bool = False
    mean_only: bool = False
    discrete: bool = False
    choice: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    builtin: bool = False
    affine: bool = False
    centre: str = "mean outcome"
    per_level: bool = False
    kind: ClassVar[str] = "family"

    @functools.cached_property
    def arguments(self) -> tuple[str, ...]:
        """The arguments of `function` that the likelihood has to supply."""
        return tuple(
            name
            for name, parameter in inspect.signature(self.function).parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and name not in self.options
            and (parameter.default is parameter.empty or name in ("eta", *DATA_ARGUMENTS))
        )

    @functools.cached_property
    def indices(self) -> tuple[str, ...]:
        """`eta`, then each further index; all have their own intercept and slopes."""
        return ("eta", *(a for a in self.arguments if a not in ("eta", *DATA_ARGUMENTS)))

    @property
    def has_levels(self) -> bool:
        """The outcome is one of several levels, and the treatments are the row's own."""
        return self.centre == "share" and not self.choice

    def index_names(self, levels: Sequence[str]) -> Sequence[str]:
        return levels[1:] if self.per_level else self.indices

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A built-in's function is hidden behind its factory, so it travels by name.
        if self.builtin:
            return functools.partial(resolve, self.name, **self.options), ()
        return super().__reduce_ex__(protocol)


@dataclass(frozen=True)
class Loss(Family):
    """A criterion ℓ(y, t, θ) of `theta_dim` parameters, with no index and no law of the outcome."""

    theta_dim: int = 1
    kind: ClassVar[str] = "loss"

    @functools.cached_property
    def arguments(self) -> tuple[str, ...]:
        return ()


BUILTINS: dict[str, Callable[..., Family]] = {}
_ALIASES = {"linear": "normal"}


def builtin(
    support: Support | Callable[..., Support], link: str, **facts: Any
) -> Callable[[Callable[..., Any]], Callable[..., Family]]:
    """Register a Pyro function as a family, and replace it by a factory that takes its options.

    The options are the function's keyword-only arguments. Where there are any, `support` is a
    function of them, which also refuses bad values.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Family]:
        name = function.__name__
        signature = inspect.Signature(
            [
                parameter.replace(kind=parameter.POSITIONAL_OR_KEYWORD)
                for parameter in inspect.signature(function).parameters.values()
                if parameter.kind is parameter.KEYWORD_ONLY
            ]
        )

        @functools.wraps(function)
        def make(*args: Any, **kwargs: Any) -> Family:
            try:
                given = signature.bind(*args, **kwargs)
            except TypeError as error:
                valid = ", ".join(signature.parameters) or "none"
                raise ValueError(f"Family '{name}': {error}. Its options: {valid}.") from None
            given.apply_defaults()
            options = {k: None if v is None else float(v) for k, v in given.arguments.items()}
            outcomes = support if isinstance(support, Support) else support(**options)
            return Family(name, function, outcomes, link, options=options, builtin=True, **facts)

        make.__signature__ = signature  # type: ignore[attr-defined]
        BUILTINS[name] = make
        return make

    return register


def resolve(family: str | Family | Callable[..., Any], **options: Any) -> Family:
    """Turn a name, a built-in's factory or a user's Pyro function into a `Family`."""
    if isinstance(family, Family):
        if not options:
            return family
        if family.builtin:
            return resolve(family.name, **{**family.options, **options})
        raise ValueError(f"Family '{family.name}' is already built and takes no further options.")
    if isinstance(family, str):
        name = re.sub(r"[\s_-]+", "_", family.strip().lower())
        name = _ALIASES.get(name, name)
        if name not in BUILTINS:
            valid = ", ".join(sorted([*BUILTINS, *_ALIASES]))
            raise ValueError(f"Unknown family '{family}'. Valid families: {valid}.")
        return BUILTINS[name](**options)
    if not callable(family):
        raise TypeError(
            f"family must be a name, a Family or a Pyro function, not {type(family).__name__}."
        )
    if family in BUILTINS.values():
        return family(**options)
    name = getattr(family, "__name__", "custom")
    arguments = inspect.signature(family).parameters
    if "eta" not in arguments:
        raise ValueError(
            f"Family '{name}' must take the index as an argument named 'eta', but it takes "
            f"({', '.join(arguments)}). Pass a function of (y, t, theta) as loss= instead."
        )
    return Family(name, family, choice="available" in arguments, options=options)


def from_loss(loss: Callable[[Tensor, Tensor, Tensor], Tensor], theta_dim: int) -> Loss:
    """A family from a twice-differentiable loss ℓ(y, t, θ).

    The loss sees y (n,), t (n,) for one treatment or else (n, D), and θ (n, theta_dim), and
    returns (n,). Its parameters are named "theta0", "theta1" and so on.
    """
    if not callable(loss):
        raise TypeError(f"loss must be a function of (y, t, theta), not {type(loss).__name__}.")
    if isinstance(theta_dim, bool) or not hasattr(theta_dim, "__index__") or theta_dim < 1:
        raise ValueError(
            f"theta_dim must be the loss's number of parameters, 1 or more; got {theta_dim!r}."
        )
    name = getattr(loss, "__name__", "loss")
    return Loss(name, loss, link=PARAMETER, quasi=True, theta_dim=int(theta_dim))
