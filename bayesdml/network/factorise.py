"""A Cholesky factorisation that rounding cannot defeat."""

import torch
from torch import Tensor

# Shares of the diagonal that are added in turn. The first is near float64's rounding error.
_JITTERS = (1e-12, 1e-9, 1e-6, 1e-3, 1.0)
# Columns that are solved for at once. Fewer would make each solve less efficient.
_STRIP = 128


def inverse_diagonal(lower: Tensor) -> Tensor:
    """The diagonal of (LLᵀ)⁻¹ for a lower factor L (M, M), in half the time of the whole."""
    parts = []
    for start in range(0, len(lower), _STRIP):
        # These columns of L⁻¹ are zero above `start`.
        rest = lower[start:, start:]
        axes = torch.eye(len(rest), min(_STRIP, len(rest)), dtype=rest.dtype, device=rest.device)
        parts.append(torch.linalg.solve_triangular(rest, axes, upper=False).square_().sum(0))
    return torch.cat(parts)


def cholesky(matrices: Tensor) -> Tensor:
    """Lower factors of matrices (..., M, M) that are positive semi-definite but for rounding.

    One that cannot be factorised has its diagonal raised until it can, and at worst keeps only its
    diagonal. Both shorten a Newton step, and neither moves the point at which the steps stop.
    """
    factor, failed = torch.linalg.cholesky_ex(matrices)
    if not (failed.any() if failed.ndim else failed.item()):
        return factor
    diagonal = matrices.diagonal(0, -2, -1).abs().nan_to_num(1.0, 1.0)
    diagonal = torch.diag_embed(torch.where(diagonal > 0, diagonal, 1.0))
    for jitter in _JITTERS:
        again, still = torch.linalg.cholesky_ex(matrices + jitter * diagonal)
        factor = torch.where(failed[..., None, None] > 0, again, factor)
        failed = torch.minimum(failed, still)
        if not failed.any():
            return factor
    return torch.where(failed[..., None, None] > 0, diagonal.sqrt(), factor)
