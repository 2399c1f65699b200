"""Draws of a target under the plain posterior and the one-step corrected posterior.

Each draw pairs a posterior draw of θ with Dirichlet weights on the rows. The plain draw is the
weighted mean of H, and the corrected one that of ψ (Yiu, Fong, Holmes and Rousseau 2025).
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.core.problem import Problem
from bayesdml.debias.sampling import bootstrap_inflation
from bayesdml.estimand import Estimand, State
from bayesdml.inference import Posterior

_THETA_DRAWS, _WEIGHTINGS = 500, 2
# ψ hardly moves with θ, so a few θ draws serve all the corrected ones.
_CORRECTED_DRAWS = 100
_EXACT_ROWS, _BLOCKS = 4_000, 2_000
_CACHED_ELEMENTS = 20_000_000


class Bootstrap:
    """The Dirichlet weights and score draws of one fit, which all its targets share.

    A draw is split into its value at the posterior mean, on all rows, and the change that the θ
    draw makes. The change is of order 1/√n in every row, so with many rows a sample of them
    measures it, and random blocks of rows share a Dirichlet weight.
    """

    def __init__(self, problem: Problem, posterior: Posterior, seed: int) -> None:
        self.problem, self.network = problem, posterior.network
        rng = np.random.default_rng(seed)
        draws = posterior.draws.flatten(0, 1)
        spaced = np.linspace(0, len(draws) - 1, min(_THETA_DRAWS, len(draws))).round().astype(int)
        # Thinning would shift the mean, which all the draws pin down better.
        thinned = draws[rng.permutation(spaced)]
        self.draws = thinned - thinned.mean(0) + self.network.weights

        exact = max(_EXACT_ROWS, 40 * draws.shape[1])
        sample = np.arange(problem.n)
        if problem.n > exact:
            sample = np.sort(rng.choice(problem.n, exact, replace=False))
        self.sample = torch.tensor(sample, device=problem.device)
        self.rows = problem.rows.take(self.sample)
        self.design = self.network.design(problem.inputs[:, self.sample])

        unit = np.arange(problem.n) if problem.data.cluster is None else problem.data.cluster
        count = int(unit.max()) + 1
        blocks = count if count <= exact else _BLOCKS
        block = np.arange(count) if count <= exact else rng.permutation(count) % blocks
        gammas = rng.standard_exponential((len(spaced), _WEIGHTINGS, blocks))
        self.block = torch.tensor(block[unit], device=problem.device)
        self.gammas = torch.from_numpy(gammas).to(draws)
        own = self.block[self.sample].expand(*gammas.shape[:2], -1)
        sampled = self.gammas.gather(-1, own).mul_(problem.weights[self.sample])
        self.sample_weights = sampled.div_(sampled.sum(-1, keepdim=True))
        self._score_changes: dict[int, Tensor] = {}

    @cached_property
    def _phi(self) -> Tensor:
        return self.network(self.problem.inputs)

    @cached_property
    def _score(self) -> Tensor:
        problem, parts = self.problem, chunks(*self._phi.shape)
        return torch.cat(
            [problem.likelihood.score(self._phi[p], problem.rows.take(p)) for p in parts]
        )

    def _score_change(self, part: slice) -> Tensor:
        if part.start in self._score_changes:
            return self._score_changes[part.start]
        phi = self.design.phi(self.draws[part])
        change = self.problem.likelihood.score(phi, self.rows) - self._score[self.sample]
        if _CORRECTED_DRAWS * change[0].numel() <= _CACHED_ELEMENTS:
            self._score_changes[part.start] = change
        return change

    @torch.no_grad()
    def plug_in(self, estimand: Estimand, width: int) -> Tensor:
        """H at the posterior mean for every row, (n, width)."""
        values = self._phi.new_empty(self.problem.n, width)
        for part in chunks(self.problem.n, width):
            state = State(self.problem, self._phi[part], self.problem.rows.take(part), part)
            values[part] = estimand.moments(state)
        return values

    @torch.no_grad()
    def draw(self, estimand: Estimand, representer: Tensor) -> tuple[Tensor, Tensor]:
        """Plain and corrected draws of the terms, each (draws, R), given a (n, P, M)."""
        problem, width = self.problem, representer.shape[-1]
        centre = self.plug_in(estimand, width)
        plain = self._weighted_mean(centre)
        corrected = plain - self._weighted_mean((self._score[:, None] @ representer)[:, 0])
        centre, representer = centre[self.sample], representer[self.sample]
        change = torch.zeros_like(plain)
        for part in chunks(len(self.draws), len(self.sample) * 2):
            phi, weights = self.design.phi(self.draws[part]), self.sample_weights[part]
            for rows in chunks(len(self.sample), len(phi) * width // 2):
                state = State(problem, phi[:, rows], self.rows.take(rows), self.sample[rows])
                change[part] += weights[..., rows] @ (estimand.moments(state) - centre[rows])
        plain = plain + change
        change = change[:_CORRECTED_DRAWS]
        for part in chunks(len(change), len(self.sample) * 4):
            scores, weights = self._score_change(part), self.sample_weights[part]
            for p, along in enumerate(representer.unbind(1)):
                if along.any():
                    change[part] -= (weights * scores[:, None, :, p]) @ along
        corrected += change[torch.arange(len(corrected)) % len(change)]
        inflation = bootstrap_inflation(problem)
        plain, corrected = (estimand.values(each.flatten(0, 1)) for each in (plain, corrected))
        return plain, corrected.mean(0) + inflation * (corrected - corrected.mean(0))

    @torch.no_grad()
    def averages(self, estimand: Estimand, draws: Tensor) -> Tensor:
        """The terms (draws, R) at weights (draws, M), with no Dirichlet weights on the rows."""
        problem, first = self.problem, slice(0, 1)
        state = State(problem, self._phi[first], problem.rows.take(first), first)
        width = estimand.moments(state).shape[-1]
        centre = self.plug_in(estimand, width)
        means = (problem.weights @ centre / problem.n).repeat(len(draws), 1)
        centre, share = centre[self.sample], problem.weights[self.sample]
        share = share / share.sum()
        for part in chunks(len(draws), len(self.sample) * 3):
            phi = self.design.phi(draws[part])
            for rows in chunks(len(self.sample), len(phi) * width // 2):
                state = State(problem, phi[:, rows], self.rows.take(rows), self.sample[rows])
                means[part] += share[rows] @ (estimand.moments(state) - centre[rows])
        return estimand.values(means)

    def _weighted_mean(self, values: Tensor) -> Tensor:
        weights, blocks = self.problem.weights, self.gammas.shape[-1]
        sums = values.new_zeros(blocks, values.shape[1])
        sums.index_add_(0, self.block, values * weights[:, None])
        mass = torch.bincount(self.block, weights, blocks)
        return self.gammas @ sums / (self.gammas @ mass)[..., None]
