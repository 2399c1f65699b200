"""Train a network: grow hidden units, weigh them by their evidence, prune, take a Newton step."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from bayesdml.network.evidence import Evidence, weigh
from bayesdml.network.groups import Group
from bayesdml.network.layer import Design, Network, stack_features
from bayesdml.network.objective import Objective, expand
from bayesdml.network.search import Search
from bayesdml.network.units import Activations

_MAX_ROUNDS = 8
_MAX_POLISH = 6
_MAX_CONSTANT_STEPS = 100
# Prior variances, in units of one row's sampling variance.
_CONSTANT_VARIANCE = 1e4
_MOST_VARIANCE = 25.0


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
) -> tuple[Network, list[Group]]:
    """The fitted network, and its hidden groups.

    `given` groups start in the layer of the parameter they are listed under. Their variances are
    squared t-statistics, so that they mean the same for every objective. With no varying parameter
    the result is the maximum-likelihood estimate.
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
    for round_ in range(_MAX_ROUNDS):
        new = {
            p: searches[wiring.allowed[p]].propose(layer.groups[p], *layer.gradient(p))
            for p in wiring.varying
        }
        if not any(new.values()):
            break
        before = {group.unit for groups in layer.groups for group in groups}
        layer.step(new, coupled=round_ > 0)
        if all(group.unit in before for groups in layer.groups for group in groups):
            break
    layer.settle(_MAX_POLISH, 0.5)
    return layer.network(), [group for groups in layer.groups for group in groups]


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
        self.last_drop = math.inf
        noise = self.here.score.square().mean(0)
        bend = self.here.curvature.diagonal(0, 1, 2).sum(0) / self.n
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
        return score, 0.5 * (score.square() + self.here.curvature[:, p, p].relu() / dispersion)

    def in_own_units(self, p: int, group: Group) -> Group:
        unit = 1 / float(self.gradient(p)[1].sum())
        variance, least = group.variance * unit, group.least_variance * unit
        return replace(group, variance=variance, least_variance=least, weights=None)

    def settle(self, steps: int, tolerance: float) -> None:
        """Newton steps until one gains less than `tolerance` in log density."""
        for step in range(steps):
            if self.last_drop < tolerance:
                break
            self.step({}, coupled=step > 2 or any(self.groups))

    def step(self, new: Mapping[int, Sequence[Group]], coupled: bool = False) -> None:
        """Add groups, learn the prior's scales, prune, and move towards the posterior mode."""
        members = [(p, g) for p in range(self.size) for g in (*self.groups[p], *new.get(p, ()))]
        design, _, sizes = self._design(members)
        like = self.start
        blank = (like.new_zeros(size) for size in sizes)
        held = (
            b if g.weights is None else g.weights for (_, g), b in zip(members, blank, strict=True)
        )
        now = torch.cat([self.constants, *held])
        label = torch.repeat_interleave(torch.tensor([1] * self.size + sizes, device=like.device))

        def per_group(constants: Tensor, values: list[float]) -> Tensor:
            return torch.cat([constants, like.new_tensor(values)])

        row_variance, fixed = self.row_variance.tolist(), self.constant_variance
        dispersion = self.dispersion
        coupled = coupled and not self.objective.orthogonal
        gradient = design.gradient(self.here.score) / dispersion
        least = [max(g.least_variance, 1e-14 * row_variance[p]) for p, g in members]
        design_effect = self._design_effects(design, label)
        cost = per_group(torch.full_like(fixed, -math.inf), [g.cost for _, g in members])
        limits = (
            per_group(fixed, least) / design_effect,
            per_group(fixed, [_MOST_VARIANCE * row_variance[p] for p, _ in members]),
        )
        initial = per_group(fixed, [g.variance for _, g in members]).clamp(*limits)

        # A loss that is nearly linear in the tails flatters units that live there.
        for wary in (False, True) if members else (False,):
            here = self.here.wary(dispersion) if wary else self.here
            hessian = here.hessian(design, self.objective.n_terms, coupled, dispersion) / dispersion
            pull = hessian @ now - gradient
            evidence = Evidence(hessian, pull, label, cost, *limits, design_effect)
            variance, kept, goal = weigh(evidence, initial)
            move = goal - now
            expected = float(move @ (gradient + 0.5 * hessian @ move))
            there = expand(self.objective, self.start + design.phi(goal), bool(self.wiring.varying))
            surprise = (there.loss - self.here.loss) / dispersion - expected
            if surprise < 0.25 * abs(expected) + 1.0:
                break
        self.last_drop = float(0.5 * move @ hessian @ move)
        if not (surprise < 0.9 * abs(expected) + 0.1 and there.curvature.isfinite().all()):
            goal = self._backtrack(design, now * kept[label], goal)
            there = expand(self.objective, self.start + design.phi(goal), bool(self.wiring.varying))
        self.here = there

        self.constants, *parts = goal.split([self.size, *sizes])
        self.groups = [[] for _ in range(self.size)]
        results = zip(
            kept[self.size :].tolist(), variance[self.size :].tolist(), parts, strict=True
        )
        for (p, group), (stays, scale, weights) in zip(members, results, strict=True):
            if stays:
                self.groups[p].append(replace(group, variance=scale, weights=weights))

    def _design_effects(self, design: Design, label: Tensor) -> Tensor:
        """For each group, its gradient's variance over clusters against that over rows.

        Without it the network would fit each cluster's luck through covariates that it shares.
        """
        effects, cluster = self.start.new_ones(int(label[-1]) + 1), self.objective.cluster
        if cluster is not None:
            rows = design.row_gradients(self.here.score)
            rows -= rows.mean(1, keepdim=True)
            sums = rows.new_zeros(len(rows), int(cluster.max()) + 1).index_add_(1, cluster, rows)
            between, within = (torch.bincount(label, v.square().sum(1)) for v in (sums, rows))
            effects[self.size :] = (between / within).nan_to_num(1.0).clamp(min=1)[self.size :]
        return effects

    def _backtrack(self, design: Design, base: Tensor, goal: Tensor) -> Tensor:
        """Halve the step from `base` towards `goal` for as long as that lowers the loss."""

        def loss(weights: Tensor) -> float:
            total = self.objective.loss(self.start + design.phi(weights)).sum()
            return float(total) if total.isfinite() else math.inf

        best, ceiling = math.inf, loss(base)
        for _ in range(40):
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
