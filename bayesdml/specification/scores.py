"""Score tests for adding functions of a treatment to the index, given a fitted network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import linalg, stats
from torch import Tensor

from bayesdml.absorption import AbsorbedLoss, Units, within
from bayesdml.core.problem import Problem
from bayesdml.core.training import objective_on
from bayesdml.network import Network


@dataclass(frozen=True)
class Added:
    """K columns added to the index, net of what the network's weights can imitate.

    Attributes:
        pull: The loss's gradient in their coefficients, over the dispersion, (K,).
        gram: Its Hessian, likewise, (K, K).
    """

    pull: np.ndarray
    gram: np.ndarray

    def gain(self, size: int | None = None) -> float:
        """The log-likelihood that the first `size` columns gain together."""
        pull = self.pull[:size]
        return float(pull @ _inverse(self.gram[:size, :size]) @ pull / 2)

    def each_after(self, size: int) -> np.ndarray:
        """What each later column gains alone, on top of the first `size`."""
        cross = self.gram[size:, :size]
        slopes = cross @ _inverse(self.gram[:size, :size])
        pull = self.pull[size:] - slopes @ self.pull[:size]
        whole = self.gram.diagonal()[size:]
        left = whole - (slopes * cross).sum(1)
        return np.where(left > 1e-9 * whole, pull**2 / left.clip(1e-300) / 2, 0.0)


class Scores:
    """The loss of some rows to second order, with the network's free weights profiled out.

    The weights in `without` are set to zero and left out, so that a curve can be chosen afresh.
    Each of the rows' `strata` has a dispersion of its own, so that a noisy stretch shows no breaks.
    """

    def __init__(
        self,
        problem: Problem,
        network: Network,
        rows: Tensor,
        without: list[int],
        strata: Tensor | None = None,
    ) -> None:
        design, share = network.design(problem.inputs[:, rows]), problem.weights[rows]
        phi, objective = design.phi(network.weights), objective_on(problem, rows)
        found = objective.solve(phi) if isinstance(objective, AbsorbedLoss) else None
        gradient, hessian, jacobian = problem.likelihood.index_derivatives(
            phi if found is None else found.phi, problem.rows.take(rows)
        )
        left_out = torch.isin(design.owner, design.owner.new_tensor(without))
        fixed = torch.isin(design.owner, design.owner.new_tensor(list(problem.wiring.fixed)))
        in_theta = design.owner < jacobian.shape[-1]
        # Each weight's effect on each index, (n, U, M).
        owner = design.owner.clamp(max=jacobian.shape[-1] - 1)
        effects = jacobian[..., owner] * design.features.T[:, None]
        gradient, hessian = gradient * share[:, None], hessian * share[:, None, None]
        dispersion = _dispersion(gradient, hessian, strata)
        self._within: Callable[[np.ndarray], np.ndarray] = np.asarray
        if found is not None:
            hessian = found.coupling[..., :1]
            dispersion = _dispersion(gradient, hessian, strata) / found.residual_share
            self._within = partial(_within, found.system.units, hessian[:, 0, 0])
            effects = effects.new_tensor(self._within(effects.cpu().numpy()))
            fixed[0] = True
        dropped = effects[..., left_out] @ network.weights[left_out]
        gradient = gradient - (hessian @ dropped[..., None])[..., 0]

        free = in_theta & ~left_out & ~fixed
        precision = (
            1 / network.variance * (torch.arange(len(free)).to(owner) >= design.n_parameters)
        )
        self._effects = effects[..., free].cpu().numpy()
        self._hessian = (hessian / dispersion[:, None, None]).cpu().numpy()
        self._gradient = (gradient / dispersion[:, None]).cpu().numpy()
        self._bent = self._hessian @ self._effects
        prior = precision[free].cpu().numpy()
        self._covariance = _inverse(_flat(self._effects).T @ _flat(self._bent) + np.diag(prior))
        slack = (
            _flat(self._effects).T @ self._gradient.ravel()
            + prior * network.weights[free].cpu().numpy()
        )
        self._gradient = self._gradient - self._bent @ (self._covariance @ slack)
        self._cluster = None if problem.cluster is None else problem.cluster[rows].cpu().numpy()

    def add(self, columns: np.ndarray) -> Added:
        """`columns` is (n, J, K): one for the first index, or one for each alternative's."""
        count, columns = columns.shape[1], self._within(columns)
        cross = _flat(columns).T @ _flat(self._bent[:, :count])
        gram = _flat(columns).T @ _flat(self._hessian[:, :count, :count] @ columns)
        pull = _flat(columns).T @ self._gradient[:, :count].ravel()
        return Added(pull, gram - cross @ self._covariance @ cross.T)

    def p_value(self, columns: np.ndarray) -> float:
        """Of the score test that holds under unequal variances, weights and clusters."""
        count, columns = columns.shape[1], self._within(columns)
        cross = _flat(columns).T @ _flat(self._bent[:, :count])
        net = -self._effects @ (self._covariance @ cross.T)
        net[:, :count] += columns
        parts = (net * self._gradient[..., None]).sum(1)
        if self._cluster is not None:
            sums = np.zeros((self._cluster.max() + 1, parts.shape[1]))
            np.add.at(sums, self._cluster, parts)
            parts = sums
        pull = self.add(columns).pull
        return float(stats.chi2.sf(pull @ _inverse(parts.T @ parts) @ pull, max(len(pull), 1)))


def _within(units: Units, weights: Tensor, columns: np.ndarray) -> np.ndarray:
    """Columns (n, 1, K), less what the absorbed effects can imitate."""
    if not columns.size:
        return columns
    return within(units, weights.new_tensor(columns[:, 0]), weights).cpu().numpy()[:, None]


def _dispersion(gradient: Tensor, hessian: Tensor, strata: Tensor | None) -> Tensor:
    """The scores' variance over the curvature, (n,), in each row's stratum or over all rows."""
    noise, bend = gradient.square().sum(1), hessian.diagonal(0, 1, 2).sum(1)
    whole = (noise.sum() / bend.sum()).nan_to_num(1.0).clamp(min=1e-150)
    if strata is None:
        return whole.expand(len(noise))
    own = torch.bincount(strata, noise) / torch.bincount(strata, bend)
    # A stratum that happens to be fitted exactly must not decide the shape.
    return own.nan_to_num(0.0).clamp(min=whole / 10)[strata]


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(values.shape[0] * values.shape[1], -1)


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """A pseudo-inverse that does not depend on the columns' units."""
    if not len(matrix):
        return matrix
    scale = 1 / np.sqrt(matrix.diagonal().clip(1e-300))
    scaled = np.nan_to_num(matrix * scale * scale[:, None]).clip(-1, 1)
    return linalg.pinvh(scaled, atol=1e-9) * scale * scale[:, None]
