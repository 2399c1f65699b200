"""Train a network: grow hidden units, weigh them by their evidence, prune, take a Newton step."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import torch
from torch import Tensor

from bayesdml.network.evidence import Evidence, GroupPriors, weigh
from bayesdml.network.groups import Group
from bayesdml.network.layer import Design, Network, stack_features
from bayesdml.network.objective import Expansion, Objective, expand
from bayesdml.network.search import Search
from bayesdml.network.thresholds import place_steps
from bayesdml.network.units import Activations

# Arbitrary bounds on the time. Growth and Newton's method nearly always stop sooner by themselves.
_MAX_ROUNDS, _MAX_POLISH, _MAX_CONSTANT_STEPS, _MAX_HALVINGS = 8, 6, 100, 40
# In log density: about what a unit from a scan has to repay.
_RESCAN_GAIN = 15.0
# In log density: a rise that pruning did not foresee, and that no unit of noise would cause.
_SURELY_NEEDED = 10.0
# Under complete separation the loss falls for ever, until its curvature rounds to zero.
_VANISHED = 1e-8
# Prior variances, in units of one row's sampling variance. A constant is as good as free, and a
# hidden weight may be five times the noise before it is shrunk.
_CONSTANT_VARIANCE = 1e4
_MOST_VARIANCE = 25.0

_Way = Callable[[Search, Sequence[Group], Tensor, Tensor], list[Group]]


@dataclass(frozen=True)
class Wiring:
    """The inputs that each of P parameters may read (none: constant), and those held at a value."""

    allowed: tuple[tuple[int, ...], ...]
    curved: tuple[bool, ...]
    heavy: tuple[bool, ...]
    fixed: Mapping[int, float] = field(default_factory=dict)

    @property
    def varying(self) -> list[int]:
        return [p for p, inputs in enumerate(self.allowed) if inputs]

    @property
    def constant(self) -> list[int]:
        return [p for p, inputs in enumerate(self.allowed) if not inputs and p not in self.fixed]


def train(
    objective: Objective,
    activations: Activations,
    wiring: Wiring,
    given: Mapping[int, Sequence[Group]] | None = None,
    thorough: bool = True,
) -> tuple[Network, list[Group]]:
    """The fitted network, and its hidden groups.

    `given` groups start in the layer of the parameter they are listed under. Their variances are
    squared t-statistics, so that they mean the same for every objective. With no varying parameter
    the result is the maximum-likelihood estimate. Unless `thorough`, only greedy search is used.
    """
    layer = _Layer(objective, activations, wiring)
    if not wiring.varying:
        layer.settle(_MAX_CONSTANT_STEPS, 1e-10)
        return layer.network(), []
    layer.settle(3, 0.02 * activations.inputs.shape[1])
    searches = {
        allowed: Search(activations, allowed, wiring.curved, wiring.heavy)
        for allowed in {wiring.allowed[p] for p in wiring.varying}
    }
    if given:
        layer.step({p: [layer.in_own_units(p, each) for each in given[p]] for p in given})

    def grow(ways: Sequence[_Way], coupled: bool) -> bool:
        """One round of proposals. Whether any of them stayed."""
        new: dict[int, list[Group]] = {p: [] for p in wiring.varying}
        for p, way in product(wiring.varying, ways):
            new[p] += way(searches[wiring.allowed[p]], layer.groups[p], *layer.gradient(p))
        before = {group.unit for groups in layer.groups for group in groups}
        if any(new.values()):
            layer.step(new, coupled)
        return any(group.unit not in before for groups in layer.groups for group in groups)

    # Scans are costly. They wait for the main effects, and are repeated only after a real change.
    scanned_at = -math.inf if thorough else math.inf
    for round_ in range(_MAX_ROUNDS):
        due = round_ > 0 and layer.gained > scanned_at + _RESCAN_GAIN
        scanned_at = layer.gained if due else scanned_at
        grown = grow([Search.propose, Search.scan] if due else [Search.propose], round_ > 0)
        if not grown and (round_ > 0 or not thorough):
            break
    layer.settle(_MAX_POLISH, 0.5)
    layer.place_steps()
    return layer.network(), [group for groups in layer.groups for group in groups]


@dataclass(frozen=True)
class _Move:
    """A Newton step's `goal`, with the loss there less what the quadratic model `expected`."""

    goal: Tensor
    variance: Tensor
    kept: Tensor
    there: Expansion
    expected: float
    surprise: float
    drop: float

    @property
    def as_modelled(self) -> bool:
        """Within a quarter of the expected gain, as in a trust region, or one unit of noise."""
        return self.surprise < 0.25 * abs(self.expected) + 1.0

    @property
    def gains(self) -> bool:
        """It keeps a tenth of the expected gain, and another step can follow."""
        sufficient = self.surprise < 0.9 * abs(self.expected) + 0.1
        return sufficient and math.isfinite(self.there.curvature.sum())


