"""Cross-fitting: θ, the treatment's law and Λ for each row, from networks that never saw it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bayesdml.debias.curvature import Curvature, expected_hessians, regularise
from bayesdml.debias.direct import Trust, correct
from bayesdml.debias.folds import assign_folds, training_cap
from bayesdml.debias.law import TreatmentLaw
from bayesdml.debias.remainder import Remainder, draw_error, estimate_remainder
from bayesdml.debias.treatment import TreatmentModel
from bayesdml.network import (
    Activations,
    Architecture,
    Group,
    Network,
    Wiring,
    deep_groups,
    train,
)
from bayesdml.problem import Problem
from bayesdml.runtime import chunks


@dataclass(frozen=True)
class CrossFit:
    """The nuisance values of one split. Nothing in it depends on a target.

    Attributes:
        fold: Each row's fold, (n,).
        phi: Out-of-fold parameters, (n, P).
        score: ℓ's gradient at them, (n, P).
        law, curvature: None where every parameter is constant.
        constant_inverse: S⁻¹, for the constants' information S once θ(x) is profiled out, (C, C).
        loss_gain: How much lower each row's held-out loss is than under a constant θ, (n,).
        remainder: None where the likelihood gives no information to expand.
    """

    fold: Tensor
    phi: Tensor
    score: Tensor
    law: TreatmentLaw | None
    curvature: Curvature | None
    constant_inverse: Tensor
    loss_gain: Tensor
    remainder: Remainder | None = None


def fit_network(
    problem: Problem, rows: Tensor, architecture: Architecture | None
) -> tuple[Network, list[Group]]:
    """Train θ's network on the given rows alone."""
    objective, inputs = problem.objective.take(rows), problem.inputs[:, rows]
    given = None
    if architecture is not None:
        given = deep_groups(architecture, objective, inputs, problem.wiring)
    return train(objective, Activations(inputs), problem.wiring, given)


def training_rows(problem: Problem, among: np.ndarray, rng: np.random.Generator) -> Tensor:
    """The rows flagged in `among`, or a random `training_cap` of them."""
    rows, cap = np.flatnonzero(among), training_cap(problem.n)
    if len(rows) > cap and problem.wiring.varying:
        rows = np.sort(rng.choice(rows, cap, replace=False))
    return torch.tensor(rows, device=problem.device)


def cross_fit(
    problem: Problem,
    folds: int,
    three_way: bool,
    architecture: Architecture | None,
    known: TreatmentLaw | None,
    seed: int,
    advance: Callable[[], object] | None,
) -> CrossFit:
    """One split. With `three_way`, θ and Λ are trained on separate halves of the other folds."""
    rng = np.random.default_rng(seed)
    torch.default_generator.manual_seed(seed)
    fold = assign_folds(problem.data, folds, rng)
    half = assign_folds(problem.data, 2, rng) == 0 if three_way else None
    likelihood, wiring = problem.likelihood, problem.wiring
    model = None if known else TreatmentModel(problem)
    flat = Wiring(((),) * len(wiring.allowed), wiring.curved, wiring.heavy, wiring.fixed)

    phi = problem.weights.new_empty(problem.n, len(likelihood.names))
    other = torch.empty_like(phi)
    splits, predictions = [], []
    members = [torch.tensor(np.flatnonzero(fold == k), device=problem.device) for k in range(folds)]
    for k, held in enumerate(members):
        used = training_rows(problem, fold != k if half is None else (fold != k) & half, rng)
        network, groups = fit_network(problem, used, architecture)
        # Beyond the values that it was trained to give, a network can be wrong by any amount.
        seen = network(problem.inputs[:, used]).aminmax(dim=0)
        for values, rows in (phi, held), (other, members[k - 1]):
            values[rows] = network(problem.inputs[:, rows]).clamp(*seen)
        if half is not None:
            used = training_rows(problem, (fold != k) & ~half, rng)
        if model:
            predictions.append(model.predict(used, held, groups))
        splits.append((used, held))
        if advance:
            advance()
    law = model.assemble(members, predictions) if model else known
    assert law is not None

    # The rival is fitted in sample, which flatters it by no more than its few parameters.
    sample = training_rows(problem, fold >= 0, rng)
    rival, _ = train(problem.objective.take(sample), Activations(problem.inputs[:0, sample]), flat)
    loss, score, hessian = _derivatives(problem, phi)
    loss_gain = likelihood.loss(rival.weights.expand_as(phi), problem.rows) - loss

    curvature, trust = _build_curvature(problem, phi, law, hessian, seed)
    # With a mean model, the chances of discrete or known treatments are all that Λ depends on.
    mean_model = likelihood.family.mean_only and problem.rows.censored is None
    if not (mean_model and (known or law.discrete)):
        curvature = correct(problem, curvature, hessian, splits, trust)

    inverse = _invert_information(problem, _profiled_information(problem, curvature, hessian))
    remainder = None
    if trust == "exact":
        error = draw_error(problem, phi - other, curvature, folds)
        remainder = estimate_remainder(problem, phi, error, score, seed)
    labels = torch.tensor(fold).to(sample)
    return CrossFit(labels, phi, score, law, curvature, inverse, loss_gain, remainder)


