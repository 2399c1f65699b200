"""Draw from the posterior of the network's weights and the globals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bayesdml._util.runtime import isolated, run_tasks, stage
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.core.problem import Problem
from bayesdml.core.settings import Settings
from bayesdml.inference.assembly import build_model
from bayesdml.inference.laplace import needs_sandwich
from bayesdml.inference.model import BayesianModel
from bayesdml.inference.nuts import run_nuts
from bayesdml.inference.quarter_turns import quarter_turns
from bayesdml.inference.svi import Guide, run_svi
from bayesdml.inference.whitening import Whitened, whiten
from bayesdml.network import Network

# Past this many rows, SVI takes the others' likelihood to second order.
_SVI_EXACT_ROWS = 4_000
MAX_NUTS_CELLS = 100_000_000


@dataclass(frozen=True)
class Posterior:
    """Draws of the network's weights, (chains, draws, M), and how they were obtained.

    Attributes:
        network: Its weights are the draws' mean.
        elbo: SVI's objective at each step; empty for other draws.
        converged: SVI came to rest, or NUTS had no divergence.
        sample_stats: NUTS's statistics, each (chains, draws); empty for other draws.
        calibrated: The draws were rescaled to the sandwich covariance, as a quasi-likelihood,
            weights or clusters require.
        temperature: What the log-likelihood was divided by.
        unseen: The sd (P,) of the part of φ(x) that is too fine for the network to find.
    """

    network: Network
    draws: Tensor
    elbo: Tensor
    converged: bool
    sample_stats: Mapping[str, Tensor]
    calibrated: bool
    temperature: float = 1.0
    unseen: Tensor | None = None

    def model(self, problem: Problem) -> BayesianModel:
        """The Pyro model whose posterior this is."""
        return BayesianModel(problem, self.network, self.temperature)

    @property
    def sampler(self) -> str:
        return "NUTS" if self.sample_stats else "SVI" if len(self.elbo) else "own draws"

    @property
    def note(self) -> str:
        """One sentence on how the sampler ended."""
        chains, draws = self.draws.shape[:2]
        if self.sample_stats:
            count = int(self.sample_stats["diverging"].sum())
            advice = " Raise warmup=, or give the globals tighter priors." if count else ""
            return f"NUTS: {chains} chains of {draws} draws, with {count} divergences.{advice}"
        if not len(self.elbo):
            return f"The {chains * draws:,} draws are your own, and their convergence is unchecked."
        if self.converged:
            return f"SVI converged after {len(self.elbo)} steps."
        spoilt = int((~self.elbo.isfinite()).sum())
        reason = f", and the density was not finite in {spoilt} of them" * bool(spoilt)
        return (
            f"SVI did not converge in {len(self.elbo)} steps{reason}. The debiased rows do not "
            "depend on it; for the others use method='nuts'."
        )


def sample_posterior(
    problem: Problem,
    network: Network,
    settings: Settings,
    progress: bool,
    guide: Guide | None = None,
) -> Posterior:
    """Add the wide layer to a grown network, and run SVI or NUTS on the whole."""
    model, unseen = build_model(problem, network)
    elbo = network.weights.new_zeros(0)
    stats: dict[str, Tensor] = {}
    if settings.method == "svi":
        whitened = whiten(model, _SVI_EXACT_ROWS)
        with stage("SVI", None, progress) as advance:
            found = run_svi(whitened, settings.chains * settings.draws, advance, guide)
        u = found.draws.unflatten(0, (settings.chains, settings.draws))
        elbo, converged = found.elbo, found.converged
    else:
        if (cells := problem.n * len(model.network.weights)) > MAX_NUTS_CELLS:
            raise ValueError(
                f"NUTS would hold {cells:,} rows × weights, and the limit is {MAX_NUTS_CELLS:,}. "
                "Use method='svi', which agrees with it at this size."
            )
        whitened = whiten(model, problem.n)
        u, stats = _run_chains(whitened, settings, progress)
        converged = not stats["diverging"].any()
    weights = model.weights(whitened.calibrate(whitened.coordinates(u)[0]))
    mean = replace(model.network, weights=weights.mean((0, 1)))
    return Posterior(
        mean,
        weights,
        elbo,
        converged,
        stats,
        needs_sandwich(model.problem),
        model.temperature,
        unseen,
    )


def _run_chains(
    whitened: Whitened, settings: Settings, progress: bool
) -> tuple[Tensor, dict[str, Tensor]]:
    chains, serial = settings.chains, settings.n_jobs == 1
    total = chains * (settings.warmup + settings.draws) if serial else chains
    with stage("NUTS", total, progress) as advance:
        seeds = (child_seed(settings.seed, Stream.CHAINS, chain) for chain in range(chains))
        chain = quarter_turns(whitened) or partial(run_nuts, whitened)
        lengths = settings.warmup, settings.draws
        tasks = [(chain, seed, *lengths, advance if serial else None) for seed in seeds]
        runs = []
        for run in run_tasks(_seeded, tasks, settings.n_jobs):
            runs.append(run)
            if not serial:
                advance()
    stats = {name: torch.stack([run[1][name] for run in runs]) for name in runs[0][1]}
    return torch.stack([run[0] for run in runs]), stats


def _seeded(chain: Callable[..., Any], seed: int, *arguments: Any) -> Any:
    with isolated(seed):
        return chain(*arguments)
