"""How strong the instruments are, and the test of a slope that holds however weak they are.

With z̃ the instruments net of the covariates and exogenous treatments, let d be the index's
unexplained slope on z̃ and π the treatment's. If the true slope is the fitted one less δ, then
d + δ·π has mean zero whatever π is, which gives the test of Anderson and Rubin (1949). Both are
orthogonal scores. Outside the normal family d is a Newton step, as in Magnusson (2010).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import optimize, stats
from torch import Tensor

from bayesdml.absorption import within
from bayesdml.core.instruments import exogenous
from bayesdml.core.problem import Problem
from bayesdml.debias import sampling
from bayesdml.families.two_equations import StageLikelihood
from bayesdml.nuisance import Nuisances

# From here the usual 95% interval covers at least 92% (Lee, McCrary, Moreira and Porter 2022).
STRONG = 30.0
_ANGLES = 2_001


@dataclass(frozen=True, eq=False)
class Strength:
    """For K instruments and E endogenous terms.

    Attributes:
        slopes: d and each π, (1 + E, K).
        covariance: Of those, (1 + E, K, 1 + E, K).
        phi: Each row's φ, moved so that all folds have the same mean slope, (n, P).
        direction: How each row's φ moves as the first endogenous slope falls by one, (n, P).
        partial: The first stage's z̃·π and T net of the rest, (2, rows, E), for plotting.
    """

    slopes: np.ndarray
    covariance: np.ndarray
    freedom: float
    phi: Tensor
    direction: Tensor
    partial: np.ndarray

    @cached_property
    def f_statistics(self) -> np.ndarray:
        """Each first stage's, given the others (Sanderson and Windmeijer 2016), (E,)."""
        count, size = len(self.slopes) - 1, self.slopes.shape[1]
        return np.array([self._least(e, range(1, count + 1)) for e in range(1, count + 1)]) / (
            size - count + 1
        )

    @property
    def weak(self) -> bool:
        return bool(self.f_statistics.min() < STRONG)

    @property
    def overidentification(self) -> tuple[float, int]:
        """Hansen's J, continuously updated, and its degrees of freedom."""
        count = len(self.slopes) - 1
        return self._least(0, range(count + 1)), self.slopes.shape[1] - count

    def statistic(self, mix: np.ndarray) -> np.ndarray:
        """The Wald statistic that mix·(d, π), for mixes (..., 1 + E), is zero."""
        value = mix @ self.slopes
        noise = np.einsum("...a,akbl,...b->...kl", mix, self.covariance, mix)
        return np.einsum("...k,...kl,...l->...", value, np.linalg.pinv(noise, 1e-14, True), value)

    @cached_property
    def error(self) -> float:
        """The usual standard error of δ, for one endogenous term."""
        pi = self.slopes[1]
        return float(pi @ np.linalg.pinv(self.covariance[0, :, 0], 1e-14, True) @ pi) ** -0.5

    def accepted(self, level: float) -> tuple[float, float]:
        """The least and greatest δ that the test accepts. Infinite where π may be zero."""
        size = self.slopes.shape[1]
        if math.isinf(self.freedom):
            critical = stats.chi2.ppf(level, size)
        else:
            critical = size * stats.f.ppf(level, size, self.freedom)
        if len(self.slopes) > 2 or self.statistic(np.array([0.0, 1.0])) <= critical:
            return -math.inf, math.inf

        def excess(angle: np.ndarray | float) -> np.ndarray:
            mix = np.stack([np.cos(angle), self.error * np.sin(angle)], -1)
            return self.statistic(mix) - critical

        angles = np.linspace(-np.pi / 2, np.pi / 2, _ANGLES)
        values = excess(angles)
        # Instruments that disagree would leave no value, and a tight set as they come near that.
        slack = max(values.min() + stats.chi2.ppf(level, 1), 0.0)
        inside = np.flatnonzero(values <= slack)
        if inside[0] == 0 or inside[-1] == len(angles) - 1:
            return -math.inf, math.inf
        brackets = angles[inside[0] - 1 : inside[0] + 1], angles[inside[-1] : inside[-1] + 2]
        low, high = (optimize.brentq(lambda a: excess(a) - slack, *ends) for ends in brackets)
        return self.error * math.tan(low), self.error * math.tan(high)

    def _least(self, own: int, among: range) -> float:
        """The least statistic of row `own` of the slopes plus any mix of the others."""
        others = [at for at in among if at != own]
        scale = np.sqrt(np.einsum("akak->ak", self.covariance))
        white = self.slopes / scale[own]

        def statistic(weights: np.ndarray) -> float:
            mix = np.zeros(len(self.slopes))
            mix[own], mix[others] = 1.0, weights / np.linalg.norm(white[others], axis=1)
            return float(self.statistic(mix))

        start = np.linalg.lstsq(
            white[others].T / np.linalg.norm(white[others], axis=1), -white[own]
        )[0]
        return optimize.minimize(statistic, start).fun if others else statistic(start)


