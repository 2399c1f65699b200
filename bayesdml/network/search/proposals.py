"""Propose hidden units for one parameter, from the gradient that the present network leaves.

A candidate is a shape (line, curve, kink, step) of a source, times a parent. Sources are inputs,
learnt directions and the fitted function itself, as in cascade correlation (Fahlman and Lebiere
1990); parents are 1, inputs and fitted parts, as in MARS (Friedman 1991).
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import on_host, take_rows
from bayesdml._util.threads import overlapping
from bayesdml.network.groups import Group, input_unit, score_without
from bayesdml.network.keys import Key, Levels, Product, Shared
from bayesdml.network.levels import factor_levels
from bayesdml.network.search.gains import Features, best, joint_gain, single_gain
from bayesdml.network.search.pairs import propose_steps, propose_surfaces
from bayesdml.network.search.polynomials import Polynomials
from bayesdml.network.search.ridges import propose_ridges
from bayesdml.network.search.rules import propose_rules
from bayesdml.network.search.screen import Screen
from bayesdml.network.search.shapes import Source, propose_shapes, to_bins
from bayesdml.network.units import Activations, Unit

# Arbitrary budgets, which keep a round's time free of the number of inputs. What a round leaves
# out, the next one can propose.
_MAX_PARENTS, _MAX_PARTNERS, _MAX_PAIR_INPUTS, _MAX_BENT_PRODUCTS = 8, 12, 64, 3
_NEW_LINES, _NEW_PAIRS = 12, 8
# Log prior odds against bending a fitted part. The whole fit costs more, since it was chosen to
# follow these outcomes.
_CASCADE_COST, _BENT_PRODUCT_COST = 4.5, 2.0
# A product that rests on fewer rows than this can take any value on the next row that reaches it.
_LEAST_SUPPORT = 8.0


def _of_lines(key: Product) -> bool:
    return all(isinstance(factor, int) for factor in key.factors)


class Search:
    """The candidates open to a parameter that may read the inputs `allowed`."""

    @overlapping
    def __init__(
        self,
        activations: Activations,
        allowed: Sequence[int],
        curved: Sequence[bool],
        heavy: Sequence[bool],
    ) -> None:
        self.activations = activations
        self.allowed = list(allowed)
        self.tame = [i for i in allowed if not heavy[i]]
        self.curved = [i for i in allowed if curved[i]]
        self._factors = factor_levels(activations.inputs, [i for i in self.tame if not curved[i]])
        self._dummies = {i for levels in self._factors for i in levels}
        self._tame_lines = Features(activations.lines(self.tame))
        self._polynomials = Polynomials(self._tame_lines, self.tame, self.curved)
        self._singles: dict[int, Unit] = {}
        self._supported: dict[Unit, np.ndarray] = {}
        self._lines = Features(activations.lines(self.allowed))
        self._bins = to_bins(activations.lines(self.curved))
        self._main_cost = 0.5 * math.log(len(self.tame))

    def single(self, position: int) -> Unit:
        if position not in self._singles:
            self._singles[position] = input_unit([position])
        return self._singles[position]

    @overlapping
    @np.errstate(all="ignore")
    def propose(self, present: Sequence[Group], score: Tensor, spread: Tensor) -> list[Group]:
        """New groups, given each row's gradient and that gradient's variance, both (n,)."""
        activations, taken = self.activations, {group.key for group in present}
        # A unit with many weights under one scale hides the few of them that deserve their own.
        shared = [group for group in present if group.key in (Shared.LINES, Shared.PRODUCTS)]
        bare = score_without(shared, activations, score, spread)
        pull, noise = self._lines.test(bare, spread)
        found, interest = self._linear(pull, noise, taken)
        found += self._levels(pull, noise, taken)
        parents = self._parents(present)
        pairs, partners = self._pairs(parents, bare, spread, taken, interest)
        found += pairs

        # An input in use probably bends; any other pays for the search among them.
        active = {i for group in (*present, *found) for i in group.inputs}
        unused = 1.0 + 2 * self._main_cost
        sources = [Source(self.single(i), i, (i,), unused * (i not in active)) for i in self.curved]
        cascade = self._cascade(present)
        bins = torch.cat([self._bins, *(to_bins(activations[each.unit]) for each in cascade)])
        found += propose_shapes(activations, [None], sources + cascade, bins, score, spread, taken)

        rank = {position: i for i, position in enumerate(self.curved)}
        chosen = [rank[i] for i in partners if i in rank][:_MAX_PARTNERS]
        if parents and chosen:
            near = [sources[i]._replace(cost=2.0 + unused) for i in chosen]
            bins = take_rows(self._bins, chosen)
            found += propose_shapes(activations, parents, near, bins, score, spread, taken)
        found += self._polynomials.propose(score, spread, taken)
        strongest = sorted(present, key=lambda group: -group.variance)
        tame = set(self.tame)
        used = (i for group in strongest for i in group.inputs)
        ranked = [i for i in dict.fromkeys([*used, *partners]) if i in tame]
        return found + propose_ridges(activations, ranked, present, score, spread)

    @overlapping
    @np.errstate(all="ignore")
    def scan(self, present: Sequence[Group], score: Tensor, spread: Tensor) -> list[Group]:
        """Groups from the costlier searches, which need no part of them to be `present`."""
        activations, taken = self.activations, {group.key for group in present}
        # A product of lines imitates a rule or a surface, and would hide it.
        products = [g for g in present if isinstance(g.key, Product) and _of_lines(g.key)]
        score = score_without(products, activations, score, spread)
        tame, pull = set(self.tame), abs(self._lines.test(score, spread)[0])
        used = (i for g in sorted(present, key=lambda group: -group.variance) for i in g.inputs)
        # Steps and curves of an input with many values have more to find than a dummy's.
        others = sorted(zip(self.allowed, pull.tolist(), strict=True), key=lambda each: -each[1])
        curved = set(self.curved)
        order = [*used, *(i for i, _ in others if i in curved), *(i for i, _ in others)]
        ranked = [i for i in dict.fromkeys(order) if i in tame]
        if len(ranked) < 2:
            return []
        bent, screen = [i for i in ranked if i in curved], Screen(activations, ranked)
        return [
            *propose_steps(activations, screen, score, spread, taken),
            *propose_surfaces(activations, bent, screen.rows, score, spread, taken),
            *propose_rules(activations, screen, score, spread, taken),
            *propose_ridges(activations, bent, present, score, spread, waves=True),
        ]

    def _linear(
        self, pull: np.ndarray, noise: np.ndarray, taken: set[Key]
    ) -> tuple[list[Group], np.ndarray]:
        """Single inputs, and all inputs under one shared scale for many weak effects."""
        gain, variance = single_gain(pull, noise)
        cost = 1.0 + 2 * self._main_cost
        found = [
            Group(self.single(i), i, cost, float(variance[k]), (i,))
            for k in best(gain, cost, _NEW_LINES)
            if (i := self.allowed[k]) not in taken
        ]
        # Inputs just proposed alone must not make the whole layer look worthwhile.
        strong = {group.key for group in found} | taken
        tame = set(self.tame) - strong - self._dummies
        weak = [k for k, i in enumerate(self.allowed) if i in tame]
        # With a weight for every row they would fit the noise, whose scale then collapses.
        if Shared.LINES not in taken and 1 < len(weak) < self.activations.inputs.shape[1]:
            shared, scale = joint_gain(pull[weak], noise[weak])
            if shared > 0:
                lines = input_unit(i for i in self.tame if i not in self._dummies)
                found.append(Group(lines, Shared.LINES, 0.0, float(scale)))
        return found, gain

    def _levels(self, pull: np.ndarray, noise: np.ndarray, taken: set[Key]) -> list[Group]:
        """Each factor's levels, under a scale of their own."""
        found, place = [], {i: k for k, i in enumerate(self.allowed)}
        for levels in self._factors:
            if (key := Levels(levels[0])) not in taken:
                at = [place[i] for i in levels]
                gain, variance = joint_gain(pull[at], noise[at])
                if gain > 0:
                    found.append(Group(input_unit(levels), key, 0.0, float(variance)))
        return found

    def _parents(self, present: Sequence[Group]) -> list[Group]:
        """The strongest fitted parts and the inputs behind them, standardised."""
        parents: dict[Key, Group] = {}
        for group in sorted(present, key=lambda group: -group.variance):
            if not isinstance(group.key, int) and len(group.inputs) < 3:
                parents[group.key] = replace(group, unit=self._standardised([group]))
            for i in set(group.inputs) & set(self.tame):
                parents.setdefault(i, Group(self.single(i), i, 0.0, 0.0, (i,)))
            if len(parents) >= _MAX_PARENTS:
                break
        return list(parents.values())

    def _pairs(
        self,
        parents: list[Group],
        score: Tensor,
        spread: Tensor,
        taken: set[Key],
        interest: np.ndarray,
    ) -> tuple[list[Group], list[int]]:
        """Products with one input, and the inputs ranked by their promise as partners."""
        tame = set(self.tame)
        ranked = [self.allowed[k] for k in (-interest).argsort(stable=True).tolist()]
        active = {parent.key for parent in parents}
        others = [i for i in ranked if i in tame and i not in active][:_MAX_PAIR_INPUTS]
        left = parents + [Group(self.single(i), i, 0.0, 0.0, (i,)) for i in others]
        fitted = (self.activations[each.unit].float() for each in parents)
        factors = Features(torch.cat([*fitted, self.activations.lines(others).float()]))
        gain, variance = single_gain(*self._tame_lines.test(score, spread, factors))
        gain *= self._has_support([each.unit for each in left], factors)
        # A rare level's dummy is nearly constant, so its product with a part of many weights could
        # stand in for that part and pay for none of them.
        for row, parent in enumerate(parents):
            if not parent.inputs:
                gain[row, [k for k, i in enumerate(self.tame) if i in self._dummies]] = 0.0
        cost = 2.0 + 3 * self._main_cost
        found: list[Group] = []
        for flat in best(gain, cost, 4 * _NEW_PAIRS):
            row, column = divmod(flat, len(self.tame))
            parent, i = left[row], self.tame[column]
            key = Product(frozenset([parent.key, i]))
            if i not in parent.inputs and key not in taken and len(found) < _NEW_PAIRS:
                taken.add(key)
                unit = Unit("product", (parent.unit, self.single(i)))
                found.append(
                    Group(unit, key, cost, float(variance[row, column]), (*parent.inputs, i))
                )
        involved = [i for parent in parents for i in parent.inputs]
        promising = [self.tame[k] for k in (-gain.max(0)).argsort(stable=True).tolist()]
        return found, list(dict.fromkeys(involved + promising))

    def _has_support(self, units: list[Unit], factors: Features) -> np.ndarray:
        """Whether each product f of a unit and a tame input has enough rows, as (Σf²)²/Σf⁴."""
        if new := [k for k, unit in enumerate(units) if unit not in self._supported]:
            left, right = take_rows(factors.squares, new), self._tame_lines.squares
            second, fourth = on_host(left @ right.T), on_host(left.square() @ right.square().T)
            enough = second * second > _LEAST_SUPPORT * fourth
            self._supported.update(zip((units[k] for k in new), enough, strict=True))
        return np.array([self._supported[unit] for unit in units])

    def _cascade(self, present: Sequence[Group]) -> list[Source]:
        """The fitted function, once it is more than one unit of named inputs, and its products."""
        products = [group for group in present if isinstance(group.key, Product)]
        # A shape of a product of steps is that product again, at a lower cost.
        products = [g for g in products if len(set(self.activations[g.unit][0, :200].tolist())) > 4]
        products.sort(key=lambda group: -group.variance)
        sources = [
            Source(self._standardised([group]), group.key, group.inputs, _BENT_PRODUCT_COST)
            for group in products[:_MAX_BENT_PRODUCTS]
        ]
        if len(present) > 1 or (present and not present[0].inputs):
            unit = self._standardised(present)
            sources.append(Source(unit, unit, (), _CASCADE_COST))
        return sources

    def _standardised(self, groups: Sequence[Group]) -> Unit:
        weights = [group.weights for group in groups if group.weights is not None]
        return self.activations.standardised(tuple(g.unit for g in groups), torch.cat(weights))
