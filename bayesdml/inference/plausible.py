"""Keep the default priors to outcomes that could happen, under a logarithmic or a logit link.

Priors are set in one row's standard errors, which suits the outcome's own scale. Behind a link,
five of those can be a factor of 100,000.
"""

from dataclasses import replace

import torch

from bayesdml.core.problem import Problem
from bayesdml.families.family import LATENT_OUTCOME, OUTCOME
from bayesdml.inference.subsample import Subsample
from bayesdml.network import Network

# In units of the index: what a term's mean may add, and what a unit may that growth did not want.
_TERM_SD, _UNIT_SD = 1.0, 0.5
# A term's prior is also at least this many times as wide as its fitted value, so it never pulls an
# estimate by more than a quarter of its standard error.
_ROOM = 2.0
_SAMPLE_ROWS = 5_000


def plausible(problem: Problem, network: Network) -> Network:
    """The same network, with its widest prior variances lowered."""
    likelihood, family = problem.likelihood, problem.likelihood.family
    if not family.builtin or family.choice or family.link in (OUTCOME, LATENT_OUTCOME):
        return network
    size, terms = network.n_parameters, len(likelihood.terms)
    sample = Subsample(problem, _SAMPLE_ROWS).rows
    rows = problem.rows.take(sample)
    jacobian = likelihood.index_derivatives(network.weights[:size], rows)[2]
    reach = jacobian.square().sum(1).mean(0)
    most = torch.full_like(network.variance, torch.inf)
    fitted = (network.weights - network.prior_mean)[:terms]
    most[:terms] = _TERM_SD**2 / reach + (_ROOM * fitted).square()
    if network.scaled_by is not None:
        added = (network.scaled_by < 0) & (network.weights == 0)
        added[:size] = False
        # A unit that hardly varies may still have a large weight.
        spread = network.design(problem.inputs[:, sample]).features[added].var(1)
        most[added] = _UNIT_SD**2 / spread
    return replace(network, variance=network.variance.minimum(most))
