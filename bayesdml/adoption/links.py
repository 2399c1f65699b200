"""The scale on which trends are parallel, for each family that models only a mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesdml._util.wording import listed
from bayesdml.families import Family

Map = Callable[[np.ndarray], np.ndarray]

# A mean on its bound gets the index of one this near, where the formulas have reached their limits.
_NEAR_ZERO, _NEAR_ENDS = 1e-100, 1e-12


@dataclass(frozen=True)
class Link:
    """The `mean` h(η), its inverse `index`, and log h′(η).

    Attributes:
        scale: What the index is, for labels.
        bounds: The means that have no index.
        cancels: A unit's own level drops out of a comparison of its periods.
    """

    scale: str
    mean: Map
    index: Map
    log_slope: Map
    bounds: tuple[float, ...]
    cancels: bool


def _inside(mean: np.ndarray) -> np.ndarray:
    return np.clip(mean, _NEAR_ENDS, 1 - _NEAR_ENDS)


IDENTITY = Link("mean", np.asarray, np.asarray, np.zeros_like, (), cancels=True)
LOG = Link(
    "log mean",
    np.exp,
    lambda mean: np.log(np.maximum(mean, _NEAR_ZERO)),
    np.asarray,
    (0.0,),
    cancels=True,
)
_LOGIT = Link(
    "log odds",
    special.expit,
    lambda mean: special.logit(_inside(mean)),
    lambda eta: special.log_expit(eta) + special.log_expit(-eta),
    (0.0, 1.0),
    cancels=False,
)
_PROBIT = Link(
    "probit index",
    special.ndtr,
    lambda mean: special.ndtri(_inside(mean)),
    lambda eta: -(np.square(eta) + np.log(2 * np.pi)) / 2,
    (0.0, 1.0),
    cancels=False,
)
_LINKS = {
    "normal": IDENTITY,
    "poisson": LOG,
    "logit": _LOGIT,
    "probit": _PROBIT,
    "fractional_logit": _LOGIT,
    "fractional_probit": _PROBIT,
}


def link_of(family: Family) -> Link:
    if not family.builtin or family.name not in _LINKS:
        raise ValueError(
            f"Difference-in-differences has no family '{family.name}'. It models only the mean, so "
            "the family just sets the scale on which trends are parallel: 'poisson' suits any "
            f"outcome that is never negative, however dispersed. Valid families: {listed(_LINKS)}."
        )
    return _LINKS[family.name]
