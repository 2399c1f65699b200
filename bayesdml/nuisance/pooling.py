"""Under instruments, one value of the constant slopes for all folds.

A slope is a ratio. Where the instruments are weak, one fold's can be anywhere, and no single Newton
step brings it back. So each row keeps its out-of-fold E[index | x] and E[T | x], and the slopes
are fitted to what those leave, on all rows: DML2 of Chernozhukov et al. (2018).
"""

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.core.problem import Problem
from bayesdml.families.two_equations import StageLayout, StageLikelihood
from bayesdml.nuisance.law import TreatmentLaw

_MAX_STEPS, _HALVINGS = 30, 12
# Of the loss, summed over rows: a hundredth of a standard error.
_SETTLED = 5e-5
# In standard errors. A first stage any nearer zero is held here, since ψ needs a finite slope.
_LEAST_STRENGTH = 0.3


def pooled(
    problem: Problem, phi: Tensor, neighbour: Tensor, law: TreatmentLaw
) -> tuple[Tensor, Tensor]:
    """Both (n, P) with the pooled slopes, or as they are unless only the intercepts vary."""
    likelihood, wiring = problem.likelihood, problem.wiring
    assert isinstance(likelihood, StageLikelihood)
    layout = likelihood.model.layout
    positions = torch.arange(len(layout.terms))
    levels, first = layout.coefficients(positions)
    intercepts = {*range(layout.slopes[0]), *levels.flatten().tolist()}
    free = [p for p in positions.tolist() if p not in intercepts]
    if not (intercepts <= set(wiring.varying) and set(free) <= set(wiring.constant)):
        return phi, neighbour
    path = _path(problem, layout, law, free)

    def at(values: Tensor, start: Tensor) -> Tensor:
        return start + (path @ (values - start[:, free])[..., None])[..., 0]

    def felt(values: Tensor) -> Tensor:
        here = at(values, phi)
        return here if problem.absorbed is None else problem.absorbed.solve(here).phi

    def loss(here: Tensor) -> float:
        return float(problem.weights @ likelihood.loss(here, problem.rows))

    # From ρ = 0 the first stage is least squares, which puts π on the right side of zero.
    start = phi.median(0).values
    endogenous = [layout.slopes[each] for each in problem.data.endogenous]
    start[endogenous] = (phi[:, endogenous] + phi[:, layout.shocks]).mean(0)
    start[layout.shocks] = 0.0
    values, stage = start[free], [free.index(p) for p in first.flatten().tolist()]
    covariance, gradient = _newton(problem, felt(values), path[..., stage])
    values[stage] -= covariance @ gradient
    moving = torch.ones_like(values)
    for own in torch.arange(len(stage)).view_as(first)[:, : len(problem.data.instruments)].tolist():
        pi = [stage[each] for each in own]
        strength = (values[pi] @ torch.linalg.pinv(covariance[own][:, own]) @ values[pi]).sqrt()
        if 0 < strength < _LEAST_STRENGTH:
            values[pi] *= _LEAST_STRENGTH / strength
            moving[pi] = 0.0
    least = loss(here := felt(values))
    for _ in range(_MAX_STEPS):
        step, before = torch.mv(*_newton(problem, here, path * moving)) * moving, least
        for _ in range(_HALVINGS):
            if (found := loss(trial := felt(values - step))) < least:
                values, here, least = values - step, trial, found
                break
            step = step / 2
        if before - least < _SETTLED:
            break
    return at(values, phi), at(values, neighbour)


def _path(problem: Problem, layout: StageLayout, law: TreatmentLaw, free: list[int]) -> Tensor:
    """∂φ/∂slopes (n, P, F), with the intercepts making up for the regressors' expected parts."""
    expected = problem.rows.at_nodes((law.centres * law.chances[..., None]).sum(0)[None])
    size = len(problem.likelihood.names)
    path = torch.eye(size).to(problem.weights)[free, None].repeat(1, problem.n, 1)
    zero, moved = (torch.stack(layout.inputs(each, expected), -1) for each in (0 * path, path))
    level, _, means = (zero - moved)[..., : layout.index_count].split(
        [layout.width, layout.count, layout.count * layout.width], -1
    )
    choice = bool(problem.data.alternatives)
    path[..., : layout.slopes[0]] = level[..., 1:] - level[..., :1] if choice else level
    layout.coefficients(path)[0].copy_(means.unflatten(-1, (layout.count, layout.width)))
    return path.movedim(0, -1)


def _newton(problem: Problem, phi: Tensor, path: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse information (F, F) and the loss's gradient (F,) along a path (n, P, F)."""
    size = path.shape[-1]
    gradient, information = phi.new_zeros(size), phi.new_zeros(size, size)
    for part in chunks(problem.n, phi.shape[1] ** 2):
        _, score, hessian = problem.likelihood.derivatives(phi[part], problem.rows.take(part))
        weighted = (path[part] * problem.weights[part, None, None]).flatten(0, 1)
        gradient += score.flatten() @ weighted
        information += weighted.T @ (hessian @ path[part]).flatten(0, 1)
    scale = information.diagonal().clamp(min=1e-300).rsqrt()
    inverse = torch.linalg.pinv(information * scale * scale[:, None], 1e-12, True)
    return inverse * scale * scale[:, None], gradient
