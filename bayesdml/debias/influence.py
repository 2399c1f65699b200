"""The influence function ψ = H − a·∇ℓ of Farrell, Liang and Misra (2020), with constants.

Split φ into θ(x), which varies, and constants γ. With B(x) = Λ_θθ⁻¹ Λ_θγ,

    a_γ = S⁻¹ E[H_γ − Bᵀ H_θ],    a_θ(x) = Λ_θθ⁻¹ E[H_θ | x] − B(x) a_γ,

where S is γ's information once θ(x) is profiled out. With no γ this is their formula, with a
constant slope the partially linear model's, and with no θ(x) the sandwich estimator's.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, State
from bayesdml.nuisance import Nuisances, TreatmentLaw
from bayesdml.nuisance.curvature import Curvature
from bayesdml.nuisance.remainder import moment_bias


@dataclass(frozen=True)
class Influence:
    """For M moments: H (n, M), the representer a (n, P, M) and ψ (n, M).

    `uncorrected` (n, M) is the part of H_θ that the floor on Λ leaves without a correction, and
    `exposure` (n, M) the whole of it, both as lengths in units of one typical row's information.
    `drift` (M,) is how much of the mean comes from slopes that differ there from other rows'.
    `shared_shift` (M,) is how far the correction for shared confounding moved ψ's weighted mean.
    """

    plug_in: Tensor
    representer: Tensor
    psi: Tensor
    uncorrected: Tensor
    exposure: Tensor
    drift: Tensor
    shared_shift: Tensor


def influence(problem: Problem, split: Nuisances, estimand: Estimand) -> Influence:
    """Evaluate ψ for each of the estimand's moments."""
    varying, constant = problem.wiring.varying, problem.wiring.constant
    balancer = split.balancer
    plug_in, representer = _moments_and_gradients(
        problem, split.phi, None if balancer else split.law, estimand
    )
    if (count := int((~(plug_in.sum(1) + representer.sum((1, 2))).isfinite()).sum())) > 0:
        raise ValueError(f"Target '{estimand.name}' is not finite on {count} rows of this fit.")
    share, shared = problem.weights / problem.n, split.shared
    # Until it is solved for below, `representer` holds H's gradient.
    moved = None if shared is None else (shared.error[:, None] @ representer)[:, 0]
    if balancer is not None:
        observed, representer = representer, representer.clone()
        if balancer.typical is not None:
            representer = _moments_and_gradients(problem, balancer.typical, split.law, estimand)[1]
    pull = torch.tensordot(share, representer[:, constant], 1)
    uncorrected, exposure = torch.zeros_like(plug_in), torch.zeros_like(plug_in)
    drift, curvature = plug_in.new_zeros(plug_in.shape[1]), split.curvature
    parts = list(chunks(problem.n, representer[0].numel()))
    if curvature is not None:
        for part in parts:
            weighted = curvature.coupling[part] * share[part, None, None]
            pull -= weighted.flatten(0, 1).T @ representer[part, varying].flatten(0, 1)
    on_constants = split.constant_inverse @ pull
    if curvature is not None:
        unusual = _unusual_slopes(problem, split.phi, curvature) * share[:, None]
        for part in parts:
            gradient = representer[part, varying]
            solved = curvature.inverse[part] @ gradient
            representer[part, varying] = solved - curvature.coupling[part] @ on_constants
            whitener = curvature.whitener.expand_as(curvature.raw)[part]
            exposure[part] = _length(whitener @ gradient)
            floored = curvature.eigenvalues[part, 0] < curvature.floor
            left = gradient[floored] - curvature.raw[part][floored] @ solved[floored]
            uncorrected[part][floored] = _length(whitener[floored] @ left)
            drift += unusual[part][floored].flatten() @ left.flatten(0, 1)
    representer[:, constant] = on_constants
    representer[:, list(problem.wiring.fixed)] = 0.0
    if balancer is not None:
        balancer(representer, observed, estimand.name)
    moments, score = plug_in, split.score
    if split.remainder is not None:
        moments = moments - moment_bias(problem, split.phi, split.remainder, estimand, plug_in)
        score = score - split.remainder.score_bias
    psi = moments - (score[:, None] @ representer)[:, 0]
    shift = psi.new_zeros(psi.shape[1])
    if shared is not None and moved is not None:
        change = (shared.score_shift[:, None] @ representer)[:, 0] - moved
        psi, shift = psi + change, share @ change
    return Influence(plug_in, representer, psi, uncorrected, exposure, drift, shift)


def _unusual_slopes(problem: Problem, phi: Tensor, curvature: Curvature) -> Tensor:
    """The varying slopes less their mean over the rows with overlap, and 0 for the rest: (n, V)."""
    varying = problem.wiring.varying
    weights = problem.weights * (curvature.eigenvalues[:, 0] >= curvature.floor)
    centred = phi[:, varying] - weights @ phi[:, varying] / weights.sum().clamp(min=1e-150)
    return centred * phi.new_tensor([p in problem.likelihood.slopes for p in varying])


def _length(vectors: Tensor) -> Tensor:
    """Along the middle axis, where `norm` is many times slower."""
    return vectors.square().sum(1).sqrt()


def _moments_and_gradients(
    problem: Problem, phi: Tensor, law: TreatmentLaw | None, estimand: Estimand
) -> tuple[Tensor, Tensor]:
    """H (n, M), and E[∂H/∂φ | X] (n, P, M).

    Only the mean of a constant's gradient is used, and the rows' own T give that without a model.
    """
    # Under instruments H keeps each row's own shock, whatever it does to T.
    if law and not problem.data.instruments:
        law = law.without(estimand.overwrites) if estimand.uses_treatment else None
    probe = slice(0, 2)
    width = estimand.moments(State(problem, phi[probe], problem.rows.take(probe), probe)).shape[-1]
    plug_in = phi.new_empty(problem.n, width)
    gradients = phi.new_empty(*phi.shape, width)
    varies = torch.tensor([bool(each) for each in problem.wiring.allowed], device=phi.device)
    for part in chunks(problem.n, width * (law.size if law else 1)):
        here = phi[part].clone().requires_grad_()
        own = here.where(~varies, here.detach()) if law else here
        own = own.detach() if law and not problem.wiring.constant else own
        values = estimand.moments(State(problem, own, problem.rows.take(part), part))
        plug_in[part] = values.detach()
        if law:
            nodes, mass = law.nodes(problem.rows, part)
            varied = here.where(varies, here.detach()).expand(law.size, -1, -1)
            at_nodes = estimand.moments(State(problem, varied, nodes, part))
            values = values + (at_nodes * mass[..., None]).sum(0)
        gradients[part] = row_jacobian(values.expand(len(here), -1), here)
    return plug_in, gradients


def row_jacobian(values: Tensor, phi: Tensor) -> Tensor:
    """∂values[i, m]/∂phi[i, p] as (n, P, M), in min(P, M) backward passes."""
    if not values.requires_grad:
        return phi.new_zeros(*phi.shape, values.shape[1])

    def gradient(output: Tensor, source: Tensor) -> Tensor:
        return torch.autograd.grad(output, source, retain_graph=True, materialize_grads=True)[0]

    if values.shape[1] <= phi.shape[1] + 1:
        return torch.stack([gradient(column.sum(), phi) for column in values.T], -1)
    # The gradient is linear in its cotangent, so differentiating it again gives forward mode.
    cotangent = torch.zeros_like(values, requires_grad=True)
    (pulled,) = torch.autograd.grad(values, phi, cotangent, create_graph=True)
    return torch.stack([gradient(column.sum(), cotangent) for column in pulled.T], 1)
