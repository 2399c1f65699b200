"""Small-sample errors: residuals shrunk by their own fit, and few rows behind an estimate.

With A the information and A_g that of a row or cluster g, its score is too small by the factor
(I − A⁻¹A_g)^½. Undoing that gives HC2 and CR2, and the degrees of freedom are Satterthwaite's for
that variance (Bell and McCaffrey 2002; Imbens and Kolesár 2016).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.absorption import Solution
from bayesdml.core.problem import Problem
from bayesdml.data.groupings import is_nested, joint_codes
from bayesdml.nuisance import Nuisances

# Past this leverage a unit is fitted exactly, and its residual says nothing.
_SATURATED = 1 - 1e-6
# Held-out residuals are a little too large, by about what a t with this many degrees would add.
_MANY_HELD_OUT = 30
# Two rows a unit lose half. The bound only guards against sets that overlap heavily.
_MOST_ABSORBED = 0.8
# Multiplications for the covariances between units, which matter only where leverage is high.
_CROSS_BUDGET = 2e9


@dataclass(frozen=True)
class SmallSample:
    """For R terms: what the score's part of ψ needs beyond the plain sandwich.

    Attributes:
        change: Added to each row's or cluster's contribution, (G, R).
        freedom: Of that part's variance, (R,).
        unseen: The variance that the model gives to directions with no residual, (R,).
        modelled: All the variance that it gives, (R,).
    """

    change: Tensor
    freedom: Tensor
    unseen: Tensor
    modelled: Tensor


class ConstantLeverage:
    """Each unit's information as K directions of θ in all, where A is the identity."""

    def __init__(self, problem: Problem, split: Nuisances) -> None:
        self.free = [p for p in problem.wiring.constant if p < len(problem.likelihood.terms)]
        score, found = split.score, split.solution
        if found is not None:
            self.free = [p for p in self.free if p not in found.at]
            score = found.net(score[:, None])[:, 0]
        roots, self.dispersion = _information_roots(problem, split, self.free, found)
        flat = roots.flatten(0, 1)
        scale = flat.norm(dim=0).clamp(min=1e-150)
        values, vectors = torch.linalg.eigh((flat / scale).T @ (flat / scale))
        live = values > 1e-13 * values[-1:]
        whitener = vectors[:, live] / values[live].sqrt() / scale[:, None]
        self.colour = vectors[:, live] * values[live].sqrt() * scale[:, None] / problem.n
        self.unit_of_row = units(problem)
        self.directions, self.leverage, self.unit = _decompose(roots @ whitener, self.unit_of_row)
        weights = problem.weights
        scores = _sums(score[:, self.free] * weights[:, None] @ whitener, self.unit_of_row)
        self.scores = (self.directions * scores[self.unit]).sum(1)
        # Sampling weights scale a score's variance once more than its information.
        mass = _sums(weights, self.unit_of_row).clamp(min=1e-300)
        self.weight = _sums(weights.square(), self.unit_of_row) / mass
        # A heavy weight shrinks its residual twice over, so weights get HC3 and CR3.
        power = 0.5 if problem.data.weights is None else 1.0
        self.saturated = self.leverage > _SATURATED
        self.stretch = torch.where(self.saturated, 0.0, (1 - self.leverage) ** -power)

    def __call__(self, representer: Tensor, jacobian: Tensor) -> SmallSample:
        """From the moments' representer (n, P, M) and the terms' derivatives in them (R, M)."""
        along = self.directions @ (self.colour.T @ representer[0, self.free] @ jacobian.T)
        count = len(self.weight)
        change = _sums(along * (self.scores * (1 - self.stretch))[:, None], self.unit, count)
        variance = along.square() * (self.leverage * self.weight[self.unit])[:, None]
        seen = _sums(variance * ~self.saturated[:, None], self.unit, count)
        freedom = seen.sum(0).square() / (seen.square().sum(0) + self._cross(along))
        unseen, modelled = variance[self.saturated].sum(0), variance.sum(0)
        freedom = freedom.nan_to_num(torch.inf, torch.inf).clamp(min=1)
        return SmallSample(change, freedom, unseen * self.dispersion, modelled * self.dispersion)

    def _cross(self, along: Tensor) -> Tensor:
        """The squared covariances between the units' adjusted scores, summed: (R,)."""
        size, terms = self.directions.shape[1], along.shape[1]
        pull = self.leverage / (1 - self.leverage).clamp(min=1e-12).sqrt() * ~self.saturated
        pull = pull * self.weight[self.unit].sqrt()
        most = min(int(_CROSS_BUDGET / max(size * size * terms, 1)), 20_000, len(pull))
        top = pull.topk(most).indices
        unit, total = self.unit[top].unique(return_inverse=True)[1], []
        for column in along[top].T:
            moves = _sums(self.directions[top] * (pull[top] * column)[:, None], unit)
            total.append((moves.T @ moves).square().sum() - moves.square().sum(1).square().sum())
        return torch.stack(total).clamp(min=0)


