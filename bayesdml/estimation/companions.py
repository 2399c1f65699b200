"""Train the model as written, check it, and train a companion for whatever it would get wrong."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from bayesdml._util.runtime import isolated
from bayesdml._util.seeds import Stream, child_seed
from bayesdml._util.wording import listed
from bayesdml.core.problem import Problem
from bayesdml.estimand import Subject
from bayesdml.estimation.estimator import Estimator, Ready
from bayesdml.estimation.training import Trainer
from bayesdml.network import Network
from bayesdml.specification import (
    correlated,
    find_bends,
    mean_misfit,
    mean_problem,
    quantity_problem,
    steadied,
    with_curves,
)


def train_all(problem: Problem, trainer: Trainer) -> Estimator:
    """Everything that a fit holds. Call it under `isolated`."""
    problem = steadied(problem, trainer.rows(problem))
    network = trainer.network(problem)
    written = trainer.estimator(problem, network)
    shaped, shaped_network, bent = _shaped(problem, network, trainer)
    companions: dict[Subject, Estimator] = {}
    notes = []
    if shaped is not problem:
        companions[Subject.DISTRIBUTION] = trainer.estimator(shaped, shaped_network)
        notes.append(
            f"The effect of {listed(bent)} is curved. Predictions and targets about the outcome "
            "follow the curve; 'slope' and theta() are those of the best straight line."
        )
    elif bent:
        notes.append(
            f"Lack of fit: the effect of {listed(bent)} is not a straight line, as the formula "
            "has it. Add terms such as I(t**2) or bs(t, df=4), or put covariates after a '|' to "
            "have the curve learnt."
        )
    if mean_misfit(shaped, shaped_network):
        companions[Subject.MEAN] = mean = _train_shaped(mean_problem(problem), trainer)
        notes.append(
            f"Family '{problem.likelihood.family.name}' does not fit the mean of "
            f"'{problem.data.outcome}'. Predictions of the mean and targets about it come from "
            f"family '{mean.problem.likelihood.family.name}', which assumes no shape."
        )
    ready = {subject: Ready(each) for subject, each in companions.items()}
    return with_waiting(replace(written, companions=ready, notes=tuple(notes)))


def with_waiting(estimator: Estimator) -> Estimator:
    """With the companions that are trained on first use, where it lacks them."""
    problem, waiting = estimator.problem, {}
    if problem.data.quantity is not None:
        waiting[Subject.QUANTITY] = _OnFirstUse(estimator, quantity_problem)
    if problem.absorbed is not None:
        waiting[Subject.UNITS] = _OnFirstUse(estimator, correlated)
    return replace(estimator, companions={**waiting, **estimator.companions})


@dataclass(frozen=True, eq=False)
class _OnFirstUse:
    """Most fits are never asked what this companion answers, so it waits."""

    written: Estimator
    pose: Callable[[Problem], Problem]

    def __call__(self) -> Estimator:
        return self._estimator

    @cached_property
    def _estimator(self) -> Estimator:
        written = self.written
        with isolated(child_seed(written.settings.seed, Stream.TRAINING)):
            known = written.splits[0].law if written.known_treatment else None
            trainer = Trainer(written.settings, written.architecture, known, progress=False)
            trained = _train_shaped(self.pose(written.problem), trainer)
        return with_waiting(trained) if self.pose is correlated else trained


def _train_shaped(problem: Problem, trainer: Trainer) -> Estimator:
    problem = steadied(problem, trainer.rows(problem))
    return trainer.estimator(*_shaped(problem, trainer.network(problem), trainer)[:2])


def _shaped(
    problem: Problem, network: Network, trainer: Trainer
) -> tuple[Problem, Network, list[str]]:
    """The problem with any curves that it needs and may have, its network, and the bent terms."""
    rows = trainer.rows(problem)
    bends = find_bends(problem, network, rows)
    terms = problem.data.terms
    if not bends or not problem.data.main_inputs:
        return problem, network, [terms[bend.column] for bend in bends[:1]]
    curved = with_curves(problem, network, rows, bends)
    return curved, trainer.network(curved), [terms[c.column] for c in curved.likelihood.curves]
