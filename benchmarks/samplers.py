"""NUTS for a Beta outcome in bayesdml, NumPyro and Pyro. Each is timed after its imports.

The peers run at their defaults on the same model and priors, and keep as many draws as we do. They
are handed our hidden layer ready trained, while our time includes training it and the cross-fits.
"""

import math
import time
from typing import NamedTuple

import numpy as np

WARMUP, DRAWS = 1000, 2000


class Model(NamedTuple):
    """logit(mean) = weights @ regressors (M, n). The second weight is E[β(X)]."""

    y: np.ndarray
    regressors: np.ndarray
    prior_mean: np.ndarray
    prior_sd: np.ndarray
    log_precision_prior: tuple[float, float]
    scaled_by: np.ndarray  # the random scale of each weight's prior, or −1 for none
    log_scale_sd: float


class Chains(NamedTuple):
    seconds: float
    slope: np.ndarray  # (chains, draws)
    divergences: int


def ours(arguments, seed):
    """The chains, the model for the peers, and ArviZ's diagnostics of mean θ and the precision."""
    from bayesdml import fit

    start = time.perf_counter()
    result = fit(**arguments, method="nuts", seed=seed, progress=False)
    seconds = time.perf_counter() - start
    idata = result.idata
    slope = idata.posterior["mean_theta"].sel(term="t").to_numpy()
    chains = Chains(seconds, slope, int(idata.sample_stats["diverging"].sum()))
    return chains, _model(result.model), result.summary().to_frame()


def _model(model):
    from bayesdml.inference.model import LOG_SCALE_SD

    problem, network = model.problem, model.network
    features = network.design(problem.inputs).features
    regressors = features.where((network.owner == 0)[:, None], features * problem.rows.t[:, 0])
    in_index = network.owner < 2
    arrays = (regressors, network.prior_mean, network.variance.sqrt())
    prior = problem.likelihood.globals[0].prior
    return Model(
        problem.data.y,
        *(each[in_index].numpy() for each in arrays),
        (float(prior.loc), float(prior.scale)),
        network.scaled_by[in_index].numpy().astype(np.int32),
        LOG_SCALE_SD,
    )


def _beta_regression(library, distributions, sigmoid, model):
    """The wide layer's weights are non-centred, as is usual for a hierarchical prior."""
    y, regressors, prior_mean, prior_sd, log_precision_prior, membership, log_scale_sd = model
    scale_prior = distributions.Normal(0 * membership[:, 0], log_scale_sd).to_event(1)
    growth = math.e ** (library.sample("log scales", scale_prior) @ membership)
    unscaled = library.sample("weights", distributions.Normal(prior_mean, prior_sd).to_event(1))
    weights = unscaled * growth
    precision = library.sample("precision", distributions.LogNormal(*log_precision_prior))
    eta = weights @ regressors
    outcome = distributions.Beta(sigmoid(eta) * precision, sigmoid(-eta) * precision)
    library.sample("y", outcome.to_event(1), obs=y)


def _single_precision(model):
    """The peers' default. It would round the most extreme outcomes to 0 or 1."""
    tiny = np.finfo(np.float32).eps
    arrays = (np.clip(model.y, tiny**4, 1 - tiny), *model[1:4])
    return [np.array(each, dtype=np.float32) for each in arrays]


def _membership(model):
    """(scales, M), with a 1 where a weight has that scale."""
    return np.float32(np.arange(model.scaled_by.max() + 1)[:, None] == model.scaled_by)


def numpyro_nuts(model, seed):
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS

    start = time.perf_counter()
    priors = (model.log_precision_prior, _membership(model), model.log_scale_sd)
    data = (*_single_precision(model), *priors)
    kernel = NUTS(lambda: _beta_regression(numpyro, numpyro.distributions, jax.nn.sigmoid, data))
    mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
    mcmc.run(jax.random.key(seed))
    slope = np.asarray(mcmc.get_samples(group_by_chain=True)["weights"][..., 1])
    seconds = time.perf_counter() - start
    return Chains(seconds, slope, int(mcmc.get_extra_fields()["diverging"].sum()))


def pyro_nuts(model, seed):
    import pyro
    import torch
    from pyro.infer import MCMC, NUTS

    start = time.perf_counter()
    pyro.set_rng_seed(seed)
    priors = (model.log_precision_prior, torch.from_numpy(_membership(model)), model.log_scale_sd)
    data = (*map(torch.from_numpy, _single_precision(model)), *priors)
    kernel = NUTS(lambda: _beta_regression(pyro, pyro.distributions, torch.sigmoid, data))
    mcmc = MCMC(kernel, warmup_steps=WARMUP, num_samples=DRAWS, disable_progbar=True)
    mcmc.run()
    slope = mcmc.get_samples(group_by_chain=True)["weights"][..., 1].numpy()
    seconds = time.perf_counter() - start
    return Chains(seconds, slope, len(mcmc.diagnostics()["divergences"]["chain 0"]))


PEERS = {"NumPyro": numpyro_nuts, "Pyro": pyro_nuts}
