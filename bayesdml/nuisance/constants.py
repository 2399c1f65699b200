"""The information about the parameters that do not vary with the covariates."""

from dataclasses import replace

import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.families import Loss
from bayesdml.nuisance.curvature import Curvature


def calibrate_coupling(problem: Problem, curvature: Curvature, hessian: Tensor) -> Curvature:
    """Refit the index terms' B to the rows, as the best combination of its columns and constants.

    T's law is too rough for the tails of a curve. What B misses leaves the noise of γ in the
    estimate and out of ψ. With E those columns, mean Eᵀ(ℓ_θγ − ℓ_θθ B) = 0 afterwards. `hessian` is
    (n, V, P).
    """
    wiring = problem.wiring
    terms = [p for p in wiring.constant if p < len(problem.likelihood.terms)]
    if not terms:
        return curvature
    coupling = curvature.coupling.clone()
    own, built = hessian[..., wiring.varying], coupling[..., : len(terms)]
    basis = torch.cat([torch.eye(own.shape[1]).to(own).expand_as(own), built], -1)
    weighted = (basis * problem.weights[:, None, None]).flatten(0, 1).T
    normal = weighted @ (own @ basis).flatten(0, 1)
    left = weighted @ (hessian[..., terms] - own @ built).flatten(0, 1)
    # Scaled, so that the treatments' units do not decide what counts as singular.
    scale = normal.diagonal().abs().clamp(min=1e-300).rsqrt()[:, None]
    inverse = torch.linalg.pinv(normal * scale * scale.T, rtol=1e-8, hermitian=True)
    built += basis @ (scale * (inverse @ (scale * left)))
    return replace(curvature, coupling=coupling)


def profiled_information(
    problem: Problem, curvature: Curvature, hessian: Tensor, mean_hessian: Tensor
) -> Tensor:
    """The constants' information (C, C), along the path on which θ(x) adapts to each of them.

    `hessian` holds the varying parameters' rows (n, V, P), and `mean_hessian` is (P, P).
    """
    varying, constant, coupling = (
        problem.wiring.varying,
        problem.wiring.constant,
        curvature.coupling,
    )
    weighted = (coupling * problem.weights[:, None, None] / problem.n).flatten(0, 1)
    across = weighted.T @ hessian[..., constant].flatten(0, 1)
    along = weighted.T @ (hessian[..., varying] @ coupling).flatten(0, 1)
    return mean_hessian[constant][:, constant] - across - across.T + along


def invert_information(problem: Problem, information: Tensor) -> Tensor:
    """The inverse. A global that the data leave open is held where it is; θ may not be."""
    free, likelihood = problem.wiring.constant, problem.likelihood
    scale = information.diagonal().abs().clamp(min=1e-300).rsqrt()
    scaled = (information * scale * scale[:, None]).nan_to_num(0.0, 0.0, 0.0)

    def definite(among: list[int]) -> bool:
        return not among or bool(torch.linalg.eigvalsh(scaled[among][:, among])[0] > 1e-11)

    kept = [i for i, p in enumerate(free) if p < len(likelihood.terms)]
    # Terms of an index never repeat each other, so only separation leaves them open. The targets
    # that it unbounds are named later, and the others can still be answered.
    separated = not problem.wiring.varying and not isinstance(likelihood.family, Loss)
    if not definite(kept) and separated:
        return torch.linalg.pinv(scaled, rtol=1e-11, hermitian=True) * scale * scale[:, None]
    if not definite(kept):
        names = ", ".join(likelihood.names[free[i]] for i in kept)
        raise ValueError(
            f"Λ is singular, so the data do not identify {names} separately. Look for terms that "
            "repeat each other, or that predict the outcome perfectly."
        )
    for i in range(len(kept), len(free)):
        if definite([*kept, i]):
            kept.append(i)
    at = torch.tensor(kept, dtype=torch.long, device=scale.device)
    inverse = torch.zeros_like(scaled)
    inverse[at[:, None], at] = torch.linalg.inv(scaled[at][:, at])
    return (inverse * scale * scale[:, None]).contiguous()
