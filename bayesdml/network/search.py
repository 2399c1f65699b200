"""Propose hidden units for one parameter, from the gradient that the present network leaves.

A candidate is a shape (line, curve, kink, step) of a source, times a parent. Sources are inputs,
learnt directions and the fitted function itself, as in cascade correlation (Fahlman and Lebiere
1990); parents are 1, inputs and fitted parts, as in MARS (Friedman 1991). All candidates are
scored at once from histograms of the gradient, by the log Bayes factor of a robust score test.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from bayesdml.network.units import GRID, Activations, Unit, curve_tables, grid_position

_BINS = 73
_MAX_PARENTS = 8
_MAX_PARTNERS = 12
_MAX_PAIR_INPUTS = 64
_NEW_LINES, _NEW_PAIRS, _NEW_SHAPES = 12, 3, 5
_SHAPES = ("smooth", "wiggly", "fine", "kink", "step")
# Log prior odds against each shape; kinks and steps pay for the search over their position.
_SHAPE_COST = (0.5, 2.5, 4.0, 4.0, 6.5)
# Screening ignores overlap with present units, which hides part of a candidate's worth.
_OPTIMISM = 1.3


@dataclass(frozen=True)
class Group:
    """A unit in the output layer, whose weights share the prior N(0, variance)."""

    unit: Unit
    key: Hashable
    cost: float
    variance: float
    inputs: tuple[int, ...] = ()
    weights: Tensor | None = None
    least_variance: float = 0.0


def curve_group(position: int, shape: str) -> Group:
    """One family of curves of one input, under the key that the search would give it."""
    unit = Unit("curves", (Unit("inputs", values=torch.tensor([position])),), curve_tables()[shape])
    return Group(unit, (None, position, shape, 0), 0.0, 1.0, (position,))


class Search:
    """The candidates open to a parameter that may read the inputs `allowed`."""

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
        self.dense = Unit("inputs", values=torch.tensor(self.tame))
        self._singles: dict[int, Unit] = {}
        self._lines = activations.inputs[self.allowed]
        self._bins = _bin(activations.inputs[self.curved])
        self._main_cost = 0.5 * math.log(len(self.tame))

    def single(self, position: int) -> Unit:
        if position not in self._singles:
            self._singles[position] = Unit("inputs", values=torch.tensor([position]))
        return self._singles[position]

    def propose(self, present: Sequence[Group], score: Tensor, spread: Tensor) -> list[Group]:
        """New groups, given each row's gradient and that gradient's variance, both (n,)."""
        taken = {group.key for group in present}
        found, interest = self._linear(score, spread, taken)
        parents = self._parents(present)
        pairs, partners = self._pairs(parents, score, spread, taken, interest)
        found += pairs

        sources = [(self.single(i), i, (i,)) for i in self.curved]
        learnt = self._learnt_sources(present, score)
        bins = torch.cat([self._bins, *(_bin(self.activations[each[0]]) for each in learnt)])
        active = {i for group in (*present, *found) for i in group.inputs}
        costs = [self._source_cost(name, active) for _, name, _ in sources + learnt]
        shapes = self._shapes([None], sources + learnt, costs, bins, score, spread, taken)
        rank = {position: i for i, position in enumerate(self.curved)}
        chosen = [rank[i] for i in partners if i in rank][:_MAX_PARTNERS]
        if parents and chosen:
            near = [sources[i] for i in chosen]
            costs = [3.0 + 2 * self._main_cost] * len(near)
            shapes += self._shapes(parents, near, costs, self._bins[chosen], score, spread, taken)
        return found + shapes

    def _source_cost(self, name: Hashable, active: set[int]) -> float:
        """Log prior odds against a shape of this source. An input in use probably bends."""
        if isinstance(name, int):
            return 0.0 if name in active else 1.0 + 2 * self._main_cost
        # A direction fitted to this gradient flatters itself by about one per input.
        return 4.5 + (1.5 * len(self.tame) if name == "direction" else 0.0)

    def _linear(
        self, score: Tensor, spread: Tensor, taken: set[Hashable]
    ) -> tuple[list[Group], Tensor]:
        """Single inputs, and all inputs under one shared scale for many weak effects."""
        pull, noise = self._lines @ score, self._lines.square() @ spread
        gain, variance = _gain(pull[:, None], noise[:, None])
        cost = 1.0 + 2 * self._main_cost
        found = [
            Group(self.single(i), i, cost, float(variance[k]), (i,))
            for k in _best(gain, cost, _NEW_LINES)
            if (i := self.allowed[k]) not in taken
        ]
        # Inputs just proposed alone must not make the whole layer look worthwhile.
        strong = {group.key for group in found} | taken
        tame = set(self.tame) - strong
        weak = [k for k, i in enumerate(self.allowed) if i in tame]
        if "dense" not in taken and len(weak) > 1:
            shared, scale = _gain(pull[weak], noise[weak])
            if shared > 0:
                found.append(Group(self.dense, "dense", 0.0, float(scale)))
        return found, gain

    def _parents(self, present: Sequence[Group]) -> list[Group]:
        """The strongest fitted parts and the inputs behind them, standardised."""
        parts = [group for group in present if group.weights is not None]
        parts.sort(key=lambda group: -group.variance)
        parents: dict[Hashable, Group] = {}
        for group in parts:
            assert group.weights is not None
            if not isinstance(group.key, int) and len(group.inputs) < 3:
                unit = self.activations.standardised((group.unit,), group.weights)
                parents[group.key] = replace(group, unit=unit)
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
        taken: set[Hashable],
        interest: Tensor,
    ) -> tuple[list[Group], list[int]]:
        """Products with one input, and the inputs ranked by their promise as partners."""
        tame = set(self.tame)
        ranked = [self.allowed[k] for k in interest.argsort(descending=True).tolist()]
        active = {parent.key for parent in parents}
        others = [i for i in ranked if i in tame and i not in active][:_MAX_PAIR_INPUTS]
        left = parents + [Group(self.single(i), i, 0.0, 0.0, (i,)) for i in others]
        factors = torch.cat(
            [*(self.activations[each.unit] for each in parents), self.activations.inputs[others]]
        )
        right = self.activations[self.dense]
        pull, noise = (factors * score) @ right.T, (factors.square() * spread) @ right.square().T
        gain, variance = _gain(pull[..., None], noise[..., None])
        cost = 2.0 + 3 * self._main_cost
        found: list[Group] = []
        for flat in _best(gain.flatten(), cost, 4 * _NEW_PAIRS):
            row, column = divmod(flat, len(self.tame))
            parent, i = left[row], self.tame[column]
            key = frozenset([parent.key, i])
            if i not in parent.inputs and key not in taken and len(found) < _NEW_PAIRS:
                taken.add(key)
                unit = Unit("product", (parent.unit, self.single(i)))
                found.append(
                    Group(unit, key, cost, float(variance[row, column]), (*parent.inputs, i))
                )
        involved = [i for parent in parents for i in parent.inputs]
        promising = [self.tame[k] for k in gain.amax(0).argsort(descending=True).tolist()]
        return found, list(dict.fromkeys(involved + promising))

    def _learnt_sources(
        self, present: Sequence[Group], score: Tensor
    ) -> list[tuple[Unit, Hashable, tuple[int, ...]]]:
        """The fitted function, and the gradient's principal Hessian direction (Li 1992)."""
        sources: list[tuple[Unit, Hashable, tuple[int, ...]]] = []
        fitted = [group for group in present if group.weights is not None]
        if len(fitted) > 1 or (fitted and not fitted[0].inputs):
            weights = torch.cat([group.weights for group in fitted if group.weights is not None])
            unit = self.activations.standardised(tuple(group.unit for group in fitted), weights)
            sources.append((unit, unit, ()))
        if fitted and 2 < len(self.tame) <= _MAX_PAIR_INPUTS:
            lines = self.activations[self.dense]
            values, vectors = torch.linalg.eigh((lines * score) @ lines.T)
            unit = self.activations.standardised((self.dense,), vectors[:, values.abs().argmax()])
            sources.append((unit, "direction", ()))
        return sources

    def _shapes(
        self,
        parents: Sequence[Group | None],
        sources: list[tuple[Unit, Hashable, tuple[int, ...]]],
        source_costs: list[float],
        bins: Tensor,
        score: Tensor,
        spread: Tensor,
        taken: set[Hashable],
    ) -> list[Group]:
        """The best curves, kinks and steps of the sources, each times one of the parents."""
        if not sources:
            return []
        factors = torch.cat(
            [
                torch.ones_like(score)[None] if p is None else self.activations[p.unit]
                for p in parents
            ]
        )
        rows = torch.cat([factors * score, factors.square() * spread])
        size = (len(rows), *bins.shape)
        counts = score.new_zeros(len(rows), len(bins), _BINS)
        counts.scatter_add_(2, bins.expand(size), rows[:, None].expand(size))
        gain, variance, position = _shape_gains(*counts.split(len(parents)))

        cost = (gain.new_tensor(source_costs)[:, None] + gain.new_tensor(_SHAPE_COST)).expand_as(
            gain
        )
        found: list[Group] = []
        tries: dict[tuple[int, int], int] = {}
        for flat in _best(gain.flatten(), cost.flatten(), 6 * _NEW_SHAPES):
            row, rest = divmod(flat, len(sources) * len(_SHAPES))
            column, kind = divmod(rest, len(_SHAPES))
            parent, (source, name, inputs), shape = parents[row], sources[column], _SHAPES[kind]
            at = int(position[row, column, kind])
            key = (parent and parent.key, name, shape, at)
            repeated = parent is not None and inputs[0] in parent.inputs
            if key in taken or repeated or tries.get((row, column), 0) >= 2:
                continue
            tries[row, column] = tries.get((row, column), 0) + 1
            if shape == "step":
                unit = self._step(source, rows[row], rows[len(parents) + row])
            else:
                table = curve_tables()[shape]
                unit = Unit("curves", (source,), table[at : at + 1] if shape == "kink" else table)
            if parent is not None:
                unit, inputs = Unit("product", (parent.unit, unit)), (*parent.inputs, *inputs)
            where = (row, column, kind)
            found.append(Group(unit, key, float(cost[where]), float(variance[where]), inputs))
            if len(found) == (2 * _NEW_SHAPES if parent is None else _NEW_SHAPES):
                break
        return found

    def _step(self, source: Unit, score: Tensor, spread: Tensor) -> Unit:
        """A standardised step at the best threshold between two observed values."""
        values, order = self.activations[source][0].sort(stable=True)
        pull, noise = _step_statistics(score[order], spread[order])
        # Ties differ by rounding when the source is a sum, and must not be split.
        best = int((pull.square() / noise * (values.diff() > 1e-9)).argmax())
        below = (best + 1) / len(values)
        levels = [-math.sqrt((1 - below) / below), math.sqrt(below / (1 - below))]
        return Unit("step", (source,), values.new_tensor([values[best : best + 2].mean(), *levels]))