class HeldOutLeverage:
    """Held-out residuals are not shrunk, but a few rows or clusters may carry the estimate."""

    def __init__(self, problem: Problem, split: Nuisances) -> None:
        self.problem, self.unit_of_row = problem, units(problem)
        self.terms = list(range(len(problem.likelihood.terms)))
        self.roots, self.dispersion = _information_roots(problem, split, self.terms)

    def __call__(self, representer: Tensor, jacobian: Tensor) -> SmallSample:
        problem, size = self.problem, len(self.terms)
        variance = representer.new_empty(problem.n, len(jacobian))
        for part in chunks(problem.n, representer[0].numel()):
            moves = self.roots[part] @ representer[part, :size] @ jacobian.T
            variance[part] = moves.square().sum(1) * problem.weights[part, None]
        seen = _sums(variance, self.unit_of_row)
        # One is spent on the level that those few units share.
        effective = (seen.sum(0).square() / seen.square().sum(0) - 1).clamp(min=1)
        freedom = (1 / (1 / effective - 1 / _MANY_HELD_OUT).relu()).nan_to_num(torch.inf, torch.inf)
        modelled = seen.sum(0) * self.dispersion / problem.n**2
        zeros = torch.zeros_like(modelled)
        return SmallSample(zeros[None], freedom, zeros, modelled)


Leverage = ConstantLeverage | HeldOutLeverage


def leverage_of(problem: Problem, split: Nuisances) -> Leverage:
    return (HeldOutLeverage if problem.wiring.varying else ConstantLeverage)(problem, split)


def absorbed_share(
    problem: Problem, split: Nuisances, representer: Tensor, jacobian: Tensor
) -> Tensor:
    """The share (R,) of each term's score variance that the fitted effects take from the residuals.

    Effects that are nested in the clusters take none, since the representer is orthogonal to them.
    """
    share, data = jacobian.new_zeros(len(jacobian)), problem.data
    if (found := split.solution) is None or data.units is None:
        return share
    cluster = units(problem).cpu().numpy()
    pulls, own = (found.coupling[:, :1] @ representer)[:, 0] @ jacobian.T, found.coupling[:, 0, 0]
    for codes in data.units.T:
        if data.cluster is None or not is_nested(codes, cluster):
            cell, unit = (
                torch.tensor(each).to(problem.device)
                for each in (joint_codes(cluster, codes), codes)
            )
            totals = own.new_zeros(int(cell.max()) + 1).index_copy_(0, cell, _sums(own, unit)[unit])
            share += (_sums(pulls, cell).square() / totals.clamp(min=1e-300)[:, None]).sum(0)
    whole = (pulls.square() / own.clamp(min=1e-300)[:, None]).sum(0)
    return (share / whole).nan_to_num(0.0).clamp(max=_MOST_ABSORBED)


def units(problem: Problem) -> Tensor:
    """Each row's independent unit: its cluster, or else itself."""
    own = torch.arange(problem.n, device=problem.device)
    return own if problem.cluster is None else problem.cluster


def _information_roots(
    problem: Problem, split: Nuisances, free: list[int], net_of: Solution | None = None
) -> tuple[Tensor, float]:
    """R (n, U, free) with RᵀR each row's weighted Hessian, and the scores' variance over it."""
    count = problem.likelihood.model.layout.index_count
    roots, noise, bend = split.phi.new_empty(problem.n, count, len(free)), 0.0, 0.0
    for part in chunks(problem.n, count * split.phi.shape[1]):
        rows, weights = problem.rows.take(part), problem.weights[part]
        gradient, hessian, jacobian = problem.likelihood.index_derivatives(split.phi[part], rows)
        jacobian = jacobian if net_of is None else net_of.net(jacobian, part)
        root = hessian.sqrt()
        if count > 1:
            values, vectors = torch.linalg.eigh(hessian)
            root = values.relu().sqrt()[..., None] * vectors.mT
        roots[part] = root @ jacobian[..., free] * weights.sqrt()[:, None, None]
        noise += float(weights @ gradient.square().sum(1))
        bend += float(weights @ hessian.diagonal(0, 1, 2).sum(1))
    return roots, noise / bend if problem.likelihood.quasi and bend else 1.0


def _decompose(roots: Tensor, unit: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The eigenvectors (K, T) and eigenvalues (K,) of each unit's RᵀR, and whose they are (K,)."""
    sizes, order = torch.bincount(unit), unit.argsort(stable=True)
    found = []
    for size in sizes[sizes > 0].unique().tolist():
        rows = order[sizes[unit[order]] == size]
        block = roots[rows].reshape(len(rows) // size, -1, roots.shape[-1])
        if block.shape[1] == 1:
            lengths = block.norm(dim=-1)
            directions = block / lengths.clamp(min=1e-150)[..., None]
        else:
            _, lengths, directions = torch.linalg.svd(block, full_matrices=False)
        owner = unit[rows[::size], None].expand_as(lengths)
        found.append((directions.flatten(0, 1), lengths.square().flatten(), owner.flatten()))
    directions, values, owner = (torch.cat(each) for each in zip(*found, strict=True))
    return directions, values, owner


def _sums(values: Tensor, index: Tensor, count: int | None = None) -> Tensor:
    count = int(index.max()) + 1 if count is None else count
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, index, values)
