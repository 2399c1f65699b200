"""The posterior in coordinates where its Laplace approximation is N(0, I).

A mean-field guide drops no correlation there, and NUTS needs no mass matrix.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.inference.model import BayesianModel
from bayesdml.network import Design, WeightedLoss, expand

_MAX_STEPS = 60
_CLOSE_ENOUGH = 0.05


@dataclass(frozen=True)
class Quadratic:
    """The loss of some rows to second order around the weights `at`.

    `noise` is the covariance of the gradient over samples, where a sandwich is wanted.
    """

    at: Tensor
    loss: float
    gradient: Tensor
    hessian: Tensor
    noise: Tensor | None = None

    def change(self, weights: Tensor) -> Tensor:
        step = weights - self.at
        return (step * (self.gradient + 0.5 * step @ self.hessian)).sum(-1)


@dataclass(frozen=True)
class Whitened:
    """The posterior of u, with coordinates = mode + u @ root.

    The likelihood is exact on the rows of `objective`; the others enter through `tail`. It is
    divided by `temperature`. `sandwich` is the covariance that u should have where the likelihood
    is not the data's law.
    """

    model: BayesianModel
    mode: Tensor
    root: Tensor
    design: Design
    objective: WeightedLoss
    tail: Quadratic | None
    temperature: float
    sandwich: Tensor | None

    def log_density(self, u: Tensor) -> Tensor:
        """The log posterior at u (..., F), up to a constant."""
        coordinates = self.mode + u @ self.root
        weights = self.model.weights(coordinates)
        loss = self.objective.loss(self.design.phi(weights)).sum(-1)
        if self.tail is not None:
            loss = loss + self.tail.change(weights)
        return self.model.log_prior(coordinates).sub(loss, alpha=1 / self.temperature)

    def weights(self, u: Tensor) -> Tensor:
        """Weights for draws of u, with the open-faced sandwich adjustment of Shaby (2014)."""
        if self.sandwich is not None:
            values, vectors = torch.linalg.eigh(self.sandwich)
            centre = u.flatten(0, -2).mean(0)
            u = centre + (u - centre) @ (vectors * values.relu().sqrt() @ vectors.T)
        return self.model.weights(self.mode + u @ self.root)


def whiten(model: BayesianModel, exact_rows: int) -> Whitened:
    """Find the mode on all rows by Newton's method, and whiten by the Hessian there."""
    problem, free = model.problem, model.free
    data = problem.data
    robust = problem.likelihood.quasi or data.weights is not None or data.cluster is not None
    head = slice(0, None, -(-problem.n // exact_rows))
    design = model.network.design(problem.inputs[:, head])
    objective = problem.objective.take(head)
    temperature = 1.0
    if problem.likelihood.quasi or data.weights is not None:
        terms = list(range(objective.n_terms))
        temperature = expand(objective, design.phi(model.network.weights), False).dispersion(terms)

    point, best, lowest = model.initial_coordinates(), None, torch.inf
    for _ in range(_MAX_STEPS):
        coordinates = point.clone().requires_grad_()
        weights, log_prior = model.weights(coordinates), model.log_prior(coordinates)
        whole = _quadratic(model, weights.detach(), robust)
        value = whole.loss / temperature - float(log_prior.detach())
        if best is not None and not value <= lowest:
            point = (point + best) / 2
            continue
        best, lowest, expansion = point, value, whole
        # Both the priors and the map to weights act on one coordinate at a time.
        (stretch,) = torch.autograd.grad(weights.sum(), coordinates, retain_graph=True)
        (pull,) = torch.autograd.grad(log_prior, coordinates, create_graph=True)
        prior_precision = -torch.autograd.grad(pull.sum(), coordinates)[0].clamp(max=0.0)
        outer = stretch * stretch[:, None] / temperature
        precision = (whole.hessian * outer + prior_precision.diag())[free][:, free]
        factor = torch.linalg.cholesky(precision)
        gradient = (stretch * whole.gradient / temperature - pull.detach())[free]
        step = torch.cholesky_solve(gradient[:, None], factor)[:, 0]
        point = point.index_add(0, free, step, alpha=-1)
        if step @ gradient < _CLOSE_ENOUGH * len(free):
            best = point
            break
    assert best is not None

    inverse = torch.linalg.solve_triangular(factor, torch.eye(len(free)).to(best), upper=False)
    root = best.new_zeros(len(free), len(best)).index_copy_(1, free, inverse)
    sandwich = tail = None
    if expansion.noise is not None:
        sandwich = root @ (expansion.noise * outer / temperature + prior_precision.diag()) @ root.T
    if problem.n > exact_rows:
        loss, score, curvature = objective.derivatives(design.phi(expansion.at))
        tail = Quadratic(
            expansion.at,
            expansion.loss - float(loss.sum()),
            expansion.gradient - design.gradient(score),
            expansion.hessian - design.hessian(curvature),
        )
    return Whitened(model, best, root, design, objective, tail, temperature, sandwich)


def _quadratic(model: BayesianModel, weights: Tensor, robust: bool) -> Quadratic:
    problem, size = model.problem, len(weights)
    loss, gradient, hessian = 0.0, torch.zeros_like(weights), weights.new_zeros(size, size)
    noise, cluster = torch.zeros_like(hessian), problem.cluster
    sums = None if cluster is None else weights.new_zeros(size, int(cluster.max()) + 1)
    for part in chunks(problem.n, min(size, 40)):
        design = model.network.design(problem.inputs[:, part])
        here = expand(problem.objective.take(part), design.phi(weights), bool(model.network.units))
        loss += here.loss
        gradient += design.gradient(here.score)
        hessian += here.hessian(design, problem.objective.n_terms, True, 1.0)
        if sums is not None and cluster is not None:
            sums.index_add_(1, cluster[part], design.row_gradients(here.score))
        elif robust:
            rows = design.row_gradients(here.score)
            noise += rows @ rows.T
    if sums is not None:
        noise = torch.cov(sums).reshape(size, size) * sums.shape[1]
    return Quadratic(weights, loss, gradient, hessian, noise if robust else None)
