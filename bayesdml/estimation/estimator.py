"""A trained model, the models that stand in where it fails, and their answers about a target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from bayesdml._util.runtime import isolated
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.absorption.predicted import PredictedEffects, of_counts, shrunk
from bayesdml.core.problem import Problem
from bayesdml.core.settings import Over, Settings, check_level, check_over
from bayesdml.debias import Answer, Bootstrap, Debiased, Debiaser, answer
from bayesdml.debias.skeleton import on_skeleton
from bayesdml.estimand import Estimand, State, Subject, Target
from bayesdml.families.family import LOG_MEAN
from bayesdml.inference import Posterior
from bayesdml.network import Architecture
from bayesdml.nuisance import Nuisances
from bayesdml.specification import staggered

# Where a subject has no model of its own, that of this one answers.
_FALLBACK = {
    Subject.QUANTITY: Subject.MEAN,
    Subject.MEAN: Subject.DISTRIBUTION,
    Subject.DISTRIBUTION: Subject.THETA,
}


@dataclass(frozen=True, eq=False)
class Estimator:
    """Everything that training a problem leaves.

    Attributes:
        splits: The nuisances of each repeat.
        known_treatment: The user stated T's law, which each split then holds.
        companions: By subject, what gives the model that answers for it in place of this one.
        notes: What the checks on the model as written found.
    """

    problem: Problem
    settings: Settings
    architecture: Architecture | None
    posterior: Posterior
    splits: tuple[Nuisances, ...]
    known_treatment: bool
    companions: Mapping[Subject, Callable[[], "Estimator"]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @cached_property
    def bootstrap(self) -> Bootstrap:
        seed = child_seed(self.settings.seed, Stream.BOOTSTRAP)
        return Bootstrap(self.problem, self.posterior, seed)

    @cached_property
    def debiaser(self) -> Debiaser:
        return Debiaser(self.problem, self.splits, self.known_treatment)

    def model_of(self, subject: Subject) -> "Estimator":
        if subject in self.companions:
            return self.companions[subject]()
        return self if subject is Subject.THETA else self.model_of(_FALLBACK[subject])

    def averaging(self, subject: Subject, by_row: bool = False) -> "Estimator":
        """The model whose averages about a subject are right. With `by_row`, its rows' values too.

        A unit's fitted effect is noisy, and follows its own outcomes. That cancels in an average
        of a normal's or a Poisson's mean, and in nothing else.
        """
        model = self.model_of(subject)
        if subject is not Subject.THETA and self.staggered:
            raise ValueError(self.staggered)
        if subject is Subject.THETA or model.problem.absorbed is None:
            return model
        family = model.problem.likelihood.family.name
        # A change in a normal mean is free of the effects.
        free = family == "normal" and subject is Subject.MEAN
        if free or (family != "logit" and not by_row and subject is not Subject.DISTRIBUTION):
            return model
        return self.model_of(Subject.UNITS).model_of(subject)

    @cached_property
    def staggered(self) -> str | None:
        return staggered(self.problem)

    @cached_property
    def unit_effects(self) -> PredictedEffects | None:
        """As predictions use them. None also where the index has no single intercept."""
        problem, likelihood = self.problem, self.problem.likelihood
        if problem.units is None or likelihood.terms[0] != "Intercept":
            return None
        linear = self.bootstrap.model.effects
        if linear is None or linear.offset is not None:
            at = [0] if linear is None else linear.at
            network = self.posterior.network
            linear = shrunk(problem.objective, problem.units, at, network, problem.inputs)
        elif likelihood.family.name == "poisson":
            linear = of_counts(linear, problem.rows.outcome)
        return PredictedEffects(linear, likelihood.family.link == LOG_MEAN)

    def answering(self, target: Target, by_row: bool = False) -> "Estimator":
        """The model that answers this target."""
        first, *others = {self.averaging(subject, by_row) for subject in target.subjects}
        if others:
            about = " and ".join(sorted(subject.value for subject in target.subjects))
            raise ValueError(
                f"Target '{target.name}' joins {about}, which on this fit come from different "
                "models (see its notes). Ask for them separately, or use 'ame' in place of 'slope'."
            )
        return first

    def estimand(self, target: Target) -> Estimand:
        """The target bound to this model, whichever would answer it."""
        split, problem = self.splits[0], self.problem
        state = State(problem, split.phi, problem.rows, slice(0, problem.n))
        return target.estimand(state, split.curvature.inverse if split.curvature else None)

    def _to_answer(self, target: Target) -> Estimand:
        return on_skeleton(self.estimand(target), self.problem, self.splits)

    def debias(self, target: Target, level: float, over: Over = "population") -> Debiased:
        check_level(level)
        check_over(over)
        model = self.answering(target)
        with isolated():
            return model.debiaser(model._to_answer(target), level, over)[0]

    def answer(self, target: Target, level: float, over: Over = "population") -> Answer:
        check_level(level)
        check_over(over)
        model = self.answering(target)
        with isolated():
            estimand = model._to_answer(target)
            return answer(estimand, *model.debiaser(estimand, level, over), model.bootstrap, over)


@dataclass(frozen=True)
class Ready:
    """A companion that is trained already."""

    estimator: Estimator

    def __call__(self) -> Estimator:
        return self.estimator
