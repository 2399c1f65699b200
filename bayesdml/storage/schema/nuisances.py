"""Schema of one split's nuisance values. Scores, and all of a constant fit's, are derived."""

from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.nuisance import Nuisances, TreatmentLaw, constant_nuisances
from bayesdml.nuisance.balancing import Balancer
from bayesdml.nuisance.curvature import Curvature
from bayesdml.nuisance.remainder import Remainder
from bayesdml.nuisance.shared import SharedError
from bayesdml.nuisance.values import row_scores
from bayesdml.nuisance.within import means
from bayesdml.storage.tree import Tree, tensor


def pack_nuisances(split: Nuisances) -> Tree:
    law, curvature, remainder, shared = split.law, split.curvature, split.remainder, split.shared
    balancer, phi = split.balancer, split.bare
    if law is None or curvature is None:
        return {"estimate": phi[0]}
    return {
        "fold": split.fold,
        "phi": phi,
        "typical_phi": balancer and balancer.typical,
        "loss_gain": split.loss_gain,
        "constant_inverse": split.constant_inverse,
        "law": {
            "centres": law.centres,
            "chances": law.chances,
            "scale": law.scale,
            "residuals": law.residuals,
            "masses": law.masses,
            "available": law.available,
        },
        "lambda": {
            "built": curvature.raw,
            "inverse": curvature.inverse,
            "whitener": curvature.whitener,
            "coupling": curvature.coupling,
            "learnt": curvature.learnt,
        },
        "remainder": remainder and {"error": remainder.error, "score_bias": remainder.score_bias},
        "shared": shared
        and {
            "error": shared.error,
            "score_shift": shared.score_shift,
            "statistic": shared.statistic,
        },
    }


def unpack_nuisances(saved: Tree, problem: Problem) -> Nuisances:
    def tensors(part: Tree, *keys: str) -> list[Tensor]:
        return [tensor(part[key], problem.device) for key in keys]

    if "estimate" in saved:
        return constant_nuisances(problem, *tensors(saved, "estimate"))
    fold, phi, gain, constants = tensors(saved, "fold", "phi", "loss_gain", "constant_inverse")
    law, curvature, remainder = saved["law"], saved["lambda"], saved["remainder"]
    shared = saved.get("shared")
    offered = [] if law["available"] is None else ["available"]
    built, inverse, whitener, coupling = tensors(
        curvature, "built", "inverse", "whitener", "coupling"
    )
    treatment = TreatmentLaw(
        *tensors(law, "centres", "chances", "scale", "residuals", "masses", *offered)
    )
    balancer = None
    if saved.get("typical_phi") is not None:
        found = None if problem.absorbed is None else problem.absorbed.solve(phi)
        (typical,) = tensors(saved, "typical_phi")
        balancer = Balancer(problem, phi, found, typical, means(problem, treatment))
        phi = balancer.phi
    return Nuisances(
        fold=fold,
        phi=phi,
        score=row_scores(problem, phi),
        law=treatment,
        curvature=Curvature(built, inverse, whitener, coupling, curvature["learnt"]),
        constant_inverse=constants,
        loss_gain=gain,
        remainder=remainder and Remainder(*tensors(remainder, "error", "score_bias")),
        shared=shared
        and SharedError(shared["statistic"], *tensors(shared, "error", "score_shift")),
        balancer=balancer,
    )
