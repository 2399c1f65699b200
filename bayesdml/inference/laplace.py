"""The Laplace approximation of the weights' posterior, at the prior scales that the data favour."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml._util.threads import in_threads
from bayesdml.core.problem import Problem
from bayesdml.inference.model import BayesianModel, Quadratic
from bayesdml.inference.scales import settle_scales
from bayesdml.network import expand
from bayesdml.network.factorise import cholesky

_MAX_STEPS = 60
# The mean squared step, in posterior standard deviations, after which the samplers do the rest.
_CLOSE_ENOUGH = 0.05
# With more rows than this for each term, integrating the terms out moves a spread by under 3%.
_ROWS_PER_TERM, _MARGINAL_STEPS = 20, 5
# A difference over this many standard deviations stands for a derivative.
_NUDGE = 1e-3
# Chunks of 10,000 rows keep the products of features efficient, and their memory small.
_CHUNK_WIDTH = 40


@dataclass(frozen=True)
class Laplace:
    """A normal over the F free weights' coordinates, given the log scales at the end of `mode`.

    Attributes:
        factor: The lower Cholesky factor of its precision, (F, F).
        expansion: The loss of all rows around a point near the mode.
        noise: The covariance over samples of the log posterior's gradient, (F, F), where the
            likelihood is not the data's law.
    """

    mode: Tensor
    factor: Tensor
    expansion: Quadratic
    noise: Tensor | None


class _Chunk(NamedTuple):
    """Some rows' loss to second order, and each one's gradient (M, rows) if a sandwich needs it."""

    part: slice
    expansion: Quadratic
    row_gradients: Tensor | None


class _Local(NamedTuple):
    """Minus the log posterior around a point, in the F free weights' coordinates.

    Its Hessian is the likelihood's `curvature` (F, F) plus the priors' `bend` (F,).
    """

    value: float
    gradient: Tensor
    curvature: Tensor
    bend: Tensor
    expansion: Quadratic
    noise: Tensor | None

    @property
    def finite(self) -> bool:
        return all(each.isfinite().all() for each in (self.gradient, self.curvature, self.bend))

    def normal(self, point: Tensor) -> Laplace:
        noise = None if self.noise is None else self.noise + self.bend.diag()
        return Laplace(point, cholesky(self.curvature + self.bend.diag()), self.expansion, noise)


def approximate(model: BayesianModel) -> Laplace:
    """The normal at the joint mode, or where few rows are to spare at the globals' marginal one."""
    found, wiring = _find_mode(model), model.problem.wiring
    terms = int((model.free < len(model.problem.likelihood.terms)).sum())
    if wiring.varying or terms == len(model.free) or model.problem.n > _ROWS_PER_TERM * terms:
        return found
    return _at_marginal_globals(model, found, terms)


def _at_marginal_globals(model: BayesianModel, joint: Laplace, terms: int) -> Laplace:
    """Newton's method on the globals, with the first `terms` weights integrated out.

    That adds half the log determinant of their Hessian, as in REML. Without it a normal's variance
    is too small by the share of rows that the terms use up, and SVI is slow to mend that.
    """
    here, own = _local(model, joint.mode), model.free[terms:]
    if not here.finite:
        return joint
    found = here.normal(joint.mode)

    def volume(normal: Laplace) -> Tensor:
        return normal.factor.diagonal()[:terms].log().sum()

    for _ in range(_MARGINAL_STEPS):
        factor = found.factor[terms:, terms:]
        sizes = _NUDGE / factor.diagonal()
        nudged = (
            found.mode.index_add(0, at[None], by[None]) for at, by in zip(own, sizes, strict=True)
        )
        volumes = torch.stack([volume(_local(model, each).normal(each)) for each in nudged])
        gradient = here.gradient[terms:] + (volumes - volume(found)) / sizes
        point = found.mode.index_add(0, own, -torch.cholesky_solve(gradient[:, None], factor)[:, 0])
        there = _local(model, point)
        if not there.finite:
            break
        normal = there.normal(point)
        if not there.value + volume(normal) < here.value + volume(found):
            break
        here, found = there, normal
    return found


def _local(model: BayesianModel, point: Tensor) -> _Local:
    free, temperature, coordinates = model.free, model.divisor, point.clone().requires_grad_()
    weights, log_prior = model.weights(coordinates), model.log_prior(coordinates)
    whole, noise = _expand(model, weights.detach())
    # Given the scales, the priors and the map to weights act on one coordinate at a time.
    stretch = _gradient(weights.sum(), coordinates)[free]
    warp, stretch = _gradient(stretch.sum(), coordinates).detach()[free], stretch.detach()
    pull = _gradient(log_prior, coordinates)[free]
    bend = -_gradient(pull.sum(), coordinates).detach()[free].clamp(max=0.0)
    outer = stretch * stretch[:, None] / temperature
    return _Local(
        whole.loss / temperature - float(log_prior.detach()),
        stretch * whole.gradient[free] / temperature - pull.detach(),
        whole.hessian[free][:, free] * outer,
        # Where the data press a parameter against its bound, the map's own bend is what holds it.
        bend + (warp * whole.gradient[free] / temperature).relu(),
        whole,
        None if noise is None else noise[free][:, free] * outer / temperature,
    )


