"""Per-row derivatives of a function whose rows do not interact.

The gradient of the sum over rows is then each row's own gradient, so one backward pass gives all
scores and one more per input gives all Hessians. Results lie in memory with each entry's rows
together, since whatever follows runs along the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

RowFunction = Callable[[Sequence[Tensor]], Tensor]


def row_gradients(function: RowFunction, inputs: Sequence[Tensor]) -> Tensor:
    """(..., U) for U inputs of the output's shape. Differentiable if the inputs are."""
    keep_graph = torch.is_grad_enabled() and any(u.requires_grad for u in inputs)
    with torch.enable_grad():
        leaves = [
            u.clone() if keep_graph and u.requires_grad else u.detach().requires_grad_()
            for u in inputs
        ]
        return torch.stack(_grad(function(leaves), leaves, create_graph=keep_graph)).movedim(0, -1)


def row_hessians(function: RowFunction, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The value (...), gradient (..., U) and Hessian (..., U, U), all detached."""
    with torch.enable_grad():
        leaves = [u.detach().requires_grad_() for u in inputs]
        value = function(leaves)
        gradient = _grad(value, leaves, create_graph=True)
        # The lower triangle is enough, and asking for less lets autograd skip branches.
        lower = [_grad(g, leaves[: i + 1], create_graph=False) for i, g in enumerate(gradient)]
    size = len(leaves)
    entries = [lower[max(i, j)][min(i, j)] for i in range(size) for j in range(size)]
    hessian = torch.stack(entries).movedim(0, -1).unflatten(-1, (size, size))
    return value.detach(), torch.stack(gradient).detach().movedim(0, -1), hessian


def _grad(output: Tensor, leaves: Sequence[Tensor], *, create_graph: bool) -> list[Tensor]:
    if not output.requires_grad:
        return [torch.zeros_like(leaf) for leaf in leaves]
    gradients = torch.autograd.grad(
        output.sum(), leaves, retain_graph=True, create_graph=create_graph, allow_unused=True
    )
    return [torch.zeros_like(u) if g is None else g for g, u in zip(gradients, leaves, strict=True)]