def measure_strength(problem: Problem, split: Nuisances) -> Strength | None:
    """From one split's out-of-fold values. None without instruments."""
    likelihood, rows, data, phi = problem.likelihood, problem.rows, problem.data, split.phi
    if not isinstance(likelihood, StageLikelihood) or rows.stage is None:
        return None
    layout, size = likelihood.model.layout, len(data.instruments)
    count, width = layout.count, layout.width
    offered = phi.new_ones(problem.n, width) if rows.available is None else rows.available.to(phi)
    plain = torch.diag_embed(offered * problem.weights[:, None])

    # Every array is (n, J, columns) from here, net of the covariates where there are any.
    expected = _expected_stage(problem, split)
    if problem.absorbed is not None:
        net = within(problem.absorbed.units, rows.stage - expected[:, 0], problem.weights)
        expected = (rows.stage - net)[:, None]
    t, z, controls = (rows.stage.reshape(expected.shape) - expected).split(
        [count, size, len(exogenous(data))], -1
    )
    controls = torch.cat([torch.eye(width).to(phi).expand(problem.n, -1, -1), controls], -1)
    (t, on_controls), (z, _) = _net(t, controls, plain), _net(z, controls, plain)
    first = z @ torch.linalg.pinv(_inner(z, plain, z)) * offered[..., None]
    pi = _inner(first, plain, t)
    pi_terms = (t - z @ pi).mT @ first

    # Weak instruments scatter the folds' slopes, and the test is of one slope for all.
    direction = _direction(problem, likelihood, expected, on_controls[:, 0])
    slope = phi[:, likelihood.slopes[data.endogenous[0]]]
    by_fold = torch.bincount(split.fold, slope) / torch.bincount(split.fold)
    phi = phi + (by_fold[split.fold] - slope.mean())[:, None] * direction
    if problem.absorbed is not None:
        phi = problem.absorbed.solve(phi - split.phi + split.bare).phi
    own, v, rho, _ = likelihood.model.parts(layout.inputs(phi, rows), rows)
    _, gradient, hessian = likelihood.model.outcome.derivatives(own, rows, width)
    hessian, v = hessian * problem.weights[:, None, None], v.mT
    moving, held = z, torch.cat([controls, v], -1)
    if split.solution and problem.absorbed is not None:
        if (conditional := split.solution.conditional) is not None:
            hessian = hessian * conditional.stretch[:, None, None]
        units, own_weights = problem.absorbed.units, hessian[:, 0, 0]
        moving, held = (
            within(units, each[:, 0], own_weights)[:, None] for each in (z, held[..., 1:])
        )
    weighted = _net(moving, held, hessian)[0]
    second = weighted @ torch.linalg.pinv(_inner(weighted, hessian, weighted))
    d_terms = -gradient[:, None] @ second + (v @ rho[..., None]).mT @ first
    psi = torch.cat([d_terms, pi_terms], 1).flatten(1) * problem.n
    slopes = torch.cat([problem.weights @ d_terms.flatten(1), pi.T.flatten()])
    spent = controls.shape[-1] + size
    covariance = sampling.covariance(problem, psi) * problem.n / max(problem.n - spent, 1)
    shown = torch.stack([z @ pi, t])[:, offered > 0]
    return Strength(
        slopes.reshape(-1, size).cpu().numpy(),
        covariance.reshape(count + 1, size, count + 1, size).cpu().numpy(),
        min(sampling.degrees_of_freedom(problem), max(problem.n - spent, 1)),
        phi,
        direction,
        shown.cpu().numpy(),
    )


def _expected_stage(problem: Problem, split: Nuisances) -> Tensor:
    """E[stage | X], (n, J, columns); zero with constant coefficients."""
    stage, law = problem.rows.stage, split.law
    assert stage is not None
    shape = (problem.n, -1, stage.shape[-1])
    if law is None:
        return torch.zeros_like(stage).reshape(shape)
    mean = (law.centres * law.chances[..., None]).sum(0)
    return mean.reshape(problem.n, -1, len(problem.data.terms) + shape[-1])[..., -shape[-1] :]


def _direction(
    problem: Problem, likelihood: StageLikelihood, expected: Tensor, on_controls: Tensor
) -> Tensor:
    """β falls and ρ rises by one, and the rest of the index makes up for T's expected part."""
    data, layout, rows = problem.data, likelihood.model.layout, problem.rows
    assert rows.stage is not None
    controls, slopes = exogenous(data), list(likelihood.slopes)
    along = on_controls[layout.width :]
    change = torch.zeros(problem.n, len(likelihood.names)).to(expected)
    change[:, slopes[data.endogenous[0]]], change[:, layout.shocks.start] = -1.0, 1.0
    change[:, [slopes[at] for at in controls]] = along
    # The stage is centred on its mean, and t need not be.
    held = rows.stage[..., layout.count + len(data.instruments) :]
    gaps = (rows.t[..., controls] - held).flatten(0, -2)[0] if controls else along
    own_gap = (rows.t[..., data.endogenous[0]] - rows.stage[..., 0]).flatten()[0]
    means = expected[..., layout.count + len(data.instruments) :] + gaps
    level = expected[..., 0] + own_gap + on_controls[: layout.width] - means @ along
    change[:, : slopes[0]] = level[:, 1:] - level[:, :1] if data.alternatives else level
    return change


def _inner(left: Tensor, metric: Tensor, right: Tensor) -> Tensor:
    return left.flatten(0, 1).T @ (metric @ right).flatten(0, 1)


def _net(values: Tensor, controls: Tensor, metric: Tensor) -> tuple[Tensor, Tensor]:
    """What the controls leave of the values under each row's `metric`, and their coefficients."""
    gram = _inner(controls, metric, controls)
    scale = gram.diagonal().clamp(min=1e-300).rsqrt()
    inverse = torch.linalg.pinv(gram * scale * scale[:, None], 1e-12, True) * scale * scale[:, None]
    coefficients = inverse @ _inner(controls, metric, values)
    return values - controls @ coefficients, coefficients
