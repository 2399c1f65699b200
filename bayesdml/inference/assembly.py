"""Assemble the Bayesian model: the grown units, the wide layer and the treatment's equation."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.core.training import training_cap
from bayesdml.inference.model import BayesianModel
from bayesdml.inference.treatment import fitted_means, grow_treatment
from bayesdml.inference.wide import relevance, wide_blocks
from bayesdml.network import Activations, Network, Unit, expand
from bayesdml.network.objective import Expansion

# Bends over all the varying parameters, and for any one of them. Cost grows as their square.
_TOTAL_WIDTH, _WIDEST, _NARROWEST = 200, 100, 4
# Rows × bends² that one Hessian may cost, which narrows the layer from 100,000 rows on.
_HESSIAN_BUDGET = 4e9
# Each treatment's equation costs a grown network.
_MAX_EQUATIONS = 6
# The prior sd of the multiple of a treatment's fitted mean, in one row's standard errors.
CONFOUNDING_SD = 5.0
TARGETING_SD = 0.1


@dataclass(frozen=True)
class _Member:
    """A unit of the output layer, with its weights and their prior variances, each (k,)."""

    owner: int
    unit: Unit
    weights: Tensor
    variance: Tensor
    scale: tuple[str, str] | None = None


def build_model(problem: Problem, grown: Network) -> BayesianModel:
    """The model around a grown network. Draws from torch's generator."""
    rows = slice(0, None, -(-problem.n // min(training_cap(problem.n), 25_000)))
    activations = Activations(problem.inputs[:, rows])
    if not problem.wiring.varying:
        here = expand(problem.objective.take(rows), grown(activations.inputs), False)
        return BayesianModel(problem, grown, _temperature(problem, here))
    here = expand(problem.objective.take(rows), grown(activations.inputs), True)
    temperature = _temperature(problem, here)
    members = _members(grown, activations)
    # One row's sampling variance for each parameter makes the priors free of the data's units.
    bend = here.curvature.diagonal(0, 1, 2).mean(0)
    widest = grown.variance[: grown.n_parameters]
    row_variance = (temperature / bend).where(bend > 0, widest).minimum(widest)
    added = _added(problem, grown, members, rows, activations, row_variance)
    if problem.cluster is not None:
        effect = _design_effect(
            _network(grown, added, activations), activations, here, problem.cluster[rows]
        )
        # Growth allowed for the clusters by narrowing its priors, which the temperature now does.
        members = [replace(each, variance=each.variance * effect) for each in members]
        added = [replace(each, variance=each.variance * effect) for each in added]
        temperature *= effect
    network = _network(grown, members + added, activations)
    return BayesianModel(problem, network.recentred(problem.inputs, problem.weights), temperature)


def _temperature(problem: Problem, here: Expansion) -> float:
    """The score's variance over the curvature, where the likelihood is not the data's law.

    A wide layer would otherwise fit the excess noise, as of overdispersed counts under a Poisson.
    """
    likelihood, wiring = problem.likelihood, problem.wiring
    dispersion = here.dispersion(list(range(len(likelihood.terms))))
    if likelihood.quasi or problem.data.weights is not None:
        return dispersion
    # Three standard errors of a variance ratio, under moderately heavy tails.
    doubt = 3 * (4 / len(here.score)) ** 0.5
    overdispersed = wiring.varying and not likelihood.model.fixed and dispersion > 1 + doubt
    return dispersion if overdispersed else 1.0


def _design_effect(
    network: Network, activations: Activations, here: Expansion, cluster: Tensor
) -> float:
    """The gradient's variance over clusters against that over rows, averaged over the weights."""
    rows = network.design(activations.inputs).row_gradients(here.score)
    rows = rows - rows.mean(1, keepdim=True)
    sums = rows.new_zeros(len(rows), int(cluster.max()) + 1).index_add_(1, cluster, rows)
    return float((sums.square().sum(1) / rows.square().sum(1)).nanmean().nan_to_num(1).clamp(min=1))


def _members(network: Network, activations: Activations) -> list[_Member]:
    sizes, start = [len(activations[unit]) for unit in network.units], network.n_parameters
    arrays = (
        each[start:].split(sizes) for each in (network.owner, network.weights, network.variance)
    )
    return [
        _Member(int(owner[0]), unit, weights, variance)
        for unit, owner, weights, variance in zip(network.units, *arrays, strict=True)
    ]


def _added(
    problem: Problem,
    grown: Network,
    members: list[_Member],
    rows: slice,
    activations: Activations,
    row_variance: Tensor,
) -> list[_Member]:
    """The wide layer's members, and the treatments' fitted means."""
    wiring, likelihood = problem.wiring, problem.likelihood
    total = min(_TOTAL_WIDTH, problem.n / 2, (_HESSIAN_BUDGET / problem.n) ** 0.5)
    width = max(min(int(total / len(wiring.varying)), _WIDEST), _NARROWEST)
    added = []

    def add(p: int, unit: Unit, variance: Tensor, scale: tuple[str, str] | None) -> None:
        added.append(
            _Member(p, unit, torch.zeros_like(variance), variance * row_variance[p], scale)
        )

    for allowed in dict.fromkeys(wiring.allowed[p] for p in wiring.varying):
        readers = [p for p in wiring.varying if wiring.allowed[p] == allowed]
        intercepts = [p for p in readers if _role(problem, p) == "intercepts"]
        equations = _equations(problem, rows, activations, allowed) if intercepts else {}
        networks = [grown, *(network for _, network in equations.values())]
        used = torch.stack([relevance(each, len(problem.inputs)) for each in networks]).sum(0)
        blocks = wide_blocks(problem.inputs, allowed, wiring, used, width)
        for p in readers:
            for block in blocks:
                add(p, block.unit, block.variance, (_role(problem, p), block.kind))
        borrowed = list(dict.fromkeys(each.unit for each in members if each.owner in readers))
        for column, (t, network) in equations.items():
            means = fitted_means(t, problem.weights[rows], activations, network, borrowed, blocks)
            for unit in means:
                for p in intercepts:
                    add(p, unit, t.new_tensor([CONFOUNDING_SD**2]), None)
            if means and TARGETING_SD:
                whole = activations.standardised(tuple(means), t.new_ones(len(means)))
                for p in readers:
                    pair = likelihood.intercept_of[p] if p < len(likelihood.terms) else None
                    if pair is not None and pair[1] == column:
                        add(p, whole, t.new_tensor([TARGETING_SD**2]), (_role(problem, p), "bends"))
    return added


def _role(problem: Problem, p: int) -> str:
    """Parameters of one role share their scales, which keeps them few however many terms vary."""
    likelihood = problem.likelihood
    if p >= len(likelihood.terms):
        return "globals"
    return "slopes" if p in likelihood.slopes else "intercepts"


def _equations(
    problem: Problem, rows: slice, activations: Activations, allowed: tuple[int, ...]
) -> dict[int, tuple[Tensor, Network]]:
    """By treatment column, its standardised values and the network grown for their mean."""
    columns, weights = problem.rows.t[rows].flatten(1), problem.weights[rows]
    moving = (columns.amax(0) > columns.amin(0)).nonzero()[:_MAX_EQUATIONS, 0].tolist()
    equations = {}
    for column in moving:
        t = columns[:, column] - weights @ columns[:, column] / weights.sum()
        t = t / t.std()
        equations[column] = t, grow_treatment(problem, rows, t, activations, allowed)
    return equations


def _network(grown: Network, members: list[_Member], activations: Activations) -> Network:
    """`grown`'s constants under these members. With its own members, it is the same function."""
    members, size = sorted(members, key=lambda each: each.owner), grown.n_parameters
    scales = {key: g for g, key in enumerate(dict.fromkeys(m.scale for m in members if m.scale))}
    numbers = [(m.owner, scales[m.scale] if m.scale else -1) for m in members for _ in m.weights]
    owner, scaled_by = grown.owner.new_tensor([*((p, -1) for p in range(size)), *numbers]).T
    centre = grown.centre.new_zeros(len(owner) - size)
    # Uncentred, so that `recentred` can move any activation's mean into the constants.
    offsets = -grown.centre * grown.weights[size:]
    constants = grown.weights[:size].index_add(0, grown.owner[size:], offsets)
    return Network(
        tuple(each.unit for each in members),
        owner.contiguous(),
        centre,
        torch.cat([constants, *(each.weights for each in members)]),
        torch.cat([grown.prior_mean[:size], centre]),
        torch.cat([grown.variance[:size], *(each.variance for each in members)]),
        scaled_by.contiguous() if scales else None,
    )
