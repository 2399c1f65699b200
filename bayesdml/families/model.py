"""A family as a function of its inputs: the one place where the family's function is called."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.transforms import Transform

from .autodiff import row_hessians
from .family import Family
from .handlers import AnswerSamples, unvalidated
from .layout import Layout
from .rows import Rows


@dataclass(frozen=True)
class Global:
    """A parameter that the family samples itself.

    Attributes:
        prior: In natural units.
        transform: From the real line to the prior's support, elementwise.
        follows_spread: The prior scales with the outcome, so the parameter is in y's units.
    """

    name: str
    prior: dist.Distribution
    transform: Transform
    follows_spread: bool = False


@dataclass(frozen=True)
class Model:
    """The outcome's law given the inputs: the indices, then the free globals unconstrained."""

    family: Family
    layout: Layout
    globals: tuple[Global, ...]
    fixed: Mapping[str, float]
    spread: Tensor

    def natural(self, unconstrained: Sequence[Tensor], like: Tensor) -> dict[str, Tensor]:
        free = {g.name: g.transform(u) for g, u in zip(self.globals, unconstrained, strict=True)}
        return free | {name: like.new_tensor(v).expand_as(like) for name, v in self.fixed.items()}

    def law(self, inputs: Sequence[Tensor], rows: Rows) -> Any:
        """The uncensored distribution that the family returns. Use it under `unvalidated`."""
        count = self.layout.index_count
        values = self.natural(inputs[count:], inputs[0])
        return call_family(self.family, inputs[:count], rows, self.spread, lambda k, _: values[k])

    def loss(self, inputs: Sequence[Tensor], rows: Rows) -> Tensor:
        return -log_likelihood(self.law(inputs, rows), rows.outcome, rows.censored)

    def derivatives(
        self, inputs: Sequence[Tensor], rows: Rows, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, with its gradient and Hessian in the first `count` inputs."""
        return row_hessians(lambda u: self.loss([*u, *inputs[count:]], rows), inputs[:count])


def call_family(
    family: Family,
    indices: Sequence[Tensor],
    rows: Rows,
    spread: Tensor,
    answer: Callable[[str, Any], Tensor],
) -> Any:
    """Call the Pyro function with the arguments that it names, answering its samples."""
    supplied: dict[str, Tensor | None] = {"spread": spread, "trials": rows.trials}
    if family.choice:
        eta, available = torch.stack(list(indices), -1), rows.available
        if available is None:
            available = torch.ones_like(eta, dtype=torch.bool)
        supplied.update(eta=eta, available=available)
    elif family.per_level:
        supplied.update(eta=torch.stack(list(indices), -1))
    else:
        supplied.update(zip(family.indices, indices, strict=True))
    if "trials" in family.arguments and rows.trials is None:
        raise ValueError(f"Family '{family.name}' needs trials=, each row's number of trials.")
    with unvalidated(), AnswerSamples(answer):
        return family.function(**{k: supplied[k] for k in family.arguments}, **family.options)


def log_likelihood(law: Any, y: Tensor, censored: Tensor | None) -> Tensor:
    """The log density, or log P(Y > y) on right-censored rows."""
    with unvalidated():
        if censored is None:
            return law.log_prob(y)
        return torch.where(censored, log_survival(law, y), law.log_prob(y))


def log_survival(law: Any, y: Tensor) -> Tensor:
    """log P(Y > y). Raises NotImplementedError if the law has no distribution function."""
    if hasattr(law, "log_survival"):
        return law.log_survival(y)
    return (-law.cdf(y)).log1p()


class Observed(dist.TorchDistribution):
    """A law as the data show it: censored rows contribute their survival probability."""

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012 (torch declares it per instance)
    support = constraints.real  # `bind` has already checked the outcomes

    def __init__(self, law: Any, censored: Tensor | None, like: Tensor) -> None:
        self.law, self.censored, self._dtype = law, censored, like.dtype
        super().__init__(like.shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        return log_likelihood(self.law, value, self.censored)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        try:
            with unvalidated():
                return self.law.sample(torch.Size(sample_shape)).to(self._dtype)
        except NotImplementedError:
            raise ValueError(
                f"Simulating needs a `sample` method, and {type(self.law).__name__} has none."
            ) from None
