"""T's law under instruments: that of the first stage's regressors, through its equation."""

from dataclasses import replace

import torch
from torch import Tensor

from bayesdml.core.instruments import exogenous
from bayesdml.core.problem import Problem
from bayesdml.families.two_equations import StageLikelihood
from bayesdml.nuisance.law import TreatmentLaw


def regressors_as_treatments(problem: Problem) -> Problem:
    """The problem whose law is to be learnt: that of the instruments and exogenous treatments."""
    data, stage = problem.data, problem.rows.stage
    assert stage is not None
    regressors = stage[..., len(data.endogenous) :]
    names = (*data.instruments, *(data.terms[at] for at in exogenous(data)))
    as_treatments = replace(data, t=regressors.cpu().numpy().copy(), terms=names, z=None)
    return replace(problem, data=as_treatments, t_centre=stage.new_zeros(len(names)))


def through_first_stage(problem: Problem, phi: Tensor, regressors: TreatmentLaw) -> TreatmentLaw:
    """T = π₀(x) + π(x)·W + v at nodes of W and of v, so that Λ agrees with the fitted first stage.

    The law's columns are those of t and then those of `Rows.stage`.
    """
    likelihood, data, rows = problem.likelihood, problem.data, problem.rows
    assert isinstance(likelihood, StageLikelihood) and rows.stage is not None
    layout = likelihood.model.layout
    nodes, chances = regressors.nodes(regressors_as_treatments(problem).rows, slice(None))
    stage = torch.nn.functional.pad(nodes.t, (layout.count, 0))
    means = layout.means(phi, replace(rows, stage=stage)).mT.reshape(*stage.shape[:-1], -1)
    stage[..., : layout.count] = means
    # t and the stage hold the same treatments, about different centres.
    moved = [*data.endogenous, *exogenous(data)]
    held = [*range(layout.count), *range(layout.count + len(data.instruments), stage.shape[-1])]
    gaps = (rows.t[..., moved] - rows.stage[..., held]).flatten(0, -2)[0]
    t = stage.new_empty(*stage.shape[:-1], len(moved))
    t[..., moved] = stage[..., held] + gaps
    centres = torch.cat([t, stage], -1)

    shocks, masses = _sigma_points(likelihood.shocks(phi, rows).mT.flatten(1), problem.weights)
    shocks = shocks.reshape(len(shocks), *centres.shape[2:-1], layout.count)
    residuals = centres.new_zeros(len(shocks), *centres.shape[2:])
    residuals[..., list(data.endogenous)] = shocks
    residuals[..., len(moved) : len(moved) + layout.count] = shocks
    scale = centres.new_ones(problem.n, residuals[0].numel())
    return TreatmentLaw(centres.flatten(2), chances, scale, residuals.flatten(1), masses)


def _sigma_points(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes with mean zero and the second moments of values (n, d); for d = 1, Gauss's three."""
    size = values.shape[1]
    roots, axes = torch.linalg.eigh(values.T * weights @ values / weights.sum())
    reach = max(size, 3)
    arms = (axes * (reach * roots.relu()).sqrt()).T
    masses = [1 / (2 * reach)] * (2 * size) + [1 - size / reach] * (size < reach)
    return torch.cat([arms, -arms, arms[:1] * 0])[: len(masses)], values.new_tensor(masses)
