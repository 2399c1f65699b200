"""Remove each unit's effect from a likelihood, without ever building dummies."""

from bayesdml.absorption.linear import LinearEffects, linearise
from bayesdml.absorption.profile import AbsorbedLoss, effect_positions
from bayesdml.absorption.solution import Solution
from bayesdml.absorption.system import UnitSystem, unit_effects, within
from bayesdml.absorption.units import Units

__all__ = [
    "AbsorbedLoss",
    "LinearEffects",
    "Solution",
    "UnitSystem",
    "Units",
    "effect_positions",
    "linearise",
    "unit_effects",
    "within",
]
