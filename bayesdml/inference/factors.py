"""A Cholesky factorisation that rounding cannot make fail."""

import torch
from torch import Tensor

# Shares of its diagonal that are added to a matrix in turn, until it is positive definite.
_RIDGES = (0.0, 1e-12, 1e-9, 1e-6, 1e-3, 1.0, 1e3)


def cholesky(matrix: Tensor) -> Tensor | None:
    """The lower factor, with the least ridge that rounding needs; None if no ridge gives one."""
    if matrix.isfinite().all():
        diagonal = matrix.diagonal().abs()
        # A coordinate that nothing bends keeps its own units.
        diagonal = diagonal.where(diagonal > 0, 1.0)
        for ridge in _RIDGES:
            factor, failed = torch.linalg.cholesky_ex(matrix + (ridge * diagonal).diag())
            if not failed:
                return factor
    return None
