"""The hidden units that the treatment's model keeps whatever their evidence.

The estimate's bias is the product of that model's error and θ's, so whatever θ's network uses is
kept under a light penalty (the double selection of Belloni, Chernozhukov and Hansen 2014).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from bayesdml.network import Group, Shared, Unit, curve_group, input_unit
from bayesdml.network.keys import Key, Levels
from bayesdml.network.levels import factor_levels

# Least prior variances of a weight, in log odds or in the treatment's residual spread. What
# shrinkage takes from a level's effect on T comes back as bias, so levels are penalised least.
_SHARED_VARIANCE, _LINEAR_VARIANCE, _LEVEL_VARIANCE = 0.01, 0.005, 0.03
# A t-statistic of 5, from which the evidence moves each scale.
_START_VARIANCE = 25.0
# Budgets: each weight costs the estimate about a row's worth of precision, and a step is cubic.
_MAX_CURVES = 10
_ROWS_PER_LINE, _MAX_LINES = 10, 100
_ROWS_PER_LEVEL, _MAX_LEVELS = 4, 400


@dataclass(frozen=True)
class Covariates:
    """A network's `inputs` (d, n), and which of them may be bent or have a heavy tail."""

    inputs: Tensor
    curved: tuple[bool, ...]
    heavy: tuple[bool, ...]

    @cached_property
    def tame(self) -> list[int]:
        return [i for i, heavy in enumerate(self.heavy) if not heavy]

    @cached_property
    def factors(self) -> list[list[int]]:
        """The inputs of each factor with many levels."""
        return factor_levels(self.inputs, [i for i in self.tame if not self.curved[i]])

    def kept(self, outcome_groups: Sequence[Group], n: int) -> list[Group]:
        """θ's groups, curves of their inputs, and all lines and levels that n rows can bear."""
        # Where θ has an input's shape wrong, the error is another function of that input.
        active = dict.fromkeys(i for g in outcome_groups for i in g.inputs if self.curved[i])
        curves = [curve_group(i, "wiggly") for i in list(active)[:_MAX_CURVES]]
        groups = {
            group.key: replace(
                group, cost=-math.inf, variance=_START_VARIANCE, least_variance=_SHARED_VARIANCE
            )
            for group in (*outcome_groups, *curves)
        }
        dummies = {i for levels in self.factors for i in levels}
        lines = [i for i in self.tame if i not in dummies]
        if Shared.LINES not in groups and 0 < len(lines) <= min(n / _ROWS_PER_LINE, _MAX_LINES):
            groups[Shared.LINES] = _always(input_unit(lines), Shared.LINES, _LINEAR_VARIANCE)
        for levels in self.factors:
            if len(levels) <= min(n / _ROWS_PER_LEVEL, _MAX_LEVELS):
                key = Levels(levels[0])
                groups[key] = _always(input_unit(levels), key, _LEVEL_VARIANCE)
        return list(groups.values())


def _always(unit: Unit, key: Key, least_variance: float) -> Group:
    return Group(unit, key, -math.inf, _START_VARIANCE, (), None, least_variance)
