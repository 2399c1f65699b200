"""Draws of a target under the plain posterior and the one-step corrected posterior.

Each draw pairs a posterior draw of θ with Dirichlet weights on the rows. The plain draw is the
weighted mean of H, and the corrected one that of ψ (Yiu, Fong, Holmes and Rousseau 2025).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, State
from bayesdml.families import Rows
from bayesdml.inference import Posterior
from bayesdml.network import Design

_THETA_DRAWS, _WEIGHTINGS = 500, 2
# ψ hardly moves with θ, so a few θ draws serve all the corrected ones.
_CORRECTED_DRAWS = 100
_EXACT_ROWS, _BLOCKS = 5_000, 2_000
# The least number of sampled rows that a moment's mass falls on, if it has so many.
_ROWS_PER_MOMENT = 400
_CACHED_ELEMENTS = 20_000_000


@dataclass(frozen=True)
class _Sample:
    """Some of the rows, each with the weight of those that it stands for."""

    index: Tensor
    weights: Tensor
    rows: Rows
    design: Design
    score_changes: dict[int, Tensor] = field(default_factory=dict)


class Bootstrap:
    """The Dirichlet weights and score draws of one fit, which all its targets share.

    A draw is split into its value at the posterior mean, on all rows, and the change that the θ
    draw makes. The change is of order 1/√n in every row, so with many rows a sample of them
    measures it, and random blocks of rows share a Dirichlet weight.
    """

    def __init__(self, problem: Problem, posterior: Posterior, seed: int) -> None:
        self.problem, self.network, self.seed = problem, posterior.network, seed
        self.model, rng = posterior.model(problem), np.random.default_rng(seed)
        draws = posterior.draws.flatten(0, 1)
        spaced = np.linspace(0, len(draws) - 1, min(_THETA_DRAWS, len(draws))).round().astype(int)
        # Thinning would shift the mean, which all the draws pin down better.
        thinned = draws[rng.permutation(spaced)]
        self.draws = thinned - thinned.mean(0) + self.network.weights

        unit = np.arange(problem.n) if problem.data.cluster is None else problem.data.cluster
        count = int(unit.max()) + 1
        blocks = count if count <= _EXACT_ROWS else _BLOCKS
        block = np.arange(count) if count <= _EXACT_ROWS else rng.permutation(count) % blocks
        self.block = torch.tensor(block[unit], device=problem.device)
        gammas = rng.standard_exponential((len(spaced), _WEIGHTINGS, blocks))
        self.gammas = torch.from_numpy(gammas).to(draws)
        self.gammas /= (self.gammas @ torch.bincount(self.block, problem.weights))[..., None]

    @torch.no_grad()
    def plug_in(self, estimand: Estimand, width: int) -> Tensor:
        """H at the posterior mean for every row, (n, width)."""
        values = self._phi.new_empty(self.problem.n, width)
        for part in chunks(self.problem.n, width):
            state = State(self.problem, self._phi[part], self.problem.rows.take(part), part)
            values[part] = estimand.moments(state)
        return values

    @torch.no_grad()
    def draw(
        self, estimand: Estimand, representer: Tensor, over: str = "population"
    ) -> tuple[Tensor, Tensor]:
        """Plain and corrected draws of the terms, each (draws, R), given a (n, P, M).

        With `over="sample"`, H is averaged over the fitted rows as they are, and only the score
        term has Dirichlet weights.
        """
        problem, width = self.problem, representer.shape[-1]
        centre = self.plug_in(estimand, width)
        sample = self._sample(centre)
        blocks = self.block[sample.index].expand(*self.gammas.shape[:2], -1)
        weights = self.gammas.gather(2, blocks).mul_(sample.weights)
        if over == "sample":
            plain = (problem.weights @ centre / problem.n).expand(*self.gammas.shape[:2], -1)
            averaging = (sample.weights / problem.n).expand(len(weights), 1, -1)
        else:
            plain, averaging = self._weighted_mean(centre), weights
        change = plain.new_zeros(*averaging.shape[:2], width)
        for part, rows, changes in self._changes(estimand, self.draws, sample, centre):
            change[part] += averaging[part, :, rows] @ changes

        sampled = representer[sample.index]
        step = self._step(estimand, sample, sampled)
        correction = self._weighted_mean((self._score[:, None] @ representer)[:, 0])
        left = change[:_CORRECTED_DRAWS].expand(-1, _WEIGHTINGS, -1).clone()
        for part in chunks(len(left), len(sample.index) * 4):
            scores = self._score_change(sample, part) * step
            for p, along in enumerate(sampled.unbind(1)):
                if along.any():
                    left[part] -= (weights[part] * scores[:, None, :, p]) @ along
        corrected = plain - step * correction + left[torch.arange(len(plain)) % len(left)]
        return estimand.values((plain + change).flatten(0, 1)), estimand.values(
            corrected.flatten(0, 1)
        )

    @torch.no_grad()
    def averages(self, estimand: Estimand, draws: Tensor) -> Tensor:
        """The terms (draws, R) at weights (draws, M), with no Dirichlet weights on the rows."""
        problem, first = self.problem, slice(0, 1)
        state = State(problem, self._phi[first], problem.rows.take(first), first)
        centre = self.plug_in(estimand, estimand.moments(state).shape[-1])
        means = (problem.weights @ centre / problem.n).repeat(len(draws), 1)
        sample = self._sample(centre)
        for part, rows, changes in self._changes(estimand, draws, sample, centre):
            means[part] += sample.weights[rows] / problem.n @ changes
        return estimand.values(means)

    @cached_property
    def _phi(self) -> Tensor:
        phi, effects = self.network(self.problem.inputs), self.model.effects
        if effects is not None:
            phi[:, effects.at] += effects.at_rows(slice(None))
        return phi

    @cached_property
    def _score(self) -> Tensor:
        problem, parts = self.problem, chunks(*self._phi.shape)
        return torch.cat(
            [problem.likelihood.score(self._phi[p], problem.rows.take(p)) for p in parts]
        )

    @cached_property
    def _all_rows(self) -> _Sample:
        problem = self.problem
        return self._take(torch.arange(problem.n, device=problem.device), problem.weights)

    def _take(self, index: Tensor, weights: Tensor) -> _Sample:
        return _Sample(index, weights, self.problem.rows.take(index), self.model.design_of(index))

    def _sample(self, centre: Tensor) -> _Sample:
        """Rows that represent every one of the moments (n, M), however few rows it lives on.

        A row's chance grows with its largest share of any moment. Sampling is systematic within
        the rows that lead in one moment, so a group gets its due count and not a random one.
        """
        problem = self.problem
        if problem.n <= _EXACT_ROWS:
            return self._all_rows
        sizes = centre.abs().mul_(problem.weights[:, None])
        share, leading = sizes.div_(sizes.sum(0)).nan_to_num_(0.0).max(1)
        # Rows outside every moment are a stratum of their own, whichever moment rounding favours.
        leading = (leading + 1) * (share > 0)
        even = problem.weights * (_EXACT_ROWS / problem.n)
        chance = torch.maximum(even, _ROWS_PER_MOMENT * share).clamp(max=1.0)
        rng = np.random.default_rng([self.seed, problem.n])
        order = torch.tensor(rng.permutation(problem.n), device=problem.device)
        order = order[leading[order].argsort(stable=True)]
        passed = (chance[order].cumsum(0) + rng.random()).floor()
        index = order[passed.diff(prepend=passed.new_zeros(1)) > 0].sort().values
        weights = problem.weights[index] / chance[index]
        # Each stratum's weights add up exactly, so a change common to its rows is exact too.
        strata, count = leading[index], centre.shape[1] + 1
        due = torch.bincount(leading, problem.weights, count)
        return self._take(index, weights * (due / torch.bincount(strata, weights, count))[strata])

    def _changes(
        self, estimand: Estimand, draws: Tensor, sample: _Sample, centre: Tensor
    ) -> Iterator[tuple[slice, slice, Tensor]]:
        """For slices of the draws and of the sampled rows, H less its value at the mean."""
        centre = centre[sample.index]
        for part in chunks(len(draws), len(sample.index) * 2):
            phi = sample.design.phi(draws[part])
            for rows in chunks(len(sample.index), len(phi) * centre.shape[1] // 2):
                state = State(
                    self.problem, phi[:, rows], sample.rows.take(rows), sample.index[rows]
                )
                yield part, rows, estimand.moments(state) - centre[rows]

    def _score_change(self, sample: _Sample, part: slice) -> Tensor:
        if part.start in sample.score_changes:
            return sample.score_changes[part.start]
        phi = sample.design.phi(self.draws[part])
        change = self.problem.likelihood.score(phi, sample.rows) - self._score[sample.index]
        if _CORRECTED_DRAWS * change[0].numel() <= _CACHED_ELEMENTS:
            sample.score_changes[part.start] = change
        return change

    def _step(self, estimand: Estimand, sample: _Sample, representer: Tensor) -> float:
        """The share of the correction to apply: a·H_θ / aᵀℓ_θθ a over the rows, and at most 1.

        The correction is a Newton step with the folds' curvature. Where the posterior has less
        noise than the folds found, its curvature is larger, and the whole step would overshoot.
        """
        problem, phi = self.problem, self._phi[sample.index]
        # One mixture of the moments serves, with each in units of its own score term.
        mixture = (self._score[sample.index][:, None] @ representer)[:, 0].norm(dim=0)
        mixture = mixture.reciprocal().nan_to_num(0.0, 0.0)
        along, slope, bend = representer @ mixture, 0.0, 0.0
        for part in chunks(len(phi), max(phi.shape[1] ** 2, len(mixture))):
            rows, weights = sample.rows.take(part), sample.weights[part]
            with torch.enable_grad():
                here = phi[part].clone().requires_grad_()
                moments = estimand.moments(State(problem, here, rows, sample.index[part]))
                total = (weights[:, None] * moments * mixture).sum()
            if total.requires_grad:
                slope += float((torch.autograd.grad(total, here)[0] * along[part]).sum())
            curvature = problem.likelihood.derivatives(phi[part], rows)[2]
            bend += float(weights @ (along[part, None] @ curvature @ along[part, :, None])[:, 0, 0])
        return slope / bend if 0 < slope < bend else 1.0

    def _weighted_mean(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(self.gammas.shape[-1], values.shape[1])
        return self.gammas @ sums.index_add_(0, self.block, values * self.problem.weights[:, None])
