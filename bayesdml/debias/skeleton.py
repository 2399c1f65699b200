"""Answer a curve on many rows from the few of its points that determine the others.

A row's H along the grid depends on only a few numbers, so the curves of all rows span few
directions. A column-pivoted QR picks points that span them: the interpolative decomposition
(Cheng, Gimbutas, Martinsson and Rokhlin 2005). It assumes no smoothness in the treatment.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from bayesdml._util.runtime import on_host
from bayesdml.core.problem import Problem
from bayesdml.debias.influence import row_jacobian
from bayesdml.debias.overlap import WIDEN_SHARE
from bayesdml.estimand import Estimand, OnGrid, State
from bayesdml.nuisance import Nuisances

# With fewer rows little is saved, and the posterior's draws stray further from the rows probed.
_LEAST_ROWS, _PROBED_ROWS = 20_000, 500
# Of each point's size. A standard error is a hundred times this even at the limit on rows.
_TOLERANCE = 1e-6


def on_skeleton(estimand: Estimand, problem: Problem, splits: Sequence[Nuisances]) -> Estimand:
    """The same target with fewer moments, where it is a curve that allows it."""
    whole = estimand.moments
    if not isinstance(whole, OnGrid) or problem.n < _LEAST_ROWS:
        return estimand
    if _overlap_is_weak(split := splits[0]):
        return estimand
    curves = _probed_curves(whole, problem, split.phi)
    if not np.isfinite(curves).all():
        return estimand
    points, weights = _skeleton(curves)
    if not 0 < len(points) < len(whole.values):
        return estimand
    fewer, spread = replace(whole, values=whole.values[points]), split.phi.new_tensor(weights)

    def thinned(full: Estimand) -> Estimand:
        def finish(means: Tensor) -> Tensor:
            return full.values((spread @ means.unflatten(-1, (len(points), -1))).flatten(-2))

        guards = tuple(replace(guard, estimand=thinned(guard.estimand)) for guard in full.guards)
        changes = {"moments": fewer, "finish": finish} if full.moments is whole else {}
        return replace(full, guards=guards, **changes)  # type: ignore[arg-type]

    return thinned(estimand)


def _overlap_is_weak(split: Nuisances) -> bool:
    """Its allowance adds up over the moments, so interpolation would overstate it."""
    if (curvature := split.curvature) is None:
        return False
    return float((curvature.eigenvalues[:, 0] < curvature.floor).double().mean()) > WIDEN_SHARE / 2


def _probed_curves(moments: OnGrid, problem: Problem, phi: Tensor) -> np.ndarray:
    """H and its derivatives in φ along the grid, (curves, G), at typical and at extreme rows."""
    spaced = torch.arange(0, problem.n, problem.n // _PROBED_ROWS, device=phi.device)
    # A rare term's rows may have a shape of their own.
    given = torch.cat([phi, problem.rows.t.flatten(1)], 1)
    rows = torch.cat([spaced, given.argmin(0), given.argmax(0)])
    here = phi[rows].requires_grad_()
    values = moments(State(problem, here, problem.rows.take(rows), rows)).expand(len(rows), -1)
    blocks = torch.cat([values.detach()[:, None], row_jacobian(values, here)], 1)
    # Each component of φ has units of its own.
    sizes = blocks.abs().amax((0, 2), keepdim=True)
    blocks = (blocks / sizes.where(sizes > 0, 1.0)).unflatten(-1, (len(moments.values), -1))
    return on_host(blocks.mT.flatten(0, -2))


def _skeleton(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns (K,) of `curves` (m, G), and the weights (G, K) that give every column from them."""
    sizes = np.linalg.norm(curves, axis=0)
    sizes[sizes == 0] = 1.0
    upper, order = linalg.qr(curves / sizes, mode="r", pivoting=True)
    rank = int((np.abs(upper.diagonal()) > _TOLERANCE).sum())
    weights = linalg.solve_triangular(upper[:rank, :rank], upper[:rank])[:, order.argsort()].T
    return order[:rank], weights * sizes[:, None] / sizes[order[:rank]]
