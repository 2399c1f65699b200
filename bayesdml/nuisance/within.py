"""The nuisances of a fit whose units' effects are removed.

θ follows x and not the unit, so Λ is pooled over units: it is taken at a typical unit's φ, with
T's law centred on the row's own unit. A unit whose treatment or outcome never moves then borrows
from those like it, and is no failure of overlap.
"""

from dataclasses import replace

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.absorption import Solution, within
from bayesdml.core.problem import Problem
from bayesdml.nuisance.curvature import Curvature, expected_hessians, regularise
from bayesdml.nuisance.folds import discrete_columns
from bayesdml.nuisance.law import TreatmentLaw

# How far the pooled information may be rescaled to what the rows within units really hold.
_MOST_RESCALING = 100.0


def treatment_means(problem: Problem, law: TreatmentLaw) -> Tensor:
    """Each row's expected t, (n, D)."""
    return (law.centres * law.chances[..., None]).sum(0)[:, : len(problem.data.terms)]


def typical_phi(problem: Problem, bare: Tensor, found: Solution, law: TreatmentLaw) -> Tensor:
    """φ (n, P) at which the index of a row's expected treatment is free of its units."""
    assert problem.absorbed is not None
    likelihood, rows, means = problem.likelihood, problem.rows, treatment_means(problem, law)
    between = means - within(problem.absorbed.units, means, problem.weights)
    phi = found.phi.clone()
    phi[:, 0] = bare[:, 0]
    phi[:, 0] -= likelihood.index(phi, rows) - likelihood.index(phi, rows.at(rows.t - between))
    if likelihood.family.name == "poisson":
        fitted, typical = (problem.weights @ likelihood.mean(at, rows) for at in (found.phi, phi))
        phi[:, 0] += (fitted / typical).log()
    return phi


def pooled_curvature(
    problem: Problem, typical: Tensor, found: Solution, law: TreatmentLaw, seed: int
) -> Curvature:
    """Λ at the typical φ, scaled so that the slopes' representers are right on average."""
    expected = expected_hessians(problem, typical, law, seed)
    assert expected is not None and problem.absorbed is not None
    curvature, varying = regularise(problem, expected), problem.wiring.varying
    slopes = [at for at, p in enumerate(varying) if p in problem.likelihood.slopes]
    if not slopes or problem.likelihood.family.name == "normal":
        return curvature
    # The mean of aᵀℓ_θθ a, with the effects adapting to a, should be that of Λ⁻¹'s diagonal.
    along = typical.new_zeros(problem.n, typical.shape[1], len(slopes))
    along[:, varying] = curvature.inverse[..., slopes]
    along, seen = found.adapted(along), typical.new_zeros(len(slopes))
    for part in chunks(problem.n, typical.shape[1] ** 2):
        hessian = problem.absorbed.rows_at(found.phi, found.conditional, part)[2]
        seen += (along[part] * (hessian @ along[part])).sum((0, 1))
    due = problem.weights @ curvature.inverse.diagonal(0, 1, 2)[:, slopes]
    ratio = (seen / due).mean().clamp(1 / _MOST_RESCALING, _MOST_RESCALING)
    return replace(curvature, raw=curvature.raw * ratio, inverse=curvature.inverse / ratio)


def felt_gap(problem: Problem, gap: Tensor, found: Solution) -> Tensor:
    """A gap (n, P) between two folds' φ, as each row's likelihood feels it."""
    varying = torch.zeros_like(gap)
    varying[:, problem.wiring.varying] = gap[:, problem.wiring.varying]
    felt = found.adapted(varying[..., None])[..., 0]
    if found.conditional is not None:
        index = (found.coupling[:, 0] * felt).sum(1) / found.coupling[:, 0, 0].clamp(min=1e-300)
        felt[:, 0] += (found.conditional.stretch - 1) * index
    return felt


def on_observed_values(problem: Problem, law: TreatmentLaw) -> TreatmentLaw:
    """The law with its two-valued columns back at their own values, as targets need them."""
    columns, cell = discrete_columns(problem.data)
    if not columns or problem.data.instruments:
        return law
    t, members = problem.rows.t, torch.tensor(cell).to(problem.device)
    values = t[torch.stack([(members == c).nonzero()[0, 0] for c in range(cell.max() + 1)])]

    def padded(rows: Tensor) -> Tensor:
        return torch.nn.functional.pad(rows[:, columns], (1, 0), value=1.0)

    chances = (padded(law.centres[0]) @ torch.linalg.pinv(padded(values))).T.clamp(min=0)
    centres, scale = law.centres.repeat(len(values), 1, 1), law.scale.clone()
    centres[..., columns], scale[:, columns] = values[:, None, columns], 0.0
    law = replace(law, centres=centres, chances=chances / chances.sum(0), scale=scale)
    if len(columns) < t.shape[1]:
        return law
    return replace(law, residuals=law.residuals[:1] * 0, masses=law.masses.new_ones(1))
