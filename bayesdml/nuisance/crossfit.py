"""Cross-fitting: θ, the treatment's law and Λ for each row, from learners that never saw it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml._util.threads import in_threads
from bayesdml.core.assignment import learning_objective
from bayesdml.core.problem import Problem
from bayesdml.core.training import constant_fit, training_rows
from bayesdml.network import Group, expand
from bayesdml.network.factorise import cholesky
from bayesdml.nuisance import within
from bayesdml.nuisance.balancing import Balancer
from bayesdml.nuisance.censoring import learn_follow_up
from bayesdml.nuisance.constants import calibrate_coupling, invert_information, profiled_information
from bayesdml.nuisance.curvature import Curvature, expected_hessians, regularise
from bayesdml.nuisance.direct import Trust, correct
from bayesdml.nuisance.folds import Fold, assign_folds
from bayesdml.nuisance.instrumented import through_first_stage
from bayesdml.nuisance.law import TreatmentLaw
from bayesdml.nuisance.learners import KnownLaw, LawLearner, ThetaLearner
from bayesdml.nuisance.marginal import with_marginal_confounding
from bayesdml.nuisance.pooling import pooled
from bayesdml.nuisance.remainder import draw_error, estimate_remainder
from bayesdml.nuisance.shared import shared_error
from bayesdml.nuisance.values import Nuisances, row_scores


@dataclass(frozen=True)
class _OutOfFold:
    """φ (n, P) and T's law from the fold's own learners and from the next fold's, and θ's units.

    The next fold's law is None where it has no use.
    """

    phi: Tensor
    neighbour: Tensor
    law: TreatmentLaw
    neighbour_law: TreatmentLaw | None
    grown: list[Sequence[Group]]


@dataclass(frozen=True)
class CrossFitting:
    """How a problem's nuisances are learnt. With `three_way`, θ and Λ see separate halves.

    Under instruments, `treatment` learns the law of the first stage's regressors.
    `side_by_side` lets the folds be learnt in threads, so the learners may draw no random numbers.
    """

    problem: Problem
    theta: ThetaLearner
    treatment: LawLearner[Any]
    folds: int
    three_way: bool
    side_by_side: bool = False

    def split(self, seed: int, advance: Callable[[], object] | None = None) -> Nuisances:
        """The values of one random split. `advance` is called after each fold."""
        problem, rng = self.problem, np.random.default_rng(seed)
        torch.default_generator.manual_seed(seed)
        labels, folds = self._deal(rng)
        found = self._predict(folds, advance)
        solution = None if problem.absorbed is None else problem.absorbed.solve(found.phi)
        phi, law = found.phi if solution is None else solution.phi, found.law
        loss, hessian, mean_hessian = _loss_and_hessians(problem, phi)
        score, follow_up, balancer = row_scores(problem, phi), learn_follow_up(problem), None
        # A user's own classifier gives chances, which have no spread to pool.
        if within.pools(problem) and (problem.data.instruments or len(law.chances) == 1):
            typical = within.typical_phi(problem, found.phi, solution, law)
            expected = expected_hessians(problem, typical, law, seed, follow_up)
            law, trust = within.on_observed_values(problem, law), _trust(problem)
            balancer = Balancer(problem, found.phi, solution, typical, within.means(problem, law))
            curvature = within.pooled_curvature(balancer, expected)
        else:
            expected = expected_hessians(problem, phi, law, seed, follow_up)
            curvature, trust = self._curvature(law, expected, hessian, folds)
            if not self._derived:
                curvature = calibrate_coupling(problem, curvature, hessian)
        information = profiled_information(problem, curvature, hessian, mean_hessian)
        inverse = invert_information(problem, information)
        remainder = None
        # A normal or a Poisson fits each unit's total, which leaves an error's square no bias.
        if trust == "exact" and (solution is None or solution.conditional):
            gap = within.felt_gap(problem, found.phi - found.neighbour, solution)
            error = draw_error(problem, gap, curvature, self.folds)
            remainder = estimate_remainder(problem, phi, error, score, seed, follow_up)
        gain = _constant_loss(problem, folds) - loss
        shared = None
        if not self._derived:
            cluster = learning_objective(problem).cluster
            shared = shared_error(problem, score, hessian, curvature, found.grown, cluster, rng)
        if expected is not None and found.neighbour_law is not None:
            beside = expected_hessians(problem, phi, found.neighbour_law, seed, follow_up)
            assert beside is not None
            gap = phi - found.neighbour
            shared = with_marginal_confounding(shared, problem, gap, (expected, beside), self.folds)
        return Nuisances(
            labels, phi, score, law, curvature, inverse, gain, remainder, shared, balancer
        )

    @property
    def _derived(self) -> bool:
        """T's law is stated, or follows from the first stage, and Λ must stay true to it."""
        return isinstance(self.treatment, KnownLaw) or bool(self.problem.data.instruments)

    def _deal(self, rng: np.random.Generator) -> tuple[Tensor, list[Fold]]:
        problem = self.problem
        labels = assign_folds(problem.data, self.folds, rng)
        half = assign_folds(problem.data, 2, rng) == 0 if self.three_way else None
        folds = []
        for k in range(self.folds):
            held = torch.tensor(np.flatnonzero(labels == k), device=problem.device)
            others = labels != k
            first = training_rows(problem, others if half is None else others & half, rng)
            second = first if half is None else training_rows(problem, others & ~half, rng)
            folds.append(Fold(held, first, second))
        return torch.tensor(labels, device=problem.device), folds

    def _predict(self, folds: Sequence[Fold], advance: Callable[[], object] | None) -> _OutOfFold:
        phi = self.problem.weights.new_empty(self.problem.n, len(self.problem.likelihood.names))
        neighbour, pieces, grown = torch.empty_like(phi), [], []
        paired = not self._derived and not within.pools(self.problem)

        def learn(k: int) -> tuple[Sequence[Group], Any]:
            model = self.theta.learn(folds[k].theta_rows)
            for values, rows in (phi, folds[k].held), (neighbour, folds[k - 1].held):
                values[rows] = model.predict(rows)
            both = torch.cat([folds[k].held, folds[k - 1].held]) if paired else folds[k].held
            return model.groups, self.treatment.learn(replace(folds[k], held=both), model)

        def receive(learnt: tuple[Sequence[Group], Any]) -> None:
            grown.append(learnt[0])
            pieces.append(learnt[1])
            if advance:
                advance()

        in_threads(learn, range(len(folds)), receive, self.side_by_side)
        beside = None
        if paired:
            pairs = list(zip(pieces, (len(fold.held) for fold in folds), strict=True))
            pieces = [piece.take(slice(size)) for piece, size in pairs]
            others = [piece.take(slice(size, None)) for piece, size in pairs]
            beside = self.treatment.assemble(folds, [*others[1:], others[0]])
        law, problem = self.treatment.assemble(folds, pieces), self.problem
        if problem.data.instruments:
            phi, neighbour = pooled(problem, phi, neighbour, through_first_stage(problem, phi, law))
            law = through_first_stage(problem, phi, law)
        return _OutOfFold(phi, neighbour, law, beside, grown)

    def _curvature(
        self, law: TreatmentLaw, expected: Tensor | None, hessian: Tensor, folds: Sequence[Fold]
    ) -> tuple[Curvature, Trust]:
        """Λ from the treatment's law, or else from the mean Hessian, checked against the rows'."""
        problem, likelihood = self.problem, self.problem.likelihood
        trust = _trust(problem)
        if expected is None:
            expected, trust = hessian.mean(0).expand(problem.n, -1, -1), "none"
        known = self._derived
        curvature = regularise(problem, expected, None if known or trust != "exact" else hessian)
        # With a mean model, the chances of discrete or known treatments are all that Λ depends on.
        mean_model = likelihood.family.mean_only and problem.rows.censored is None
        if mean_model and (known or law.discrete):
            return curvature, trust
        return correct(problem, curvature, hessian, folds, trust), trust


