"""Train one model: its full network, its posterior, and the nuisances."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from bayesdml._util.runtime import run_tasks, stage
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.core.problem import Problem
from bayesdml.core.settings import Settings
from bayesdml.core.training import fit_network, training_rows
from bayesdml.estimation.estimator import Estimator
from bayesdml.inference import Guide, sample_posterior
from bayesdml.network import Architecture, Network
from bayesdml.nuisance import (
    CrossFitting,
    EstimatorLaw,
    KnownLaw,
    NetworkLaw,
    NetworkTheta,
    Nuisances,
    TreatmentLaw,
    constant_nuisances,
)
from bayesdml.nuisance.instrumented import regressors_as_treatments
from bayesdml.nuisance.learners import LawLearner

# Rows × inputs from which folds in threads finish sooner. So many weights cost about as an input.
_THREADED_CELLS, _WEIGHTS_PER_INPUT = 100_000, 3


@dataclass(frozen=True)
class Trainer:
    """How each of a fit's models is trained.

    `known` is T's law where the user stated it, and `learner` their estimator for learning it.
    """

    settings: Settings
    architecture: Architecture | None
    known: TreatmentLaw | None
    progress: bool
    guide: Guide | None = None
    learner: Any = None

    def rows(self, problem: Problem) -> Tensor:
        """Those on which the posterior's network is grown."""
        rng = np.random.default_rng(child_seed(self.settings.seed, Stream.NETWORK_ROWS))
        return training_rows(problem, np.ones(problem.n, dtype=bool), rng)

    def network(self, problem: Problem) -> Network:
        with stage("Network", None, self.progress):
            return fit_network(problem, self.rows(problem), self.architecture)[0]

    def estimator(self, problem: Problem, network: Network) -> Estimator:
        """Cross-fit the nuisances, and draw from the posterior around this network."""
        settings = self.settings
        if problem.wiring.varying:
            plan = CrossFitting(
                problem,
                NetworkTheta(problem, self.architecture),
                self._law_learner(problem),
                settings.folds,
                three_way=settings.split == "three-way",
                side_by_side=self._threads_pay(problem, network),
            )
            splits = _repeated(plan, settings, self.progress)
        else:
            splits = [constant_nuisances(problem, network.weights)]
        posterior = sample_posterior(problem, network, settings, self.progress, self.guide)
        known = self.known is not None
        return Estimator(problem, settings, self.architecture, posterior, tuple(splits), known)

    def _threads_pay(self, problem: Problem, network: Network) -> bool:
        """The folds are large, and have no learner of the user's, which would draw numbers."""
        own = self.architecture is None and self.learner is None
        width = max(len(problem.inputs), len(network.weights) / _WEIGHTS_PER_INPUT)
        return own and problem.inputs.is_cpu and problem.n * width >= _THREADED_CELLS

    def _law_learner(self, problem: Problem) -> LawLearner[Any]:
        if self.known is not None:
            return KnownLaw(self.known)
        if problem.data.instruments:
            problem = regressors_as_treatments(problem)
        curved = bool(problem.likelihood.curves)
        if self.learner is None:
            return NetworkLaw(problem, curved)
        return EstimatorLaw(problem, self.learner, curved)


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