def _find_mode(model: BayesianModel) -> Laplace:
    """Newton's method on all rows. Each step also moves the log scales to their posterior means."""
    network, free, size = model.network, model.free, len(model.network.weights)
    point, best = model.initial_coordinates(), None
    for _ in range(_MAX_STEPS):
        here = _local(model, point)
        if best is not None:
            before = torch.cat([best.mode[:size], point[size:]])
            lowest = best.expansion.loss / model.divisor - float(model.log_prior(before))
            if not here.finite or not here.value <= lowest:
                point = (point + best.mode) / 2
                continue
        if not here.finite:
            break
        best = here.normal(point)
        factor, gradient = best.factor, here.gradient

        goal = point[free] - torch.cholesky_solve(gradient[:, None], factor)[:, 0]
        log_scales = point[size:]
        if network.scaled_by is not None:
            scaled_by, spread = network.scaled_by[free], network.variance[free].sqrt()
            goal, _, log_scales = settle_scales(
                goal, torch.cholesky_inverse(factor), scaled_by, spread, log_scales
            )
            moves = torch.nn.functional.pad(log_scales - point[size:], (0, 1))
            here = here._replace(bend=here.bend * (-2 * moves[scaled_by]).exp())
        if not goal.isfinite().all():
            break
        step, settled = goal - point[free], bool(((log_scales - point[size:]).abs() < 0.5).all())
        point = torch.cat([point[:size].index_copy(0, free, goal), log_scales])
        ahead = here.normal(point)
        if (step @ ahead.factor).square().sum() <= _CLOSE_ENOUGH * len(free) and settled:
            return ahead
    if best is None:
        raise ValueError(
            f"The likelihood of '{model.problem.data.outcome}' under the family "
            f"'{model.problem.likelihood.family.name}' has no finite curvature at the fitted "
            "values, so it has no posterior. Look for extreme outcomes, treatments or offsets, or "
            "for many outcomes that are equal, and choose a family that allows for them."
        )
    return best


def needs_sandwich(problem: Problem) -> bool:
    data = problem.data
    given = (data.weights, data.cluster, data.units)
    return problem.likelihood.quasi or any(each is not None for each in given)


def _gradient(value: Tensor, coordinates: Tensor) -> Tensor:
    if not value.requires_grad:
        return torch.zeros_like(coordinates)
    return torch.autograd.grad(value, coordinates, create_graph=True, materialize_grads=True)[0]


def _expand(model: BayesianModel, weights: Tensor) -> tuple[Quadratic, Tensor | None]:
    """The loss to second order, and its gradient's covariance if a sandwich is needed."""
    problem, size, robust = model.problem, len(weights), needs_sandwich(model.problem)
    loss, gradient, hessian = (
        weights.new_zeros(()),
        torch.zeros_like(weights),
        weights.new_zeros(size, size),
    )
    noise, cluster = torch.zeros_like(hessian), problem.cluster
    sums = None if cluster is None else weights.new_zeros(size, int(cluster.max()) + 1)

    def of_chunk(part: slice) -> _Chunk:
        design = model.design if part.stop - part.start == problem.n else model.design_of(part)
        per_row = len(design.owner) > design.n_parameters
        here = expand(problem.objective.take(part), design.phi(weights), per_row)
        bend = here.hessian(design, problem.objective.n_terms, True, model.divisor)
        rows = design.row_gradients(here.score) if robust else None
        return _Chunk(part, Quadratic(weights, here.loss, design.gradient(here.score), bend), rows)

    def add(chunk: _Chunk) -> None:
        loss.add_(chunk.expansion.loss)
        gradient.add_(chunk.expansion.gradient)
        hessian.add_(chunk.expansion.hessian)
        if (rows := chunk.row_gradients) is None:
            return
        if sums is not None and cluster is not None:
            sums.index_add_(1, cluster[chunk.part], rows)
        else:
            noise.addmm_(rows, rows.T)

    width = max(min(size, _CHUNK_WIDTH), model.network.n_parameters**2 // 50)
    in_threads(of_chunk, list(chunks(problem.n, width)), add, model.network.threads_pay)
    if sums is not None:
        noise = torch.cov(sums).reshape(size, size) * sums.shape[1]
    _hold_at_bounds(model, weights, gradient, hessian)
    return Quadratic(weights, float(loss), gradient, hessian), noise if robust else None


def _hold_at_bounds(
    model: BayesianModel, weights: Tensor, gradient: Tensor, hessian: Tensor
) -> None:
    """Raise each global's curvature to the part ℓ′·g″/g′ that its transform g gives it.

    The information leaves that part out, and near a bound it is all that there is.
    """
    likelihood = model.problem.likelihood
    for each in likelihood.globals:
        p = likelihood.names.index(each.name)
        weight = weights[p].clone().requires_grad_()
        rate = _gradient(each.transform(weight), weight)
        least = (gradient[p] * _gradient(rate, weight) / rate).detach().nan_to_num(0.0, 0.0, 0.0)
        if p in model.problem.wiring.constant:
            hessian[p, p] = hessian[p, p].maximum(least)
