"""The nuisance values of one split."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.absorption import Solution
from bayesdml.core.problem import Problem
from bayesdml.nuisance.balancing import Balancer
from bayesdml.nuisance.curvature import Curvature
from bayesdml.nuisance.law import TreatmentLaw
from bayesdml.nuisance.remainder import Remainder
from bayesdml.nuisance.shared import SharedError


@dataclass(frozen=True)
class Nuisances:
    """Nothing in these depends on a target.

    Attributes:
        fold: Each row's fold, (n,).
        phi: Out-of-fold parameters, (n, P).
        score: ℓ's gradient at them, (n, P).
        law, curvature: None where every parameter is constant.
        constant_inverse: S⁻¹, for the constants' information S once θ(x) is profiled out, (C, C).
        loss_gain: How much lower each row's held-out loss is than under a constant θ, (n,).
        remainder: None where the likelihood gives no information to expand.
        shared: None where nothing suggests confounding that both learners miss.
        balancer: With absorbed units. Where their effects are removed, `phi` holds them.
    """

    fold: Tensor
    phi: Tensor
    score: Tensor
    law: TreatmentLaw | None
    curvature: Curvature | None
    constant_inverse: Tensor
    loss_gain: Tensor
    remainder: Remainder | None = None
    shared: SharedError | None = None
    balancer: Balancer | None = None

    @property
    def solution(self) -> Solution | None:
        """The removed effects, if there are any."""
        return self.balancer.found if self.balancer else None

    @property
    def bare(self) -> Tensor:
        """`phi` without them."""
        return self.balancer.bare if self.balancer else self.phi


@torch.no_grad()
def row_scores(problem: Problem, phi: Tensor) -> Tensor:
    """ℓ's gradient at each row's φ, (n, P)."""
    parts = chunks(*phi.shape)
    return torch.cat([problem.likelihood.score(phi[p], problem.rows.take(p)) for p in parts])
