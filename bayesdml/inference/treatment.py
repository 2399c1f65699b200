"""The treatment's equation, as hidden units for the outcome's.

Shrinkage leaves a little of every confounder out of α(x), and the slope takes it up. Under a joint
prior with correlated weights in the two equations, α's prior given T is centred on a multiple of
the treatment's fitted mean. So that mean is a unit under a wide prior, as in Hahn, Carvalho and
Puelz (2018), with a multiple of its own for each kind of unit.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from bayesdml import families
from bayesdml.core.problem import Problem
from bayesdml.families import Rows
from bayesdml.inference.factors import cholesky
from bayesdml.inference.scales import settle_scales
from bayesdml.inference.wide import Block
from bayesdml.network import Activations, Network, Unit, Wiring, train

# Rounds of learning the noise and the scales in turn; a third changes little.
_ROUNDS = 2
# The sd that a unit of the outcome's network adds to a standardised T, at its median scale.
_BORROWED_SD = 0.05


def grow_treatment(
    problem: Problem, rows: slice, t: Tensor, activations: Activations, allowed: tuple[int, ...]
) -> Network:
    """A network for the mean of one treatment column, grown by least squares."""
    data = Rows(t, t.new_zeros(len(t), 0))
    likelihood = families.bind(
        families.resolve("normal"), data, outcome="treatment", terms=[], fixed={"scale": 1.0}
    )
    objective = replace(problem.objective.take(rows), likelihood=likelihood, rows=data)
    wiring = Wiring((allowed,), problem.wiring.curved, problem.wiring.heavy)
    return train(objective, activations, wiring)[0]


def fitted_means(
    t: Tensor,
    row_weights: Tensor,
    activations: Activations,
    grown: Network,
    borrowed: Sequence[Unit],
    wide: Sequence[Block],
) -> list[Unit]:
    """The posterior mean of E[t | x] for a standardised t (n,), as a unit for each block.

    The blocks are the `grown` units, those `borrowed` from the outcome's network, and the `wide`
    layer's. All but the first have a scale that is learnt here.
    """
    blocks = [(grown.units, grown.variance[1:])]
    if borrowed:
        totals = [activations[u].var(1).sum().expand(len(activations[u])) for u in borrowed]
        blocks.append((tuple(borrowed), _BORROWED_SD**2 / torch.cat(totals).clamp(min=1e-12)))
    blocks += [((block.unit,), block.variance) for block in wide]
    features = torch.cat([activations[unit] for units, _ in blocks for unit in units])
    features = features - (features @ row_weights / row_weights.sum())[:, None]
    variance = torch.cat([each for _, each in blocks])
    sizes = [len(each) for _, each in blocks]
    scaled_by = torch.repeat_interleave(torch.tensor(sizes, device=t.device)) - 1
    weighted = features * row_weights
    gram, pull = weighted @ features.T, weighted @ t

    residuals = t - grown.weights[0] - grown.weights[1:] @ features[: sizes[0]]
    log_scales, mean = t.new_zeros(len(blocks) - 1), None
    for _ in range(_ROUNDS):
        noise = (row_weights @ residuals.square() / len(t)).clamp(min=1e-12)
        prior = variance * (2 * torch.nn.functional.pad(log_scales, (0, 1))[scaled_by]).exp()
        factor = cholesky(gram / noise + prior.reciprocal().diag())
        if factor is None:
            return []
        covariance = torch.cholesky_inverse(factor)
        mean, _, log_scales = settle_scales(
            covariance @ pull / noise, covariance, scaled_by, variance.sqrt(), log_scales
        )
        residuals = t - mean @ features
    assert mean is not None
    parts = zip(blocks, mean.split(sizes), strict=True)
    return [
        Unit("mix", units, torch.nn.functional.pad(weights, (0, 1))[None])
        for (units, _), weights in parts
        if units
    ]
