"""Separation: a direction of θ along which the loss falls for ever (Albert and Anderson 1984).

At an ordinary optimum Newton's step is nil. Under separation it stays about as long however far the
fit has gone, and the rows that it moves are those that are predicted perfectly.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml._util.wording import counted, listed
from bayesdml.core.problem import Problem
from bayesdml.core.training import constant_fit, training_rows
from bayesdml.estimand import Estimand, plug_in_values
from bayesdml.families.two_equations import StageLikelihood
from bayesdml.nuisance import Nuisances

# In units of the index: a step that is not nil, and how far to follow it.
_MOVES, _FAR = 0.02, 10.0
# With no event seen, three expected ones are at the edge of a 95% interval.
_EDGE = 3.0


@dataclass(frozen=True)
class Separation:
    """`direction` (P,) moves no index by more than 1. `edge` is how far back the data allow."""

    direction: Tensor
    edge: float
    description: str

    def consequences(
        self, problem: Problem, phi: Tensor, estimand: Estimand
    ) -> tuple[Tensor, Tensor]:
        """For each term: whether it runs off with θ, and its distance to the interval's edge."""
        here, far, farther, back = (
            plug_in_values(estimand, problem, phi + steps * self.direction)
            for steps in (0.0, _FAR, 2 * _FAR, -self.edge)
        )
        last = (farther - far).abs()
        settles = last <= 0.1 * (far - here).abs() + 1e-9 * here.abs()
        return ~(settles & last.isfinite()), (back - here).abs().nan_to_num(0.0, 0.0)


def find_separation(problem: Problem, split: Nuisances) -> Separation | None:
    """By the treatment terms and the intercept, with their coefficients held constant."""
    # A useless instrument leaves a flat ridge too, which is no separation.
    own = problem.likelihood
    own = own.outcome if isinstance(own, StageLikelihood) else own
    if own.theta_free_hessian:
        return None
    free = [p for p in range(len(own.terms)) if p not in problem.wiring.fixed]
    phi, absorbed = split.bare[0], problem.absorbed
    if problem.wiring.varying:
        everyone = np.ones(problem.n, dtype=bool)
        phi = constant_fit(problem, training_rows(problem, everyone, np.random.default_rng(0)))
    parts = list(chunks(problem.n, len(phi) * problem.likelihood.model.layout.index_count))
    found, live = None, problem.weights > 0
    if absorbed is not None:
        found, live = absorbed.solve(phi.expand(problem.n, -1)), absorbed.informative
        free = [p for p in free if p not in found.at]

    def derivatives(part: slice) -> tuple[Tensor, Tensor, Tensor]:
        gradient, hessian, jacobian = problem.likelihood.index_derivatives(
            phi if found is None else found.phi[part], problem.rows.take(part)
        )
        jacobian = jacobian if found is None else found.net(jacobian, part)
        return gradient, hessian, jacobian[..., free] * live[part, None, None]

    pull, bend = phi.new_zeros(len(free)), phi.new_zeros(len(free), len(free))
    for part in parts:
        gradient, hessian, jacobian = derivatives(part)
        weighted = (jacobian * problem.weights[part, None, None]).flatten(0, 1).T
        pull, bend = (
            pull + weighted @ gradient.flatten(),
            bend + weighted @ (hessian @ jacobian).flatten(0, 1),
        )
    scale = bend.diagonal().clamp(min=1e-300).rsqrt()
    step = -scale * (torch.linalg.pinv(bend * scale * scale[:, None], 1e-14, True) @ (scale * pull))

    # The other rows pin part of the step down, and only the rest of it is free.
    pinned, sizes, count, largest = torch.zeros_like(bend), torch.zeros_like(pull), 0, 0.0
    for part in parts:
        jacobian = _contrasts(problem, derivatives(part)[2], part)
        moves = (jacobian @ step).abs()
        still = jacobian[moves < _MOVES / 10]
        pinned, count = pinned + still.T @ still, count + int((moves >= _MOVES / 10).any(1).sum())
        sizes += jacobian.square().sum((0, 1))
        largest = max(largest, float(moves.max()))
    if not largest > _MOVES:
        return None
    # Absorbed effects leave a trace of the step in the rows that it does not move.
    sizes, nil = (pinned.diagonal(), 1e-11) if found is None else (sizes, 1e-6)
    lengths = torch.where(sizes > 0, sizes.sqrt(), 1.0)
    values, vectors = torch.linalg.eigh(pinned / lengths / lengths[:, None])
    null = vectors[:, values < nil]
    direction = torch.zeros_like(phi)
    direction[free] = null @ (null.T @ (step * lengths)) / lengths / largest
    least = _loss(problem, phi)
    if not direction.any() or _loss(problem, phi + _FAR * direction) > least + 1e-3:
        return None
    edge = _edge(problem, split.bare, direction)
    return Separation(direction, edge, _describe(problem, direction, count))


def _loss(problem: Problem, phi: Tensor) -> float:
    """Of all rows, at φ (P,) or (n, P)."""
    phi = phi.expand(problem.n, -1)
    if problem.absorbed is not None:
        total = problem.absorbed.solve(phi).loss
    else:
        parts = chunks(problem.n, phi.shape[1])
        total = sum(float(problem.objective.take(part).loss(phi[part]).sum()) for part in parts)
    return total if math.isfinite(total) else 1e300


def _contrasts(problem: Problem, jacobian: Tensor, part: slice) -> Tensor:
    """Of a choice's utilities only the differences from the chosen one matter."""
    rows = problem.rows.take(part)
    if rows.available is None:
        return jacobian
    jacobian = jacobian[:, : rows.available.shape[1]]
    chosen = jacobian.take_along_dim(rows.outcome.long()[:, None, None], 1)
    return (jacobian - chosen) * rows.available[..., None]


def _edge(problem: Problem, phi: Tensor, direction: Tensor) -> float:
    least = _loss(problem, phi)

    def rise(steps: float) -> float:
        return _loss(problem, phi - steps * direction) - least - _EDGE

    return brentq(rise, 0.0, 10 * _FAR, xtol=0.01) if rise(10 * _FAR) > 0 else 10 * _FAR


def _describe(problem: Problem, direction: Tensor, count: int) -> str:
    likelihood = problem.likelihood
    jacobian = likelihood.index_derivatives(direction * 0, problem.rows.take(slice(0, 5_000)))[2]
    reach = problem.theta(direction).abs() * jacobian.abs().amax((0, 1)).clamp(min=1e-300)
    moving = [p for p in range(len(reach)) if reach[p] > 1e-6 * reach.max()]
    names = [likelihood.terms[p] for p in [p for p in moving if p in likelihood.slopes] or moving]
    return (
        f"Separation: {listed(names)} predicts '{problem.data.outcome}' perfectly in "
        f"{counted(count, 'row')}, so its coefficient has no finite estimate."
    )
