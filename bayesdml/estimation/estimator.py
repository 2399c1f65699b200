"""One model's posterior and nuisances, and the three answers that they give about a target."""

from dataclasses import dataclass
from functools import cached_property

from bayesdml import debias
from bayesdml._util.runtime import isolated
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.core.problem import Problem
from bayesdml.core.settings import Settings, check_level
from bayesdml.debias import Answer, Bootstrap, Debiased
from bayesdml.estimand import Estimand, State, Target
from bayesdml.inference import Posterior
from bayesdml.network import Architecture
from bayesdml.nuisance import Nuisances


@dataclass(frozen=True, eq=False)
class Estimator:
    """Everything that training a problem leaves.

    Attributes:
        splits: One cross-fit per repeat.
        known_treatment: The user stated T's law, which each split then holds.
    """

    problem: Problem
    settings: Settings
    architecture: Architecture | None
    posterior: Posterior
    splits: tuple[Nuisances, ...]
    known_treatment: bool

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(
            self.problem, self.posterior, child_seed(self.settings.seed, Stream.BOOTSTRAP)
        )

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