def _bin(values: Tensor) -> Tensor:
    return grid_position(values, _BINS).round_().long()


def _best(gain: Tensor, cost: Tensor | float, count: int) -> list[int]:
    margin, where = (_OPTIMISM * gain - cost).topk(min(count, len(gain)))
    return where[margin > 0].tolist()


def _gain(pull: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Best log Bayes factor and prior variance v for k orthogonal features on the last axis.

    With scores s and their variances c it is ½ Σ [s²v / (1 + cv) − log(1 + cv)].
    """
    noise = noise.clamp(min=1e-150)
    if pull.shape[-1] == 1:
        ratio = (pull.square() / noise)[..., 0].clamp(min=1 + 1e-6)
        return 0.5 * (ratio - 1 - ratio.log()), (ratio - 1) / noise[..., 0]
    ladder = pull.new_tensor([0.3, 1.5, 8.0, 50.0, 500.0, 20_000.0])
    variance = ladder / noise.amax(-1, keepdim=True)
    shrink = 1 + variance[..., None] * noise[..., None, :]
    terms = pull.square()[..., None, :] * variance[..., None] / shrink - shrink.log()
    gain, best = (0.5 * terms.sum(-1)).max(-1)
    return gain, variance.gather(-1, best[..., None])[..., 0]


def _step_statistics(score: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    """Score and variance of a centred step after each position but the last."""
    pull, mass = score.cumsum(-1), spread.cumsum(-1)
    total = mass[..., -1:].clamp(min=1e-150)
    share = mass[..., :-1] / total
    # The added mass keeps a step from isolating a handful of rows.
    return pull[..., :-1] - share * pull[..., -1:], total * (share * (1 - share) + 0.004)


@cache
def _binned_tables(device: torch.device) -> tuple[Tensor, list[int]]:
    tables = [curve_tables()[shape] for shape in _SHAPES[:-1]]
    every = (len(GRID) - 1) // (_BINS - 1)
    return torch.cat(tables)[:, ::every].T.contiguous().to(device), [len(t) for t in tables]


def _shape_gains(score: Tensor, spread: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gain, variance and position, each (parents, sources, shapes), from histograms over bins."""
    table, sizes = _binned_tables(score.device)
    total = spread.sum(-1, keepdim=True).clamp(min=1e-150)
    centre = spread @ table / total
    pulls = (score @ table - centre * score.sum(-1, keepdim=True)).split(sizes, -1)
    noises = (spread @ table.square() - total * (centre.square() - 1e-6)).split(sizes, -1)
    results = []
    for pull, noise in zip(pulls[:-1], noises[:-1], strict=True):
        gain, variance = _gain(pull, noise)
        results.append((gain, variance, torch.zeros_like(gain, dtype=torch.long)))
    for pull, noise in (pulls[-1], noises[-1]), _step_statistics(score, spread):
        gains, _ = _gain(pull[..., None], noise[..., None])
        gain, at = gains.max(-1)
        results.append((gain, (2 * gain + 1) / total[..., 0], at))
    gain, variance, at = (torch.stack(each, -1) for each in zip(*results, strict=True))
    return gain, variance, at