def _trust(problem: Problem) -> Trust:
    likelihood = problem.likelihood
    return "rough" if likelihood.quasi and not likelihood.family.mean_only else "exact"


def constant_nuisances(problem: Problem, estimate: Tensor) -> Nuisances:
    """With every parameter constant, (P,), nothing can overfit, and ψ is the sandwich's."""
    free, phi = problem.wiring.constant, estimate.expand(problem.n, -1)
    balancer = None
    if problem.absorbed is None:
        information = expand(problem.objective, phi, False).curvature[0]
    else:
        found = problem.absorbed.solve(phi)
        information, balancer, phi = found.information, Balancer(problem, phi, found), found.phi
    inverse = invert_information(problem, information[free][:, free] / problem.n)
    zeros, score = torch.zeros_like(problem.weights), row_scores(problem, phi)
    return Nuisances(zeros.long(), phi, score, None, None, inverse, zeros, balancer=balancer)


def _constant_loss(problem: Problem, folds: Sequence[Fold]) -> Tensor:
    """Each row's loss under a constant φ from its fold's training rows.

    The first fold's fit is moved to each other's by a Newton step.
    """
    rival = constant_fit(problem, folds[0].theta_rows)
    if problem.absorbed is not None:
        phi = problem.absorbed.solve(rival.expand(problem.n, -1)).phi
        return problem.likelihood.loss(phi, problem.rows)
    free, phi = problem.wiring.constant + problem.wiring.varying, rival.repeat(problem.n, 1)
    for fold in folds[1:]:
        used = fold.theta_rows
        here = expand(problem.objective.take(used), rival.expand(len(used), -1), False)
        root = cholesky(here.curvature[0, free][:, free])
        step = torch.cholesky_solve(here.score.sum(0)[free, None], root)[:, 0]
        phi[fold.held[:, None], free] -= step
    return problem.likelihood.loss(phi, problem.rows)


def _loss_and_hessians(problem: Problem, phi: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's loss (n,), its Hessian's varying rows (n, V, P), and the mean Hessian (P, P)."""
    size, varying = phi.shape[1], problem.wiring.varying
    loss, mean, count = phi.new_empty(problem.n), phi.new_zeros(size, size), 0
    hessians = phi.new_empty(problem.n, len(varying), size)
    for part in chunks(problem.n, size**2):
        loss[part], score, whole = problem.likelihood.derivatives(
            phi[part], problem.rows.take(part)
        )
        hessians[part] = whole[:, varying]
        mean += torch.tensordot(problem.weights[part], whole, 1) / problem.n
        count += int((~(loss[part] + score.sum(1)).isfinite()).sum())
    if count:
        raise ValueError(
            f"The loss is not finite on {count} held-out rows. Look for extreme values of "
            f"'{problem.data.outcome}' or of the treatments, and transform them."
        )
    return loss, hessians, mean
