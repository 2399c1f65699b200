"""Candidates that have no lower-order sign: many weak squares or products, and a triple product."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from torch import Tensor

from bayesdml._util.runtime import take_rows
from bayesdml.network.groups import Group, input_unit
from bayesdml.network.keys import Key, Product, Shared
from bayesdml.network.search.gains import TINY, Features, best, joint_gain, single_gain
from bayesdml.network.units import Unit

# Each keeps its unit within 200 weights, since a step is cubic in their number.
_MAX_SQUARES, _MAX_PAIRED = 200, 16
# Prior odds of 1 to 20 against a whole polynomial layer, and of 1 to 55 against any triple.
_SHARED_COST, _TRIPLE_COST = 3.0, 4.0


class Polynomials:
    """All squares under one prior scale, all pairs under another, and each pair times an input."""

    def __init__(self, lines: Features, tame: Sequence[int], curved: Sequence[int]) -> None:
        """`lines` holds the `tame` inputs, among which are the `curved` ones."""
        self.tame, self.lines, place = tame, lines, {i: k for k, i in enumerate(tame)}
        self.pairs = list(combinations(tame, 2)) if 2 < len(tame) <= _MAX_PAIRED else []
        squares = [(i, i) for i in curved] if 2 < len(curved) <= _MAX_SQUARES else []
        self.shared: dict[Shared, tuple[Unit, Features]] = {}
        for key, pairs in (Shared.SQUARES, squares), (Shared.PRODUCTS, self.pairs):
            if pairs:
                ends = list(zip(*pairs, strict=True))
                unit = Unit("product", tuple(map(input_unit, ends)))
                first, second = (take_rows(lines.values, [place[i] for i in end]) for end in ends)
                values = first.mul_(second)
                self.shared[key] = unit, Features(values.sub_(values.mean(1, keepdim=True)))

    def propose(self, score: Tensor, spread: Tensor, taken: set[Key]) -> list[Group]:
        found = []
        for key, (unit, features) in self.shared.items():
            if key not in taken:
                pull, noise = features.test(score, spread)
                # The strongest few are proposed alone, and must not speak for the rest.
                ratios = np.sort(pull * pull / np.maximum(noise, TINY))
                typical = np.interp((len(ratios) - 1) * 2 / 3, range(len(ratios)), ratios)
                gain, variance = joint_gain(
                    np.minimum(abs(pull), np.sqrt(4 * typical * noise)), noise
                )
                if gain > _SHARED_COST:
                    found.append(Group(unit, key, _SHARED_COST, float(variance)))
        return found + self._triple(score, spread, taken)

    def _triple(self, score: Tensor, spread: Tensor, taken: set[Key]) -> list[Group]:
        if not self.pairs:
            return []
        _, products = self.shared[Shared.PRODUCTS]
        gain, variance = single_gain(*products.test(score, spread, self.lines))
        cost = _TRIPLE_COST + math.log(math.comb(len(self.tame), 3))
        for flat in best(gain, cost, 12):
            line, pair = divmod(flat, len(self.pairs))
            inputs = (*self.pairs[pair], self.tame[line])
            key = Product(frozenset(inputs))
            if len(key.factors) == 3 and key not in taken:
                first, second, third = (input_unit([i]) for i in inputs)
                unit = Unit("product", (Unit("product", (first, second)), third))
                return [Group(unit, key, cost, float(variance[line, pair]), inputs)]
        return []
