"""Assemble the Bayesian model: the grown units, the wide layer and the treatment's equation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bayesdml.absorption import effect_positions
from bayesdml.core.problem import Problem
from bayesdml.core.training import objective_on
from bayesdml.families.family import OUTCOME
from bayesdml.inference.model import BayesianModel
from bayesdml.inference.plausible import plausible
from bayesdml.inference.subsample import Subsample
from bayesdml.inference.treatment import treatment_equations
from bayesdml.inference.unseen import unseen_spread
from bayesdml.inference.wide import Block, WideLayer
from bayesdml.network import Activations, Network, Unit, expand
from bayesdml.network.objective import Expansion

# Bends over all the varying parameters, and for any one of them. Cost grows as their square.
_TOTAL_WIDTH, _WIDEST, _NARROWEST = 128, 64, 4
# Rows × bends² that one Hessian may cost, which narrows the layer from 60,000 rows on.
_HESSIAN_BUDGET = 1e9
# The prior variance of the multiple of a treatment's fitted mean, in one row's sampling
# variances: as wide as any grown unit's may be.
_CONFOUNDING_VARIANCE = 25.0
# Rows on which the treatments' equations and the priors' units are estimated.
_SAMPLE_ROWS = 25_000
# Newton steps for an intercept, and the gain in log density at which they stop.
_INTERCEPT_STEPS, _SETTLED = 40, 1e-2

# A role of parameters, and a kind of block.
_ScaleKey = tuple[str, str]


@dataclass(frozen=True)
class _Member:
    """A unit of the output layer, with its weights and their prior variances, each (k,)."""

    owner: int
    unit: Unit
    weights: Tensor
    variance: Tensor
    scale: _ScaleKey | None = None


def build_model(problem: Problem, grown: Network) -> tuple[BayesianModel, Tensor]:
    """The model around a grown network, and the sd (P,) of the part of φ(x) that it cannot see.

    Draws from torch's generator.
    """
    sample, varying = Subsample(problem, _SAMPLE_ROWS), bool(problem.wiring.varying)
    activations = sample.activations
    grown = _for_average_unit(problem, grown)
    here = expand(objective_on(problem, sample.rows), grown(activations.inputs), varying)
    temperature = _temperature(problem, here)
    if not varying:
        model = BayesianModel(problem, plausible(problem, grown), temperature)
        return model, torch.zeros_like(grown.weights)
    members = _members(grown, activations)
    # One row's sampling variance for each parameter makes the priors free of the data's units.
    bend = here.per_row()[1]
    widest = grown.variance[: grown.n_parameters]
    row_variance = (temperature / bend).where(bend > 0, widest).minimum(widest)
    members += [
        _Member(
            p, block.unit, torch.zeros_like(block.variance), block.variance * row_variance[p], key
        )
        for p, block, key in _blocks(sample, grown)
    ]
    effect = 1.0
    if problem.cluster is not None:
        design = _network(grown, members).design(activations.inputs)
        effect = sample.design_effect(design.row_gradients(here.score))
        # Growth allowed for the clusters by narrowing its priors, which the temperature now does.
        members = [replace(each, variance=each.variance * effect) for each in members]
    network = _network(grown, members).recentred(problem.inputs, problem.weights)
    unseen = unseen_spread(problem, grown, row_variance * effect)
    return BayesianModel(problem, plausible(problem, network), temperature * effect), unseen


def _for_average_unit(problem: Problem, network: Network) -> Network:
    """Absorbed effects leave the intercepts open. They get the values that fit without them."""
    if problem.absorbed is None:
        return network
    phi, at = network(problem.inputs), effect_positions(problem.likelihood)
    weights = network.weights.clone()
    for _ in range(_INTERCEPT_STEPS):
        here = expand(problem.objective, phi, False)
        step = -here.score.sum(0)[at] / here.curvature[0].diagonal()[at]
        gain = -step @ here.score.sum(0)[at]
        if problem.likelihood.family.link != OUTCOME:
            step[0].clamp_(-1, 1)
        phi[:, at] += step
        weights[at] += step
        if not gain > _SETTLED:
            break
    return replace(network, weights=weights)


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


def _members(network: Network, activations: Activations) -> list[_Member]:
    sizes, start = [len(activations[unit]) for unit in network.units], network.n_parameters
    arrays = (
        each[start:].split(sizes) for each in (network.owner, network.weights, network.variance)
    )
    return [
        _Member(int(owner[0]), unit, weights, variance)
        for unit, owner, weights, variance in zip(network.units, *arrays, strict=True)
    ]


def _blocks(sample: Subsample, grown: Network) -> Iterator[tuple[int, Block, _ScaleKey | None]]:
    """The wide layer's blocks and the treatments' fitted means, each with its owner and scale."""
    problem, activations = sample.problem, sample.activations
    wiring, members = problem.wiring, _members(grown, activations)
    total = min(_TOTAL_WIDTH, problem.n / 2, (_HESSIAN_BUDGET / problem.n) ** 0.5)
    width = max(min(int(total / len(wiring.varying)), _WIDEST), _NARROWEST)
    layer = WideLayer(problem, width)
    for allowed in dict.fromkeys(wiring.allowed[p] for p in wiring.varying):
        roles = {p: _role(problem, p) for p in wiring.varying if wiring.allowed[p] == allowed}
        intercepts = [p for p, role in roles.items() if role == "intercepts"]
        equations = treatment_equations(sample, allowed) if intercepts else []
        networks = [each.network for each in equations]
        own = [each for each in members if each.owner in roles]
        theirs = [replace(m, owner=-1) for each in networks for m in _members(each, activations)]
        outputs = [(m.owner, activations.standardised((m.unit,), m.weights)) for m in own + theirs]
        blocks = layer.on_inputs(allowed, [grown, *networks])
        for p, role in roles.items():
            shared = layer.shared([unit for owner, unit in outputs if owner != p])
            deep = [b for m in own if m.owner == p for b in layer.linearised(m.unit, m.weights)]
            yield from ((p, block, (role, block.kind)) for block in blocks + shared + deep)
        # Left out of the outcome's equation, a first stage's covariate would act as an instrument.
        names = problem.likelihood.names
        for member in (m for m in own if " ~ Intercept" in names[m.owner]):
            wide = torch.full_like(member.variance, _CONFOUNDING_VARIANCE)
            block = Block("first stage", member.unit, wide)
            yield from ((p, block, None) for p in intercepts if names[p].startswith("Intercept"))
        borrowed = list(dict.fromkeys(each.unit for each in own))
        for equation in equations:
            for unit in equation.fitted_means(borrowed, blocks):
                block = Block("treatment", unit, equation.t.new_tensor([_CONFOUNDING_VARIANCE]))
                yield from ((p, block, None) for p in intercepts)


def _role(problem: Problem, p: int) -> str:
    """Parameters of one role share their scales, which keeps them few however many terms vary."""
    likelihood = problem.likelihood
    if p >= len(likelihood.terms):
        return "globals"
    return "slopes" if p in likelihood.slopes else "intercepts"


def _network(grown: Network, members: list[_Member]) -> Network:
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
