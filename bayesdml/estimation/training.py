"""Train everything that a fit holds: the full network, its posterior, and the nuisances."""

import numpy as np

from bayesdml._util.runtime import run_tasks, stage
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.core.problem import Problem
from bayesdml.core.settings import Settings
from bayesdml.core.training import fit_network, training_rows
from bayesdml.estimation.estimator import Estimator
from bayesdml.inference import sample_posterior
from bayesdml.network import Architecture
from bayesdml.nuisance import (
    CrossFitting,
    KnownLaw,
    NetworkLaw,
    NetworkTheta,
    Nuisances,
    TreatmentLaw,
    constant_nuisances,
)


def train_all(
    problem: Problem,
    settings: Settings,
    architecture: Architecture | None,
    known: TreatmentLaw | None,
    progress: bool,
) -> Estimator:
    """Fit the networks and the posterior. Call it under `isolated`."""
    rng = np.random.default_rng(child_seed(settings.seed, Stream.NETWORK_ROWS))
    rows = training_rows(problem, np.ones(problem.n, dtype=bool), rng)
    with stage("Network", None, progress):
        network, _ = fit_network(problem, rows, architecture)
    if problem.wiring.varying:
        plan = CrossFitting(
            problem,
            NetworkTheta(problem, architecture),
            KnownLaw(known) if known else NetworkLaw(problem),
            settings.folds,
            three_way=settings.split == "three-way",
        )
        splits = _repeated(plan, settings, progress)
    else:
        splits = [constant_nuisances(problem, network.weights)]
    posterior = sample_posterior(problem, network, settings, progress)
    return Estimator(problem, settings, architecture, posterior, tuple(splits), known is not None)


def _repeated(plan: CrossFitting, settings: Settings, progress: bool) -> list[Nuisances]:
    jobs = settings.n_jobs if settings.repeats > 1 else 1
    seeds = (child_seed(settings.seed, Stream.SPLITS, each) for each in range(settings.repeats))
    splits = []
    with stage("Folds", settings.repeats * settings.folds, progress) as advance:
        tasks = [(seed, advance if jobs == 1 else None) for seed in seeds]
        for split in run_tasks(plan.split, tasks, jobs):
            splits.append(split)
            for _ in range(0 if jobs == 1 else settings.folds):
                advance()
    return splits
