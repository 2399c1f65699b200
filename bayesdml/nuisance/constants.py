"""The information about the parameters that do not vary with the covariates."""

from dataclasses import replace

import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.families import Loss
from bayesdml.nuisance.curvature import Curvature


def calibrate_coupling(problem: Problem, curvature: Curvature, hessian: Tensor) -> Curvature:
    """Shift B until the rows bear it out on average: mean(ℓ_θγ − ℓ_θθ B) = 0, for index terms γ.

    T's law is too rough for the tails of a curve. What B misses leaves the noise of γ in the
    estimate and out of ψ, which makes the standard error too small. `hessian` is (n, V, P).
    """
    varying, constant = problem.wiring.varying, problem.wiring.constant
    in_index = hessian.new_tensor([p < len(problem.likelihood.terms) for p in constant])
    if not in_index.any():
        return curvature
    own, share = hessian[..., varying], problem.weights / problem.n
    left = torch.tensordot(share, hessian[..., constant] - own @ curvature.coupling, 1)
    # Whitened, so that the treatments' units do not decide what counts as singular.
    whitener = curvature.whitener
    typical = whitener @ torch.tensordot(share, own, 1) @ whitener.T
    shift = whitener.T @ torch.linalg.pinv(typical, hermitian=True) @ whitener @ left
    return replace(curvature, coupling=curvature.coupling + shift * in_index)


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
