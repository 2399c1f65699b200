"""Instruments as a second equation of the likelihood: a control function (Rivers and Vuong 1988).

With v = T − π₀ − π·W for the instruments and exogenous treatments W, the loss is

    ℓ(y; α + β·T + ρ·v) + v²/2σ² + log σ.

Its inputs are the outcome's indices without ρ·v, each ρ, each first-stage mean, and the globals.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions.transforms import ExpTransform

from .handlers import seeded, unvalidated
from .information import expected_hessian
from .layout import Layout
from .likelihood import Likelihood
from .model import Global, Model, log_likelihood
from .numerics import normal_log_pdf
from .rows import Rows

# Draws of the shock over which a new row's mean is averaged.
_SHOCK_DRAWS = 32


@dataclass(frozen=True)
class StageLayout(Layout):
    """θ is the `outcome`'s, then E shocks' slopes, then E first stages.

    Each has `width` intercepts, one for each alternative of a choice, and `regressors` slopes.
    """

    outcome: Layout
    count: int
    width: int
    regressors: int

    @property
    def shocks(self) -> slice:
        """Where ρ lies in θ."""
        return slice(len(self.outcome.terms), len(self.outcome.terms) + self.count)

    def coefficients(self, phi: Tensor) -> tuple[Tensor, Tensor]:
        """The first stages' intercepts (..., E, J) and slopes (..., E, W)."""
        own = phi[..., self.shocks.stop : len(self.terms)].unflatten(-1, (self.count, -1))
        return own[..., : self.width], own[..., self.width :]

    def observed(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The endogenous treatments (..., n, E, J) and the regressors (..., n, W, J)."""
        assert rows.stage is not None
        stage = rows.stage.mT if self.outcome.index_count > 1 else rows.stage[..., None]
        return stage[..., : self.count, :], stage[..., self.count :, :]

    def means(self, phi: Tensor, rows: Rows) -> Tensor:
        """π₀ + π·W, (..., n, E, J)."""
        intercepts, slopes = self.coefficients(phi)
        return intercepts + (slopes[..., None] * self.observed(rows)[1][..., None, :, :]).sum(-2)

    def inputs(self, phi: Tensor, rows: Rows) -> list[Tensor]:
        indices = self.outcome.inputs(phi[..., : self.shocks.start], rows)
        others = (
            phi[..., self.shocks],
            self.means(phi, rows).flatten(-2),
            phi[..., len(self.terms) :],
        )
        return list(
            torch.broadcast_tensors(*indices, *(v for part in others for v in part.unbind(-1)))
        )

    def pull_gradient(self, gradient: Tensor, rows: Rows) -> Tensor:
        sizes = [self.width, self.count, self.count * self.width]
        indices, shocks, means, rest = gradient.split([*sizes, gradient.shape[-1] - sum(sizes)], -1)
        means = means.unflatten(-1, (self.count, self.width))
        slopes = (means[..., None, :] * self.observed(rows)[1][..., None, :, :]).sum(-1)
        stages = torch.cat([means, slopes], -1).flatten(-2)
        return torch.cat([self.outcome.pull_gradient(indices, rows), shocks, stages, rest], -1)

    def pull_hessian(self, hessian: Tensor, rows: Rows) -> Tensor:
        half = self.pull_gradient(hessian.movedim(-2, 0), rows)
        return self.pull_gradient(half.movedim(0, -1).movedim(-2, 0), rows).movedim(0, -2)


@dataclass(frozen=True)
class StageModel(Model):
    """The `outcome`'s model at the shifted index, and a normal first stage."""

    layout: StageLayout
    outcome: Model

    def parts(
        self, inputs: Sequence[Tensor], rows: Rows
    ) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
        """The outcome's inputs, v (..., n, E, J), ρ (..., n, E) and log σ (..., n, E)."""
        width, count, total = self.layout.width, self.layout.count, self.layout.index_count
        rho = torch.stack(list(inputs[width : width + count]), -1)
        means = torch.stack(list(inputs[width + count : total]), -1).unflatten(-1, (count, width))
        v = self.layout.observed(rows)[0] - means
        if rows.available is not None:
            v = v * rows.available[..., None, :]
        shifts = (rho[..., None] * v).sum(-2).unbind(-1)
        indices = [index + shift for index, shift in zip(inputs[:width], shifts, strict=True)]
        return [*indices, *inputs[total:-count]], v, rho, torch.stack(list(inputs[-count:]), -1)

    def law(self, inputs: Sequence[Tensor], rows: Rows) -> Any:
        own, v, _, log_scale = self.parts(inputs, rows)
        terms = normal_log_pdf(v / log_scale.exp()[..., None]) - log_scale[..., None]
        if rows.available is not None:
            terms = terms * rows.available[..., None, :]
        return _WithFirstStage(self.outcome.law(own, rows), terms.sum((-2, -1)))

    def derivatives(
        self, inputs: Sequence[Tensor], rows: Rows, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The Hessian is Gauss and Newton's, without the score times ∂²η/∂ρ∂π.

        That term has mean zero, and would make it indefinite where the instruments are weak.
        """
        loss, gradient, hessian = super().derivatives(inputs, rows, count)
        width, shocks = self.layout.width, self.layout.count
        for e, j in product(range(shocks), range(width)):
            rho, mean = width + e, width + shocks + e * width + j
            hessian[..., rho, mean] += gradient[..., j]
            hessian[..., mean, rho] += gradient[..., j]
        return loss, gradient, hessian


class _WithFirstStage:
    """The outcome's law, whose log density also holds the treatments'."""

    def __init__(self, law: Any, log_density: Tensor) -> None:
        self._law, self._log_density = law, log_density

    def log_prob(self, value: Tensor) -> Tensor:
        return log_likelihood(self._law, value, None) + self._log_density

    def __getattr__(self, name: str) -> Any:
        return getattr(self._law, name)


@dataclass(frozen=True)
class StageLikelihood(Likelihood):
    """A quasi-likelihood, since the first stage's noise need not be normal."""

    model: StageModel

    @property
    def outcome(self) -> Likelihood:
        """That of the outcome's equation alone."""
        return Likelihood(self.model.outcome, self.quasi)

    def shocks(self, phi: Tensor, rows: Rows) -> Tensor:
        """v, (..., n, E, J)."""
        return self.model.parts(self._inputs(phi, rows), rows)[1]

    def index(self, phi: Tensor, rows: Rows) -> Tensor:
        own = self.model.parts(self._inputs(phi, rows), rows)[0][: self.model.layout.width]
        return torch.stack(own, -1) if self.family.choice else own[0]

    def mean(self, phi: Tensor, rows: Rows) -> Tensor:
        """With the row's own shock. A new row has none, and gets the average over normal ones."""
        if rows.stage is not None:
            return super().mean(phi, rows)
        layout, model = self.model.layout, self.model.outcome
        own = torch.cat(
            [phi[..., : layout.shocks.start], phi[..., len(self.terms) : -layout.count]], -1
        )
        spread = (phi[..., layout.shocks] * phi[..., -layout.count :].exp()).norm(dim=-1)
        if self.centre == "proportion":
            rows = replace(rows, trials=phi.new_ones(()))
        inputs, total = model.layout.inputs(own, rows), phi.new_zeros(())
        for shock in _normal_points(layout.width).to(phi):
            shifted = [index + spread * each for index, each in zip(inputs, shock, strict=False)]
            total = total + model.law([*shifted, *inputs[layout.width :]], rows).mean
        return total / _SHOCK_DRAWS

    @torch.no_grad()
    def information(
        self,
        phi: Tensor,
        rows: Rows,
        seed: int,
        censoring: Rows | None = None,
        residuals: Tensor | None = None,
    ) -> Tensor | None:
        """The outcome's information along ∂η/∂inputs = (1, v, −ρ), plus the first stage's."""
        layout, inputs = self.model.layout, self._inputs(phi, rows)
        own, v, rho, log_scale = self.model.parts(inputs, rows)
        with unvalidated(), seeded(seed, phi.device):
            inner = expected_hessian(self.model.outcome, own, rows)
        width, count, total = layout.width, layout.count, layout.index_count
        chain = inner.new_zeros(*inner.shape[:-1], len(inputs))
        chain[..., :width, :width] = eye = torch.eye(width).to(inner)
        chain[..., :width, width : width + count] = v.mT
        chain[..., :width, width + count : total] = -(
            rho[..., None, :, None] * eye[:, None]
        ).flatten(-2)
        chain[..., width:, total:-count] = torch.eye(len(own) - width).to(inner)
        expected = chain.mT @ inner @ chain
        offered = (
            torch.ones_like(v)
            if rows.available is None
            else torch.ones_like(v) * rows.available[..., None, :]
        )
        diagonal = expected.diagonal(0, -2, -1)
        diagonal[..., width + count : total] += (
            offered * (-2 * log_scale).exp()[..., None]
        ).flatten(-2)
        diagonal[..., -count:] += 2 * offered.sum(-1)
        return layout.pull_hessian(expected, rows)

    def start(self, rows: Rows, weights: Tensor | None = None) -> Tensor:
        """The first stages by least squares, since with π = 0 nothing tells β from ρ."""
        layout, start = self.model.layout, self.outcome.start(replace(rows, stage=None), weights)
        t, regressors = layout.observed(rows)
        share = torch.ones_like(t[:, 0]) if weights is None else weights[:, None].expand_as(t[:, 0])
        root = (
            (share if rows.available is None else share * rows.available).sqrt().flatten()[:, None]
        )
        ones = torch.eye(layout.width).to(t).repeat(len(t), 1)
        design, targets = (
            torch.cat([ones, regressors.mT.flatten(0, 1)], 1) * root,
            t.mT.flatten(0, 1) * root,
        )
        lengths = design.norm(dim=0).clamp(min=1e-150)
        slopes = torch.linalg.pinv(design / lengths) @ targets / lengths[:, None]
        scale = ((targets - design @ slopes).norm(dim=0) / root.norm()).clamp(min=1e-150)
        terms, others = start.split([layout.shocks.start, len(self.outcome.globals)])
        return torch.cat([terms, torch.zeros_like(scale), slopes.T.flatten(), others, scale.log()])


def with_first_stage(
    outcome: Likelihood,
    rows: Rows,
    endogenous: Sequence[str],
    regressors: Sequence[str],
    alternatives: Sequence[str],
) -> StageLikelihood:
    """The likelihood with an equation for each endogenous term, named as in `rows.stage`."""
    assert rows.stage is not None
    model, before = outcome.model, outcome.model.layout
    intercepts = [f"Intercept[{name}]" for name in alternatives] or ["Intercept"]
    stages = [f"{name} ~ {each}" for name in endogenous for each in (*intercepts, *regressors)]
    added = (*(f"shock({name})" for name in endogenous), *stages)
    count, width = len(endogenous), len(intercepts)
    layout = StageLayout(
        (*before.terms, *added),
        before.slopes,
        (*before.intercept_of, *[None] * len(added)),
        width + count + count * width,
        before,
        count,
        width,
        len(regressors),
    )
    spreads = rows.stage.flatten(0, -2)[:, :count].std(0)
    scales = (
        Global(f"scale({name})", dist.HalfNormal(2.5 * spread), ExpTransform())
        for name, spread in zip(endogenous, spreads, strict=True)
    )
    joint = StageModel(
        model.family, layout, (*model.globals, *scales), model.fixed, model.spread, model
    )
    return StageLikelihood(joint, quasi=True)


def _normal_points(width: int) -> Tensor:
    """(draws, width) with mean 0 and variance 1: strata of the normal, shuffled for each column."""
    points = torch.special.ndtri(
        (torch.arange(_SHOCK_DRAWS, dtype=torch.float64) + 0.5) / _SHOCK_DRAWS
    )
    generator = torch.Generator().manual_seed(0)
    orders = (torch.randperm(_SHOCK_DRAWS, generator=generator) for _ in range(width))
    return torch.stack([points[order] for order in orders], 1) / points.std(correction=0)
