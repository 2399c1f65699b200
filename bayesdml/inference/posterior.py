"""Draw from the posterior of the output layer and the globals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bayesdml._util.runtime import run_tasks, stage
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.core.problem import Problem
from bayesdml.core.settings import Settings
from bayesdml.inference.model import BayesianModel
from bayesdml.inference.nuts import nearly_normal, run_chain
from bayesdml.inference.svi import run_svi
from bayesdml.inference.whitening import whiten
from bayesdml.network import Network

# Past this many rows, SVI takes the others' likelihood to second order.
_SVI_EXACT_ROWS = 4_000
MAX_NUTS_CELLS = 100_000_000


@dataclass(frozen=True)
class Posterior:
    """Draws of the network's weights, (chains, draws, M), and how they were obtained.

    Attributes:
        network: Its weights are the draws' mean.
        elbo: SVI's objective at each step; empty for NUTS.
        converged: SVI came to rest, or NUTS had no divergence.
        sample_stats: NUTS's statistics, each (chains, draws).
        calibrated: The draws were rescaled to the sandwich covariance, as a quasi-likelihood,
            weights or clusters require.
    """

    network: Network
    draws: Tensor
    elbo: Tensor
    converged: bool
    sample_stats: Mapping[str, Tensor]
    calibrated: bool

    @property
    def note(self) -> str:
        """One sentence on how the sampler ended."""
        if self.sample_stats:
            chains, draws = self.draws.shape[:2]
            count = int(self.sample_stats["diverging"].sum())
            advice = " Raise warmup=, or give the globals tighter priors." if count else ""
            return f"NUTS: {chains} chains of {draws} draws, with {count} divergences.{advice}"
        if self.converged:
            return f"SVI converged after {len(self.elbo)} steps."
        return (
            f"SVI did not converge in {len(self.elbo)} steps. The debiased rows do not depend on "
            "it; for the others use method='nuts'."
        )


def sample_posterior(
    problem: Problem, network: Network, settings: Settings, progress: bool
) -> Posterior:
    """Run SVI or NUTS from a trained network."""
    model = BayesianModel(problem, network.recentred(problem.inputs, problem.weights))
    chains, draws = settings.chains, settings.draws
    stats: dict[str, Tensor] = {}
    if settings.method == "svi":
        whitened = whiten(model, _SVI_EXACT_ROWS)
        with stage("SVI", None, progress) as advance:
            u, elbo, converged = run_svi(whitened, chains * draws, advance)
        u = u.reshape(chains, draws, -1)
    else:
        if (cells := problem.n * len(network.weights)) > MAX_NUTS_CELLS:
            raise ValueError(
                f"NUTS would hold {cells:,} rows × weights, and the limit is {MAX_NUTS_CELLS:,}. "
                "Use method='svi', which agrees with it at this size."
            )
        whitened = whiten(model, problem.n)
        serial = settings.n_jobs == 1
        total = chains * (settings.warmup + draws) if serial else chains
        with stage("NUTS", total, progress) as advance:
            seeds = (child_seed(settings.seed, Stream.CHAINS, chain) for chain in range(chains))
            shared = (whitened, nearly_normal(whitened), settings.warmup, draws)
            tasks = [(*shared, seed, advance if serial else None) for seed in seeds]
            runs = []
            for run in run_tasks(run_chain, tasks, settings.n_jobs):
                runs.append(run)
                if not serial:
                    advance()
        u = torch.stack([run[0] for run in runs])
        stats = {name: torch.stack([run[1][name] for run in runs]) for name in runs[0][1]}
        elbo, converged = u.new_zeros(0), not stats["diverging"].any()
    weights = whitened.weights(u)
    mean = replace(model.network, weights=weights.mean((0, 1)))
    return Posterior(mean, weights, elbo, converged, stats, whitened.sandwich is not None)