def constant_fit(problem: Problem, network: Network) -> CrossFit:
    """With every parameter constant nothing can overfit, and ψ is the sandwich estimator's."""
    free = problem.wiring.constant
    phi = network.weights.expand(problem.n, -1)
    scores, information = [], phi.new_zeros(phi.shape[1], phi.shape[1])
    for part in chunks(problem.n, phi.shape[1] ** 2 // 4):
        _, score, hessian = problem.likelihood.derivatives(phi[part], problem.rows.take(part))
        information += (hessian * problem.weights[part, None, None]).sum(0)
        scores.append(score)
    inverse = _invert_information(problem, information[free][:, free] / problem.n)
    zeros = torch.zeros_like(problem.weights)
    return CrossFit(zeros.long(), phi, torch.cat(scores), None, None, inverse, zeros)


def _derivatives(problem: Problem, phi: Tensor) -> tuple[Tensor, Tensor, Tensor]:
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
    return loss, score, hessian


def _build_curvature(
    problem: Problem, phi: Tensor, law: TreatmentLaw, hessian: Tensor, seed: int
) -> tuple[Curvature, Trust]:
    """Λ from the treatment's law, or else the mean Hessian as a start."""
    likelihood, expected = problem.likelihood, expected_hessians(problem, phi, law, seed)
    if expected is None:
        typical = hessian.mean(0)[problem.wiring.varying]
        return regularise(problem, typical.expand(problem.n, -1, -1)), "none"
    rough = likelihood.quasi and not likelihood.family.mean_only
    return regularise(problem, expected), "rough" if rough else "exact"


def _profiled_information(problem: Problem, curvature: Curvature, hessian: Tensor) -> Tensor:
    """The constants' information (C, C), along the path on which θ(x) adapts to each of them."""
    wiring = problem.wiring
    path = hessian.new_zeros(*hessian.shape[:2], len(wiring.constant))
    path[:, wiring.varying] = -curvature.coupling
    path[:, wiring.constant] = torch.eye(len(wiring.constant)).to(hessian)
    weighted = (path * problem.weights[:, None, None]).flatten(0, 1)
    return weighted.T @ (hessian @ path).flatten(0, 1) / problem.n


def _invert_information(problem: Problem, information: Tensor) -> Tensor:
    """The inverse. A global that the data leave open is held where it is; θ may not be."""
    free, likelihood = problem.wiring.constant, problem.likelihood
    scale = information.diagonal().abs().clamp(min=1e-300).rsqrt()
    scaled = information * scale * scale[:, None]

    def definite(among: list[int]) -> bool:
        return not among or bool(torch.linalg.eigvalsh(scaled[among][:, among])[0] > 1e-11)

    kept = [i for i, p in enumerate(free) if p < len(likelihood.terms)]
    if not definite(kept):
        names = ", ".join(likelihood.names[free[i]] for i in kept)
        raise ValueError(
            f"Λ is singular, so the data do not identify {names} separately. Look for terms that "
            "repeat each other, or that predict the outcome perfectly."
        )
    for i in range(len(kept), len(free)):
        if definite([*kept, i]):
            kept.append(i)
    at = torch.tensor(kept, dtype=torch.long, device=scale.device)
    inverse = torch.zeros_like(scaled)
    inverse[at[:, None], at] = torch.linalg.inv(scaled[at][:, at])
    return inverse * scale * scale[:, None]
