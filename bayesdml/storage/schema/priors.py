"""The priors that a file can hold, as a class name and the constructor's arguments."""

from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

_ARGUMENTS = {
    "Beta": ("concentration1", "concentration0"),
    "Cauchy": ("loc", "scale"),
    "Chi2": ("df",),
    "Exponential": ("rate",),
    "Gamma": ("concentration", "rate"),
    "Gumbel": ("loc", "scale"),
    "HalfCauchy": ("scale",),
    "HalfNormal": ("scale",),
    "InverseGamma": ("concentration", "rate"),
    "Kumaraswamy": ("concentration1", "concentration0"),
    "Laplace": ("loc", "scale"),
    "LogNormal": ("loc", "scale"),
    "Logistic": ("loc", "scale"),
    "Normal": ("loc", "scale"),
    "Pareto": ("scale", "alpha"),
    "StudentT": ("df", "loc", "scale"),
    "Uniform": ("low", "high"),
    "Weibull": ("scale", "concentration"),
}


def describe_prior(prior: Distribution) -> tuple[str, tuple[Tensor, ...]]:
    """Refuses a subclass too, since its density may differ from its namesake's."""
    name = type(prior).__name__
    classes = (getattr(dist, name, None), getattr(torch.distributions, name, None))
    if name not in _ARGUMENTS or type(prior) not in classes:
        raise ValueError(
            f"A prior of class {name} cannot be saved, because a file holds no code. Refit with "
            f"one of Pyro's or torch's {', '.join(_ARGUMENTS)}."
        )
    return name, tuple(getattr(prior, argument) for argument in _ARGUMENTS[name])


def build_prior(name: str, arguments: Sequence[Tensor]) -> Distribution:
    """Raises KeyError for a class that is not listed."""
    keywords = dict(zip(_ARGUMENTS[name], arguments, strict=True))
    return getattr(dist, name)(**keywords)
