"""Weak instruments: a target's range over the slopes that the robust test accepts."""

import math

import numpy as np

from bayesdml.core.problem import Problem
from bayesdml.debias.sampling import critical_value
from bayesdml.debias.strength import Strength
from bayesdml.estimand import Estimand, plug_in_values

_POINTS = 9
# A term that the slope moves by less than this share of its error does not depend on it.
_UNAFFECTED = 0.05


def robust_limits(
    problem: Problem,
    strength: Strength,
    estimand: Estimand,
    se: np.ndarray,
    level: float,
) -> np.ndarray:
    """Lower and upper limits (2, R), NaN for a term that keeps its usual interval.

    The part of a term's error `se` that is not the slope's joins the range in quadrature.
    """

    def at(delta: float) -> np.ndarray:
        phi = strength.phi + delta * strength.direction
        return plug_in_values(estimand, problem, phi).cpu().numpy()

    several = len(problem.data.endogenous) > 1
    step = 0.01 * strength.error
    moved = np.abs(at(step) - at(-step)) / (2 * step) * strength.error
    low, high = strength.accepted(level)
    limits = np.array([[-math.inf], [math.inf]]).repeat(len(se), 1)
    if math.isfinite(low):
        values = np.array([at(delta) for delta in np.linspace(low, high, _POINTS)])
        ends, centre = np.array([values.min(0), values.max(0)]), values[_POINTS // 2]
        rest = critical_value(strength.freedom, level) ** 2 * (se**2 - moved**2).clip(0)
        bounded = centre + np.sqrt((ends - centre) ** 2 + rest) * [[-1], [1]]
        limits = np.where(np.isfinite(bounded), bounded, limits)
    return np.where(several | ~(moved <= _UNAFFECTED * se), limits, np.nan)
