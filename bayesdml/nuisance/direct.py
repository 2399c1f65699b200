"""Learn Λ⁻¹ from the observed Hessians, where the built Λ does not fit them.

E[aᵀℓ_θθ a / 2 − h·a] is least at a = Λ⁻¹h (Chernozhukov, Newey, Quintas-Martínez and Syrgkanis
2021). In coordinates where the built Λ is the identity, minimising it for each unit vector h
learns a correction that serves every target. The same loss on held-out rows decides on its use.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.core.problem import Problem
from bayesdml.network import Activations, Wiring, train
from bayesdml.network.factorise import cholesky
from bayesdml.nuisance.curvature import Curvature
from bayesdml.nuisance.folds import Fold

Trust = Literal["exact", "rough", "none"]

# By how many standard errors the held-out loss has to fall for the correction to be used.
_BETTER_Z: dict[Trust, float] = {"exact": 2.0, "rough": 0.0, "none": -math.inf}
_MISFIT_Z = 4.0
_MAX_PARAMETERS = 6
_TAIL = 0.01


@dataclass(frozen=True)
class _RieszLoss:
    """w (aᵀRa/2 − a_k), for whitened Hessians R (n, V, V)."""

    hessians: Tensor
    weights: Tensor
    cluster: Tensor | None
    k: int
    orthogonal = True

    @property
    def n_terms(self) -> int:
        return self.hessians.shape[1]

    def take(self, index: slice | Tensor) -> Self:
        cluster = None if self.cluster is None else self.cluster[index]
        hessians, weights = self.hessians[index], self.weights[index]
        return replace(self, hessians=hessians, weights=weights, cluster=cluster)

    def start(self) -> Tensor:
        return torch.eye(self.n_terms).to(self.weights)[self.k]

    def loss(self, phi: Tensor) -> Tensor:
        return self.derivatives(phi)[0]

    def derivatives(self, phi: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        bent, w = (self.hessians * phi[:, None]).sum(-1), self.weights
        loss = 0.5 * (bent * phi).sum(1) - phi[:, self.k]
        # Few rows may span R in the tails. Its mean under the built Λ keeps steps there short.
        steady = (self.hessians + torch.eye(self.n_terms).to(w)) / 2
        return w * loss, w[:, None] * (bent - self.start()), w[:, None, None] * steady


def correct(
    problem: Problem,
    curvature: Curvature,
    observed: Tensor,
    folds: Sequence[Fold],
    trust: Trust,
) -> Curvature:
    """The curvature, corrected if held-out rows prefer it.

    Args:
        observed: The varying parameters' rows of each Hessian, (n, V, P).
        trust: How far the built Λ can be believed.
    """
    weights, varying = problem.weights, problem.wiring.varying
    size = len(varying)
    if size > _MAX_PARAMETERS and trust == "exact":
        return curvature
    excess = observed.new_empty(problem.n, size, size)
    for part in chunks(problem.n, size**2):
        root = cholesky(curvature.inverse[part])
        own = observed[part][..., varying]
        # Floored rows differ from their Hessians by design, and the correction must not undo that.
        excess[part] = root.mT @ (own - curvature.raw[part]) @ root
    if trust == "exact" and not _misfits(problem, excess.flatten(1)):
        return curvature

    root, identity = cholesky(curvature.inverse), torch.eye(size).to(observed)
    whitened = excess.add_(identity)
    inputs = problem.inputs
    wiring = Wiring(
        (tuple(range(len(inputs))),) * size, problem.wiring.curved, problem.wiring.heavy
    )
    learnt = torch.empty_like(whitened)
    for fold in folds:
        used, held = fold.law_rows, fold.held
        activations = Activations(inputs[:, used])
        for k in range(size):
            objective = _RieszLoss(whitened, weights, problem.cluster, k).take(used)
            network, _ = train(objective, activations, wiring, thorough=False)
            # This loss has no minimum where rows are too few to span Λ, so the tails run away.
            seen = network(activations.inputs).quantile(weights.new_tensor([_TAIL, 1 - _TAIL]), 0)
            learnt[held, :, k] = network(inputs[:, held]).clamp(*seen)
    values, vectors = torch.linalg.eigh((learnt + learnt.mT) / 2)
    learnt = vectors * values.clamp(0.05, 1 / curvature.floor)[:, None] @ vectors.mT

    def held_out_loss(factor: Tensor) -> Tensor:
        return (0.5 * factor * (whitened @ factor) - factor * identity).sum((-2, -1))

    gain = weights * (held_out_loss(identity) - held_out_loss(learnt))
    if gain.sum() <= _BETTER_Z[trust] * gain.norm():
        return curvature
    return replace(curvature, inverse=root @ learnt @ root.mT, learnt=True)


def _misfits(problem: Problem, excess: Tensor) -> bool:
    """Score tests that the excess (n, V²) has mean zero along 1, each input and its square."""
    weights = problem.weights
    squares = (excess * weights[:, None]).square_()
    # A heavy tail makes the test's null law skewed, so the variance gets a pooled floor.
    squares += squares.mean(0)
    for line in (torch.ones_like(weights), *problem.inputs):
        for probe in line, line.square() - 1:
            noise = probe.square() @ squares / 2
            if (((probe * weights) @ excess).square() > _MISFIT_Z**2 * noise + 1e-12).any():
                return True
    return False
