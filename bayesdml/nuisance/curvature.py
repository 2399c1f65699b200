"""Λ(x) = E[ℓ_θθ | X = x]: built from the treatment's law, regularised, and inverted."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks, make_contiguous
from bayesdml.core.problem import Problem
from bayesdml.nuisance.censoring import FollowUp, Information
from bayesdml.nuisance.law import TreatmentLaw

# A calibrated floor is at most this share of a typical row's information.
_HIGHEST_FLOOR = 0.5
# Rows with this share of it have plenty, at any sample size.
_PLAIN_OVERLAP = 0.25
# It has to lower the held-out Riesz loss, and so ψ's variance, by this share.
_WORTHWHILE = 0.03


@dataclass(frozen=True)
class Curvature:
    """Λ over the V varying parameters, and its link to the C constant ones.

    Attributes:
        raw: Λ as built, (n, V, V).
        inverse: The inverse in use, after the floor and any learnt correction, (n, V, V).
        whitener: W with W Λ̄ Wᵀ = I for a typical row's Λ̄, (V, V); or (n, V, V), where it first
            takes out the part of T that is the row's units'.
        coupling: B = Λ⁻¹ Λ_θγ, (n, V, C).
        learnt: Whether `inverse` carries a correction learnt from the observed Hessians.
    """

    raw: Tensor
    inverse: Tensor
    whitener: Tensor
    coupling: Tensor
    learnt: bool = False

    def __post_init__(self) -> None:
        make_contiguous(self)

    @cached_property
    def eigenvalues(self) -> Tensor:
        """Of W Λ Wᵀ, ascending, (n, V). They do not depend on the data's units."""
        return torch.linalg.eigvalsh(self.whitener @ self.raw @ self.whitener.mT)

    @property
    def floor(self) -> float:
        """Eigenvalues below it are raised to it."""
        return _floor(len(self.raw))


def _floor(n: int) -> float:
    return 1 / math.sqrt(n)


def expected_hessians(
    problem: Problem, phi: Tensor, law: TreatmentLaw, seed: int, follow_up: FollowUp | None = None
) -> Tensor | None:
    """The Fisher information averaged over T's law, varying rows only: (n, V, P).

    None for a loss whose Hessian depends on y, which has no law to be averaged over.
    """
    likelihood, rows, varying = problem.likelihood, problem.rows, problem.wiring.varying
    informed = Information(problem, seed, follow_up, likelihood.residuals(phi, rows))
    parts = []
    for part in chunks(problem.n, law.size * phi.shape[1] ** 2 // 2):
        nodes, mass = law.nodes(rows, part)
        information = informed(phi[part], nodes, part)
        if information is None:
            return None
        parts.append((information[..., varying, :] * mass[..., None, None]).sum(0))
    return torch.cat(parts)


def regularise(problem: Problem, expected: Tensor, observed: Tensor | None = None) -> Curvature:
    """Invert Λ with its eigenvalues floored at 1/√n of a typical row's.

    The floor is free of T's units and vanishes with n, as does the bias that it leaves. The
    `observed` Hessians, (n, V, P) like the `expected` ones, may raise it.
    """
    wiring = problem.wiring
    raw = expected[:, :, wiring.varying]
    names = ", ".join(problem.likelihood.names[p] for p in wiring.varying)
    if not raw.isfinite().all():
        count = int((~raw.isfinite()).flatten(1).any(1).sum())
        raise ValueError(f"Λ is not finite in {count} rows: the loss overflows in {names}.")
    typical = raw.mean(0)
    for _ in range(2):
        whitener = _whitener(typical, names)
        size = (whitener.T @ whitener * raw).sum((1, 2)) / len(typical)
        # Under a log link a few rows can dominate the mean, so they are capped and it is retaken.
        cap = 4 * size.median()
        typical = (raw * (cap / size.clamp(min=cap))[:, None, None]).mean(0)
    values, vectors = torch.linalg.eigh(whitener @ raw @ whitener.T)
    axes = whitener.T @ vectors
    floor = _floor(problem.n)
    if observed is not None:
        seen = (axes * (observed[..., wiring.varying] @ axes)).sum(1)
        floor = _calibrated_floor(values, seen, problem.weights, floor)
        if floor > max(_PLAIN_OVERLAP, _floor(problem.n)):
            # The small eigenvalues were the treatment model's mistake, and no lack of overlap.
            back = torch.linalg.inv_ex(whitener).inverse @ vectors
            raw = raw + back * (floor - values).relu()[:, None] @ back.mT
    inverse = axes / values.clamp(min=floor)[:, None] @ axes.mT
    return Curvature(raw, inverse, whitener, inverse @ expected[:, :, wiring.constant])


def _calibrated_floor(values: Tensor, seen: Tensor, weights: Tensor, least: float) -> float:
    """The floor at which held-out rows bear out the smallest eigenvalues (n, V).

    `seen` is the observed curvature h along each eigenvector. The Riesz loss h/2λ² − 1/λ is least
    where the floor is the mean of h below it. For a 0/1 treatment, no row then weighs more than
    the rows like it that it stands for, as in the lowest step of an isotonic calibration.
    """

    # The other eigenvalues add the same to the loss under any floor.
    weights, low = weights[:, None].expand_as(values), values < max(_HIGHEST_FLOOR, least)

    def total(used: Tensor, seen: Tensor, weights: Tensor) -> float:
        return float(weights @ ((seen / (2 * used) - 1) / used))

    others = total(values[~low], seen[~low], weights[~low])
    values, seen, weights = values[low], seen[low], weights[low]

    def loss(floor: float) -> float:
        return others + total(values.clamp(min=floor), seen, weights)

    steps = max(int(2 * math.log2(_HIGHEST_FLOOR / least)), 0)
    losses = {floor: loss(floor) for floor in (least * 2 ** (k / 2) for k in range(steps + 1))}
    best = min(losses, key=losses.__getitem__)
    return best if losses[least] - losses[best] > _WORTHWHILE * abs(losses[best]) else least


def _whitener(matrix: Tensor, names: str) -> Tensor:
    scale = matrix.diagonal().rsqrt()
    correlation = (matrix * scale * scale[:, None]).nan_to_num(0.0, 0.0, 0.0)
    values, vectors = torch.linalg.eigh(correlation)
    if values[0] < 1e-10:
        raise ValueError(
            f"Λ is singular, so the data do not identify {names} separately. A treatment may be "
            "determined by the others, or a loss may depend on two parameters only through one "
            "combination of them."
        )
    return (vectors * values.rsqrt()).T * scale