class _Layer:
    """The output layer during training. Weights are departures from the starting constant."""

    def __init__(self, objective: Objective, activations: Activations, wiring: Wiring) -> None:
        self.objective, self.activations, self.wiring = objective, activations, wiring
        self.n = activations.inputs.shape[1]
        self.start = objective.start().clone()
        for p, value in wiring.fixed.items():
            self.start[p] = value
        self.size = len(self.start)
        self.constants = torch.zeros_like(self.start)
        self.groups: list[list[Group]] = [[] for _ in range(self.size)]
        self.here = expand(objective, self.start.expand(self.n, -1), bool(wiring.varying))
        self.last_drop, self.gained, self.first_loss = math.inf, 0.0, self.here.loss
        noise, bend = self.here.per_row()
        sandwich = torch.where(bend > 0, noise / bend.square(), 1 / noise)
        self.row_variance = sandwich.nan_to_num(1.0, posinf=1.0)
        self.constant_variance = _CONSTANT_VARIANCE * self.row_variance
        # A global that the data leave open, such as a t's degrees of freedom, must not run away.
        self.constant_variance[objective.n_terms :].clamp_(max=_CONSTANT_VARIANCE)
        self.constant_variance[list(wiring.fixed)] = 0.0

    @property
    def dispersion(self) -> float:
        return self.here.dispersion(self.wiring.varying or [0])

    def gradient(self, p: int) -> tuple[Tensor, Tensor]:
        """Each row's tempered score for parameter p, and an outlier-proof variance of it."""
        dispersion = self.dispersion
        score = self.here.score[:, p] / dispersion
        variance = 0.5 * (score.square() + self.here.curvature[:, p, p].relu() / dispersion)
        effect = self._least_design_effect(score)
        return score / effect, variance / effect

    def _least_design_effect(self, score: Tensor) -> float:
        """What clusters cost along every input, as when rows are copies of each other."""
        cluster, inputs = self.objective.cluster, self.activations.inputs
        if cluster is None:
            return 1.0
        rows = (inputs - inputs.mean(1, keepdim=True)) * score
        sums = rows.new_zeros(len(rows), int(cluster.max()) + 1).index_add_(1, cluster, rows)
        effects = sums.square().sum(1) / rows.square().sum(1)
        return float(effects.nan_to_num(self.n).min().clamp(min=1))

    def in_own_units(self, p: int, group: Group) -> Group:
        unit = 1 / float(self.gradient(p)[1].sum())
        variance, least = group.variance * unit, group.least_variance * unit
        return replace(group, variance=variance, least_variance=least, weights=None)

    def settle(self, steps: int, tolerance: float) -> None:
        """Newton steps until one gains less than `tolerance` in log density."""
        for step in range(steps):
            if self.last_drop < tolerance or 0 <= self.here.loss < _VANISHED * self.first_loss:
                break
            self.step({}, coupled=step > 2 or any(self.groups))

    def place_steps(self) -> None:
        """Move the thresholds under the present weights, and then the weights under them."""
        before, dispersion = (
            [group.unit for groups in self.groups for group in groups],
            self.dispersion,
        )
        for p, groups in enumerate(self.groups):
            score = self.here.score[:, p] / dispersion
            curvature = self.here.curvature[:, p, p].relu() / dispersion
            for k, group in enumerate(groups):
                groups[k], score = place_steps(group, self.activations, score, curvature)
        members = [(p, group) for p in range(self.size) for group in self.groups[p]]
        if [group.unit for _, group in members] != before:
            weights = [group.weights for _, group in members if group.weights is not None]
            self.here = self._expand(
                self._design(members)[0], torch.cat([self.constants, *weights])
            )
            self.step({}, coupled=True)

    def step(self, new: Mapping[int, Sequence[Group]], coupled: bool = False) -> None:
        """Add groups, learn the prior's scales, prune, and move towards the posterior mode."""
        members = [(p, g) for p in range(self.size) for g in (*self.groups[p], *new.get(p, ()))]
        design, _, sizes = self._design(members)
        held = (
            self.start.new_zeros(size) if group.weights is None else group.weights
            for (_, group), size in zip(members, sizes, strict=True)
        )
        now = torch.cat([self.constants, *held])
        priors = self._priors(members, design, sizes)
        coupled = coupled and not self.objective.orthogonal
        move = self._newton(self.here, design, now, priors, coupled)
        # A loss that is nearly linear in the tails flatters units that live there.
        if members and not move.as_modelled:
            move = self._newton(self.here.wary(self.dispersion), design, now, priors, coupled)
        # Rows that a unit predicts almost surely have no curvature left, so the quadratic model
        # takes the unit for idle (Hauck and Donner 1977). The loss without it says otherwise.
        needed = priors.group[now != 0]
        if move.surprise > _SURELY_NEEDED + abs(move.expected) and not move.kept[needed].all():
            priors = replace(priors, cost=priors.cost.index_fill(0, needed, -math.inf))
            move = self._newton(self.here.wary(self.dispersion), design, now, priors, coupled)
        self.last_drop, self.gained = move.drop, self.gained + move.drop
        if not move.gains:
            goal = self._backtrack(design, now * move.kept[priors.group], move.goal)
            move = replace(move, goal=goal, there=self._expand(design, goal))
        self._accept(members, sizes, move)

    def _priors(
        self, members: list[tuple[int, Group]], design: Design, sizes: list[int]
    ) -> GroupPriors:
        """Each constant is a group of its own, whose variance is fixed and which always stays."""
        fixed, row_variance = self.constant_variance, self.row_variance.tolist()
        label = torch.repeat_interleave(torch.tensor([1] * self.size + sizes, device=fixed.device))

        def per_group(constants: Tensor, values: list[float]) -> Tensor:
            return torch.cat([constants, fixed.new_tensor(values)])

        design_effect = self._design_effects(design, label)
        floors = [max(g.least_variance, 1e-14 * row_variance[p]) for p, g in members]
        least = per_group(fixed, floors) / design_effect
        most = per_group(fixed, [_MOST_VARIANCE * row_variance[p] for p, _ in members])
        cost = per_group(torch.full_like(fixed, -math.inf), [g.cost for _, g in members])
        variance = per_group(fixed, [g.variance for _, g in members]).clamp(least, most)
        return GroupPriors(label, variance, cost, least, most, design_effect)

    def _newton(
        self, model: Expansion, design: Design, now: Tensor, priors: GroupPriors, coupled: bool
    ) -> _Move:
        """The mode under `model`'s curvature, with the scales learnt and the groups pruned."""
        dispersion = self.dispersion
        gradient = design.gradient(self.here.score) / dispersion
        hessian = model.hessian(design, self.objective.n_terms, coupled, dispersion) / dispersion
        variance, kept, goal = weigh(Evidence(hessian, hessian @ now - gradient), priors)
        move, there = goal - now, self._expand(design, goal)
        expected = float(move @ (gradient + 0.5 * hessian @ move))
        surprise = (there.loss - self.here.loss) / dispersion - expected
        drop = float(0.5 * move @ hessian @ move)
        return _Move(goal, variance, kept, there, expected, surprise, drop)

    def _expand(self, design: Design, weights: Tensor) -> Expansion:
        return expand(self.objective, self.start + design.phi(weights), bool(self.wiring.varying))

    def _accept(self, members: list[tuple[int, Group]], sizes: list[int], move: _Move) -> None:
        self.here = move.there
        self.constants, *parts = move.goal.split([self.size, *sizes])
        self.groups = [[] for _ in range(self.size)]
        kept, variance = move.kept[self.size :].tolist(), move.variance[self.size :].tolist()
        for (p, group), stays, scale, weights in zip(members, kept, variance, parts, strict=True):
            if stays:
                self.groups[p].append(replace(group, variance=scale, weights=weights))
        self.activations.keep_only(group.unit for groups in self.groups for group in groups)

    def _design_effects(self, design: Design, label: Tensor) -> Tensor:
        """For each group, its gradient's variance against what the curvature implies.

        Without it the network would fit the luck of the noisiest rows, and that of each cluster
        through covariates that it shares.
        """
        effects, cluster = self.start.new_ones(int(label[-1]) + 1), self.objective.cluster
        if len(effects) == self.size:
            return effects
        bend = self.here.curvature.diagonal(0, 1, 2).relu() * self.dispersion
        observed, implied = design.squared_gradients(self.here.score.square(), bend)
        ratios = torch.bincount(label, observed) / torch.bincount(label, implied)
        effects = ratios.nan_to_num(1.0, 1.0).clamp(min=1)
        if cluster is not None:
            rows = design.row_gradients(self.here.score)
            rows -= rows.mean(1, keepdim=True)
            sums = rows.new_zeros(len(rows), int(cluster.max()) + 1).index_add_(1, cluster, rows)
            between, within = (torch.bincount(label, v.square().sum(1)) for v in (sums, rows))
            effects *= (between / within).nan_to_num(1.0).clamp(min=1)
        effects[: self.size] = 1.0
        return effects

    def _backtrack(self, design: Design, base: Tensor, goal: Tensor) -> Tensor:
        """Halve the step from `base` towards `goal` for as long as that lowers the loss."""

        def loss(weights: Tensor) -> float:
            total = self.objective.loss(self.start + design.phi(weights)).sum()
            return float(total) if total.isfinite() else math.inf

        best, ceiling = math.inf, loss(base)
        for _ in range(_MAX_HALVINGS):
            half = (base + goal) / 2
            value = loss(half)
            if best <= min(value, ceiling) and best < math.inf:
                break
            goal, best = half, value
        return goal

    def _design(self, members: list[tuple[int, Group]]) -> tuple[Design, Tensor, list[int]]:
        units = [group.unit for _, group in members]
        sizes = [len(self.activations[unit]) for unit in units]
        features = stack_features(self.activations, units, self.size)
        centre = features[self.size :].mean(1)
        features[self.size :] -= centre[:, None]
        owners = [p for (p, _), size in zip(members, sizes, strict=True) for _ in range(size)]
        owner = torch.tensor([*range(self.size), *owners], device=features.device)
        return Design(features, owner, self.size), centre, sizes

    def network(self) -> Network:
        members = [(p, group) for p in range(self.size) for group in self.groups[p]]
        design, centre, _ = self._design(members)
        hidden = [(g.weights, g.variance) for _, g in members if g.weights is not None]
        return Network(
            tuple(group.unit for _, group in members),
            design.owner,
            centre,
            torch.cat([self.start + self.constants, *(weights for weights, _ in hidden)]),
            torch.cat([self.start, torch.zeros_like(centre)]),
            torch.cat(
                [_MOST_VARIANCE * self.row_variance, *(torch.full_like(*each) for each in hidden)]
            ),
        )
