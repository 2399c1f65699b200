"""Cross-fitting: θ, the treatment's law and Λ for each row, from learners that never saw it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.core.problem import Problem
from bayesdml.core.training import training_rows
from bayesdml.network import Activations, train
from bayesdml.nuisance.constants import invert_information, profiled_information
from bayesdml.nuisance.curvature import Curvature, expected_hessians, regularise
from bayesdml.nuisance.direct import Trust, correct
from bayesdml.nuisance.folds import Fold, assign_folds
from bayesdml.nuisance.law import TreatmentLaw
from bayesdml.nuisance.learners import KnownLaw, LawLearner, ThetaLearner
from bayesdml.nuisance.remainder import draw_error, estimate_remainder
from bayesdml.nuisance.values import Nuisances, row_scores


@dataclass(frozen=True)
class _OutOfFold:
    """φ (n, P) from the fold's own learner and from the next fold's, and the treatment's law."""

    phi: Tensor
    neighbour: Tensor
    law: TreatmentLaw


@dataclass(frozen=True)
class CrossFitting:
    """How a problem's nuisances are learnt. With `three_way`, θ and Λ see separate halves."""

    problem: Problem
    theta: ThetaLearner
    treatment: LawLearner[Any]
    folds: int
    three_way: bool

    def split(self, seed: int, advance: Callable[[], object] | None = None) -> Nuisances:
        """The values of one random split. `advance` is called after each fold."""
        problem, rng = self.problem, np.random.default_rng(seed)
        torch.default_generator.manual_seed(seed)
        labels, folds = self._deal(rng)
        found = self._predict(folds, advance)
        loss, hessian = _loss_and_hessians(problem, found.phi)
        score = row_scores(problem, found.phi)
        curvature, trust = self._curvature(found, hessian, folds, seed)
        inverse = invert_information(problem, profiled_information(problem, curvature, hessian))
        remainder = None
        if trust == "exact":
            error = draw_error(problem, found.phi - found.neighbour, curvature, self.folds)
            remainder = estimate_remainder(problem, found.phi, error, score, seed)
        gain = _constant_loss(problem, rng) - loss
        return Nuisances(labels, found.phi, score, found.law, curvature, inverse, gain, remainder)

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
        neighbour, pieces = torch.empty_like(phi), []
        for k, fold in enumerate(folds):
            model = self.theta.learn(fold.theta_rows)
            for values, rows in (phi, fold.held), (neighbour, folds[k - 1].held):
                values[rows] = model.predict(rows)
            pieces.append(self.treatment.learn(fold, model))
            if advance:
                advance()
        return _OutOfFold(phi, neighbour, self.treatment.assemble(folds, pieces))

    def _curvature(
        self, found: _OutOfFold, hessian: Tensor, folds: Sequence[Fold], seed: int
    ) -> tuple[Curvature, Trust]:
        """Λ from the treatment's law, or else from the mean Hessian, checked against the rows'."""
        problem, likelihood = self.problem, self.problem.likelihood
        expected = expected_hessians(problem, found.phi, found.law, seed)
        trust: Trust = "rough" if likelihood.quasi and not likelihood.family.mean_only else "exact"
        if expected is None:
            typical = hessian.mean(0)[problem.wiring.varying]
            expected, trust = typical.expand(problem.n, -1, -1), "none"
        curvature = regularise(problem, expected)
        # With a mean model, the chances of discrete or known treatments are all that Λ depends on.
        mean_model = likelihood.family.mean_only and problem.rows.censored is None
        if mean_model and (isinstance(self.treatment, KnownLaw) or found.law.discrete):
            return curvature, trust
        return correct(problem, curvature, hessian, folds, trust), trust


def constant_nuisances(problem: Problem, estimate: Tensor) -> Nuisances:
    """With every parameter constant, (P,), nothing can overfit, and ψ is the sandwich's."""
    free, phi = problem.wiring.constant, estimate.expand(problem.n, -1)
    information = phi.new_zeros(len(estimate), len(estimate))
    for part in chunks(problem.n, len(estimate) ** 2 // 4):
        hessian = problem.likelihood.derivatives(phi[part], problem.rows.take(part))[2]
        information += (hessian * problem.weights[part, None, None]).sum(0)
    inverse = invert_information(problem, information[free][:, free] / problem.n)
    zeros = torch.zeros_like(problem.weights)
    return Nuisances(zeros.long(), phi, row_scores(problem, phi), None, None, inverse, zeros)


def _constant_loss(problem: Problem, rng: np.random.Generator) -> Tensor:
    """Each row's loss under a constant φ, which fitting in sample flatters by very little."""
    rows = training_rows(problem, np.ones(problem.n, dtype=bool), rng)
    flat = replace(problem.wiring, allowed=((),) * len(problem.wiring.allowed))
    rival, _ = train(problem.objective.take(rows), Activations(problem.inputs[:0, rows]), flat)
    return problem.likelihood.loss(rival.weights.expand(problem.n, -1), problem.rows)


def _loss_and_hessians(problem: Problem, phi: Tensor) -> tuple[Tensor, Tensor]:
    parts = [
        problem.likelihood.derivatives(phi[part], problem.rows.take(part))
        for part in chunks(problem.n, phi.shape[1] ** 2)
    ]
    loss, score, hessian = (torch.cat(each) for each in zip(*parts, strict=True))
    if (count := int((~(loss + score.sum(1)).isfinite()).sum())) > 0:
        raise ValueError(
            f"The loss is not finite on {count} held-out rows. Look for extreme values of "
            f"'{problem.data.outcome}' or of the treatments, and transform them."
        )
    return loss, hessian
