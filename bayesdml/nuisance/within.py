"""The nuisances of a fit with absorbed units.

θ follows x and not the unit, so Λ is pooled over units. T's law is centred on the row's own unit
but has the spread of all units, and removed effects are left out of φ. A unit whose treatment or
outcome never moves then borrows from those like it, and is no failure of overlap.
"""

from dataclasses import replace

import torch
from torch import Tensor

from bayesdml.absorption import Solution, within
from bayesdml.core.problem import Problem
from bayesdml.families import Loss
from bayesdml.network.factorise import cholesky
from bayesdml.nuisance.balancing import Balancer
from bayesdml.nuisance.curvature import Curvature, regularise
from bayesdml.nuisance.folds import discrete_columns
from bayesdml.nuisance.law import TreatmentLaw

# How far the pooled information may be rescaled to what the rows within units really hold.
_MOST_RESCALING = 100.0


def pools(problem: Problem) -> bool:
    """Whether there are units, and an index in T whose information can be built."""
    scalar = problem.data.t.ndim == 2 and not isinstance(problem.likelihood.family, Loss)
    return problem.units is not None and scalar and bool(problem.data.terms or problem.absorbed)


def means(problem: Problem, law: TreatmentLaw) -> Tensor:
    """Each row's expected t, (n, D)."""
    return (law.centres * law.chances[..., None]).sum(0)[:, : len(problem.data.terms)]


def typical_phi(
    problem: Problem, bare: Tensor, found: Solution | None, law: TreatmentLaw
) -> Tensor:
    """φ (n, P) at which the index of a row's expected treatment is free of its removed effects."""
    if found is None:
        return bare
    likelihood, rows, expected = problem.likelihood, problem.rows, means(problem, law)
    between = expected - within(found.system.units, expected, problem.weights)
    phi = found.phi.clone()
    phi[:, 0] = bare[:, 0]
    phi[:, 0] -= likelihood.index(phi, rows) - likelihood.index(phi, rows.at(rows.t - between))
    if likelihood.family.name == "poisson":
        fitted, typical = (problem.weights @ likelihood.mean(at, rows) for at in (found.phi, phi))
        phi[:, 0] += (fitted / typical).log()
    return phi


def pooled_curvature(balancer: Balancer, expected: Tensor | None) -> Curvature:
    """Λ from its varying rows (n, V, P), scaled so that slopes' representers are right on average.

    Overlap is judged against what varies within units, however far apart the units lie.
    """
    problem, varying = balancer.problem, balancer.problem.wiring.varying
    if expected is None:
        raise ValueError("absorb= needs a family whose distribution has a `sample` method.")
    frame, raw = _frame(problem, expected), expected[:, :, varying]
    local = frame.mT @ expected
    local[:, :, varying] = local[:, :, varying] @ frame
    own = regularise(problem, local)
    inverse, ratio = frame @ own.inverse @ frame.mT, 1.0
    slopes = [at for at, p in enumerate(varying) if p in problem.likelihood.slopes]
    if slopes:
        # The mean of aᵀℓ_θθ a, with the effects adapting to a, should be that of Λ⁻¹'s diagonal.
        along = raw.new_zeros(problem.n, expected.shape[-1], len(slopes))
        along[:, varying] = inverse[..., slopes]
        due = problem.weights @ inverse.diagonal(0, 1, 2)[:, slopes]
        ratio = float(
            (balancer.lengths(along) / due).mean().clamp(1 / _MOST_RESCALING, _MOST_RESCALING)
        )
    return Curvature(
        raw * ratio, inverse / ratio, own.whitener @ frame.mT / ratio**0.5, frame @ own.coupling
    )


def _frame(problem: Problem, expected: Tensor) -> Tensor:
    """A (n, V, V) with φ = A·φ′, where the intercepts of φ′ are at the row's units' own T."""
    assert problem.units is not None
    varying, names = problem.wiring.varying, problem.likelihood.names
    frame = torch.eye(len(varying)).to(expected).repeat(problem.n, 1, 1)
    if at := [v for v, p in enumerate(varying) if "Intercept" in names[p]]:
        rows = expected[:, at][..., varying]
        centres = torch.cholesky_solve(rows, cholesky(rows[..., at]))
        centres[..., at] = 0.0
        net = within(problem.units, centres.flatten(1), problem.weights).view_as(centres)
        frame[:, at] -= centres - net
    return frame


def felt_gap(problem: Problem, gap: Tensor, found: Solution | None) -> Tensor:
    """A gap (n, P) between two folds' φ, as each row's likelihood feels it."""
    if found is None:
        return gap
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
