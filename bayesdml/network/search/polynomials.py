"""Candidates that have no lower-order sign: many weak squares or products, and a triple product."""

import math
from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor

from bayesdml.network.groups import Group, input_unit
from bayesdml.network.keys import Key, Product, Shared
from bayesdml.network.search.gains import best, log_bayes_factor
from bayesdml.network.units import Activations, Unit

# Each keeps its unit within 200 weights, since a step is cubic in their number.
_MAX_SQUARES, _MAX_PAIRED = 200, 16
# Prior odds of 1 to 20 against a whole polynomial layer, and of 1 to 55 against any triple.
_SHARED_COST, _TRIPLE_COST = 3.0, 4.0


class Polynomials:
    """All squares under one prior scale, all pairs under another, and each pair times an input."""

    def __init__(
        self, activations: Activations, tame: Sequence[int], curved: Sequence[int]
    ) -> None:
        self.tame, self.lines = tame, activations.inputs[list(tame)]
        self.pairs = list(combinations(tame, 2)) if 2 < len(tame) <= _MAX_PAIRED else []
        squares = [(i, i) for i in curved] if 2 < len(curved) <= _MAX_SQUARES else []
        self.shared: dict[Shared, tuple[Unit, Tensor, Tensor]] = {}
        for key, pairs in (Shared.SQUARES, squares), (Shared.PRODUCTS, self.pairs):
            if pairs:
                unit = Unit("product", tuple(map(input_unit, zip(*pairs, strict=True))))
                centred = activations[unit] - activations[unit].mean(1, keepdim=True)
                self.shared[key] = unit, centred, centred.square()

    def propose(self, score: Tensor, spread: Tensor, taken: set[Key]) -> list[Group]:
        found = []
        for key, (unit, features, squared) in self.shared.items():
            if key not in taken:
                pull, noise = features @ score, squared @ spread
                # The strongest few are proposed alone, and must not speak for the rest.
                typical = (pull.square() / noise.clamp(min=1e-150)).quantile(2 / 3)
                pull = torch.minimum(pull.abs(), (4 * typical * noise).sqrt())
                gain, variance = log_bayes_factor(pull, noise)
                if gain > _SHARED_COST:
                    found.append(Group(unit, key, _SHARED_COST, float(variance)))
        return found + self._triple(score, spread, taken)

    def _triple(self, score: Tensor, spread: Tensor, taken: set[Key]) -> list[Group]:
        if not self.pairs:
            return []
        _, features, squared = self.shared[Shared.PRODUCTS]
        pull, noise = features @ (self.lines * score).T, squared @ (self.lines.square() * spread).T
        gain, variance = log_bayes_factor(pull[..., None], noise[..., None])
        cost = _TRIPLE_COST + math.log(math.comb(len(self.tame), 3))
        for flat in best(gain.flatten(), cost, 12):
            row, column = divmod(flat, len(self.tame))
            inputs = (*self.pairs[row], self.tame[column])
            key = Product(frozenset(inputs))
            if len(key.factors) == 3 and key not in taken:
                first, second, third = (input_unit([i]) for i in inputs)
                unit = Unit("product", (Unit("product", (first, second)), third))
                return [Group(unit, key, cost, float(variance[row, column]), inputs)]
        return []
