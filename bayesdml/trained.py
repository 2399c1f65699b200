"""Train everything that a fit holds: the full network, its posterior, and the cross-fits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesdml import debias
from bayesdml.debias import Answer, Bootstrap, CrossFit, Debiased, TreatmentLaw
from bayesdml.estimand import Estimand, State, Target
from bayesdml.inference import Posterior, sample_posterior
from bayesdml.network import Architecture
from bayesdml.problem import Problem
from bayesdml.runtime import child_seed, isolated, run_tasks, stage
from bayesdml.settings import Settings, check_level


@dataclass(frozen=True, eq=False)
class Trained:
    """The state of a fit, and the three answers that it gives about a target.

    Attributes:
        splits: One cross-fit per repeat.
        known_treatment: The user stated T's law, which each split then holds.
    """

    problem: Problem
    settings: Settings
    architecture: Architecture | None
    posterior: Posterior
    splits: tuple[CrossFit, ...]
    known_treatment: bool

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.problem, self.posterior, child_seed(self.settings.seed, 3))

    def estimand(self, target: Target) -> Estimand:
        split, problem = self.splits[0], self.problem
        state = State(problem, split.phi, problem.rows, slice(0, problem.n))
        return target.estimand(state, split.curvature.inverse if split.curvature else None)

    def debias(self, target: Target, level: float) -> Debiased:
        check_level(level)
        with isolated():
            estimand = self.estimand(target)
            return debias.debias(self.problem, self.splits, estimand, level, self.known_treatment)[
                0
            ]

    def answer(self, target: Target, level: float) -> Answer:
        check_level(level)
        with isolated():
            estimand = self.estimand(target)
            found = debias.debias(self.problem, self.splits, estimand, level, self.known_treatment)
            return debias.answer(estimand, *found, self.bootstrap)


def train_all(
    problem: Problem,
    settings: Settings,
    architecture: Architecture | None,
    known: TreatmentLaw | None,
    progress: bool,
) -> Trained:
    """Fit the networks and the posterior. Call it under `isolated`."""
    rng = np.random.default_rng(child_seed(settings.seed, 0))
    rows = debias.training_rows(problem, np.ones(problem.n, dtype=bool), rng)
    with stage("Network", None, progress):
        network, _ = debias.fit_network(problem, rows, architecture)
    splits = []
    if problem.wiring.varying:
        jobs = settings.n_jobs if settings.repeats > 1 else 1
        with stage("Folds", settings.repeats * settings.folds, progress) as advance:
            shared = (problem, settings.folds, settings.split == "three-way", architecture, known)
            seeds = (child_seed(settings.seed, 1, repeat) for repeat in range(settings.repeats))
            tasks = [(*shared, seed, advance if jobs == 1 else None) for seed in seeds]
            for split in run_tasks(debias.cross_fit, tasks, jobs):
                splits.append(split)
                for _ in range(0 if jobs == 1 else settings.folds):
                    advance()
    else:
        splits.append(debias.constant_fit(problem, network))
    posterior = sample_posterior(problem, network, settings, progress)
    return Trained(problem, settings, architecture, posterior, tuple(splits), known is not None)
