"""The treatment's equation, as hidden units for the outcome's.

Shrinkage leaves a little of every confounder out of α(x), and the slope takes it up. Under a joint
prior with correlated weights in the two equations, α's prior given T is centred on a multiple of
the treatment's fitted mean. So that mean is a unit under a wide prior, as in Hahn, Carvalho and
Puelz (2018), with a multiple of its own for each kind of unit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml.core.training import grow_treatment, net_of_units
from bayesdml.inference.diffuse import MAX_ROWS, diffuse_means
from bayesdml.inference.scales import settle_scales
from bayesdml.inference.subsample import Subsample
from bayesdml.inference.wide import Block
from bayesdml.network import Network, Unit, input_unit
from bayesdml.network.factorise import cholesky

# Each treatment's equation costs a grown network.
_MAX_EQUATIONS = 6
# Rounds of learning the noise and the scales in turn.
_ROUNDS = 2
# The sd that a unit of the outcome's network adds to a standardised T, at its median scale.
_BORROWED_SD = 0.05


@dataclass(frozen=True)
class Equation:
    """A standardised treatment column `t` on the sample, and the network grown for its mean."""

    sample: Subsample
    allowed: tuple[int, ...]
    t: Tensor
    network: Network

    def fitted_means(self, borrowed: Sequence[Unit], wide: Sequence[Block]) -> list[Unit]:
        """The posterior mean of E[t | x], as a unit for each block.

        The blocks are this network's units, those `borrowed` from the outcome's, the `wide`
        layer's, and the diffuse processes. All but the first have a scale that is learnt here.
        """
        problem, activations, grown = self.sample.problem, self.sample.activations, self.network
        blocks = [(grown.units, grown.variance[1:])]
        if borrowed:
            totals = [activations[u].var(1).sum().expand(len(activations[u])) for u in borrowed]
            blocks.append((tuple(borrowed), _BORROWED_SD**2 / torch.cat(totals).clamp(min=1e-12)))
        blocks += [((block.unit,), block.variance) for block in wide]
        if not (units := [unit for own, _ in blocks for unit in own]):
            return []
        features = torch.cat([activations[unit] for unit in units])
        weights, residuals = self._regress(features, [variance for _, variance in blocks])
        means = [
            Unit("mix", own, torch.nn.functional.pad(part, (0, 1))[None])
            for (own, _), part in zip(blocks, weights, strict=True)
            if own
        ]
        tame = [i for i in self.allowed if not problem.wiring.heavy[i]]
        # Within a cluster, neighbours share their noise too.
        if problem.n <= MAX_ROWS and problem.cluster is None and tame:
            bends = {block.unit for block in wide if block.kind == "bends"}
            plain = [unit for unit in units if unit not in bends]
            means += diffuse_means(residuals, activations, input_unit(tame), plain)
        return means

    def _regress(
        self, features: Tensor, variances: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Tensor]:
        """Each block's weights, and the residuals."""
        t, row_weights = self.t, self.sample.problem.weights[self.sample.rows]
        features = features - (features @ row_weights / row_weights.sum())[:, None]
        variance, sizes = torch.cat(list(variances)), [len(each) for each in variances]
        scaled_by = torch.repeat_interleave(torch.tensor(sizes, device=t.device)) - 1
        weighted = features * row_weights
        gram, pull = weighted @ features.T, weighted @ t

        residuals = t - self.network(self.sample.activations.inputs)[:, 0]
        effect = self.sample.design_effect(weighted * residuals)
        log_scales = t.new_zeros(len(sizes) - 1)
        for _ in range(_ROUNDS):
            noise = effect * (row_weights @ residuals.square() / len(t)).clamp(min=1e-12)
            prior = variance * (2 * torch.nn.functional.pad(log_scales, (0, 1))[scaled_by]).exp()
            covariance = torch.cholesky_inverse(cholesky(gram / noise + prior.reciprocal().diag()))
            mean, _, log_scales = settle_scales(
                covariance @ pull / noise, covariance, scaled_by, variance.sqrt(), log_scales
            )
            residuals = t - mean @ features
        return mean.split(sizes), residuals


def treatment_equations(sample: Subsample, allowed: tuple[int, ...]) -> list[Equation]:
    """One for each of the first treatment columns, on the `allowed` inputs.

    An endogenous one has its first stage already. Its instruments take its place, since a
    confounder of theirs that shrinkage leaves biases the ratio.
    """
    problem, rows = sample.problem, sample.problem.rows
    given = rows.t if rows.stage is None else rows.stage[..., len(problem.data.endogenous) :]
    columns, weights = given[sample.rows].flatten(1), problem.weights[sample.rows]
    equations = []
    for t in columns.T[columns.amax(0) > columns.amin(0)][:_MAX_EQUATIONS]:
        t = (t - weights @ t / weights.sum()) / t.std()
        network = grow_treatment(problem, sample.rows, t, sample.activations, allowed)
        if problem.absorbed is not None:
            mean = network(sample.activations.inputs)[:, 0]
            t = mean + net_of_units(problem, t - mean, sample.rows)
        equations.append(Equation(sample, allowed, t, network))
    return equations
