"""One simulated data set, with the answers that a fit to it should find."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A rival's answer. Its interval is the normal one."""

    estimate: float
    se: float


@dataclass(frozen=True, eq=False)
class Sample:
    """What a data-generating function returns to `simulation_study`.

    Attributes:
        arguments: Keywords for `fit`: `y`, `t` and `x`, or `formula` and `data`, with `family` and
            any others.
        truth: The true values, by target name or, where a target has several terms, by
            `(target, term)`. Rows of the comparison that have no entry are not scored.
        reference: Rival methods on the same data, by name. Each maps keys like those of `truth`
            to `(estimate, se)`.
        effects: True values of θ(x) for every row, by column of `fit.theta()`.
    """

    arguments: Mapping[str, Any] = field(repr=False)
    truth: Mapping[Any, float]
    reference: Mapping[str, Mapping[Any, tuple[float, float]]] = field(default_factory=dict)
    effects: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
