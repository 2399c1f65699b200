"""The part of θ(x) that is too fine for the network to find.

Growth keeps a unit only if it stands out from the many that were tried, so the more units it kept,
the more lie just under its threshold. Together they hardly move an average over rows, but they are
much of a single row's error. Draws of θ(x) for single rows therefore get a rough random function
as well, which the data do not inform.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.network import Network, Unit, input_unit

# Its variance for each grown weight, in sampling variances of the parameter's mean. Calibrated on
# the rows of the benchmark's designs and of ACIC 2016's odd settings.
_PER_WEIGHT = 0.6
# Waves in random directions, each about one standard deviation of the inputs long.
_WAVES, _FREQUENCY = 16, 6.0


def unseen_spread(problem: Problem, grown: Network, row_variance: Tensor) -> Tensor:
    """Its sd for each parameter, (P,), given one row's sampling variance of each."""
    size = grown.n_parameters
    counts = torch.bincount(grown.owner[size:], minlength=size)
    return (_PER_WEIGHT * counts * row_variance / problem.n).sqrt()


def with_unseen(
    problem: Problem, network: Network, draws: Tensor, spread: Tensor
) -> tuple[Network, Tensor]:
    """The network and its draws (chains, draws, M), with waves of that spread and of mean zero.

    Draws from torch's generator.
    """
    for p in spread.nonzero()[:, 0].tolist():
        allowed = problem.wiring.allowed[p]
        waves = torch.randn(_WAVES, len(allowed) + 1, dtype=draws.dtype).to(draws)
        waves *= _FREQUENCY / waves[:, :-1].norm(dim=1, keepdim=True)
        # A sine beside each cosine gives every row the same variance.
        waves = waves.repeat(2, 1)
        waves[_WAVES:, -1] += math.pi / 2
        unit = Unit("cos", (Unit("mix", (input_unit(allowed),), waves),))
        zeros, sd = draws.new_zeros(len(waves)), spread[p] / _WAVES**0.5
        noise = torch.randn(*draws.shape[:2], len(waves), dtype=draws.dtype).to(draws) * sd
        draws = torch.cat([draws, noise - noise.mean((0, 1))], -1)
        network = replace(
            network,
            units=(*network.units, unit),
            owner=torch.cat([network.owner, torch.full_like(zeros, p, dtype=torch.long)]),
            centre=torch.cat([network.centre, zeros]),
            weights=torch.cat([network.weights, zeros]),
            prior_mean=torch.cat([network.prior_mean, zeros]),
            variance=torch.cat([network.variance, zeros + sd**2]),
            scaled_by=None,
        )
    return network, draws
