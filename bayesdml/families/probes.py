"""Try a likelihood around its start: refuse a broken one, and classify its Hessian."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from .likelihood import Likelihood
from .loss import LossLikelihood
from .rows import Rows
from .support import describe_values

_PROBE_ROWS, _PROBE_CELLS = 500, 200_000


def probe_family(likelihood: Likelihood, rows: Rows, outcome: str) -> Likelihood:
    label = f"Family '{likelihood.family.name}'"
    _, _, hessians = _around_start(likelihood, likelihood.start(rows), rows, label, outcome)
    return replace(likelihood, theta_free_hessian=_same(hessians, hessians[:1]))


def probe_loss(loss: LossLikelihood, rows: Rows, outcome: str) -> LossLikelihood:
    """Also find how the loss depends on y, which decides whether its Λ can be built."""
    label = f"The loss '{loss.family.name}'"
    try:
        start = loss.start(rows)
    except (IndexError, RuntimeError) as error:
        raise ValueError(
            f"{label} could not be evaluated ({error}). It gets y (n,), theta "
            f"(n, theta_dim={len(loss.terms)}), and t (n,) for one treatment or else (n, D)."
        ) from error
    phi, rows, hessians = _around_start(loss, start, rows, label, outcome)
    loss = replace(loss, theta_free_hessian=_same(hessians, hessians[:1]))
    ends = [rows.outcome.min(), rows.outcome.max()]
    if all(_same(hessians, loss.derivatives(phi, replace(rows, y=y))[2]) for y in ends):
        return replace(loss, outcome_free_hessian=ends[0])
    low, high = (loss.score(phi[:3], replace(rows, y=y)) for y in ends)
    share = ((rows.outcome - ends[0]) / (ends[1] - ends[0]))[:, None]
    gap = loss.score(phi[:3], rows) - torch.lerp(low, high, share)
    if (gap.abs() <= 1e-9 * (low.abs() + high.abs())).all():
        return replace(loss, outcome_ends=torch.stack(ends))
    return loss


def _around_start(
    likelihood: Likelihood, start: Tensor, rows: Rows, label: str, outcome: str
) -> tuple[Tensor, Rows, Tensor]:
    """Five values of φ, a few rows, and θ's Hessians at each pair."""
    builtin, size = likelihood.family.builtin, len(likelihood.terms)
    if not builtin:
        _check_finite(likelihood, start, rows, label, outcome)
    # Any row shows whether a built-in's Hessian moves, so a wide one need not fill the memory.
    count = max(1, _PROBE_CELLS // len(start) ** 2) if builtin else _PROBE_ROWS
    rows = rows.take(_probe_rows(rows, min(count, _PROBE_ROWS)))
    # Shifts on the unit scale and on y's, since it is not known which θ has which units.
    shifts = start.new_zeros(5, 1, len(start))
    spread = float(likelihood.model.spread)
    steps = start.new_tensor([0.0, 0.37, -1.3, 0.37 * spread, -7.0 * spread]).view(-1, 1, 1)
    shifts[..., :size] = steps * torch.linspace(1.0, 0.5, size).to(start)
    hessians = likelihood.derivatives(start + shifts, rows)[2][..., :size, :size]
    if not builtin:
        _check_curvature(likelihood, hessians, label)
    return start + shifts, rows, hessians


def _probe_rows(rows: Rows, count: int) -> Tensor:
    """A spread of rows that includes the extreme and the censored, whose Hessians may differ."""
    y = rows.outcome
    regular = torch.arange(0, len(y), max(1, len(y) // count), device=y.device)
    censored = [] if rows.censored is None else [rows.censored.byte().argmax()]
    return torch.cat([regular, torch.stack([y.argmin(), y.argmax(), *censored])])


def _check_finite(
    likelihood: Likelihood, phi: Tensor, rows: Rows, label: str, outcome: str
) -> None:
    with torch.enable_grad():
        try:
            connected = likelihood.loss(phi.clone().requires_grad_(), rows).requires_grad
        except RuntimeError as error:
            raise ValueError(f"{label} cannot be differentiated by torch: {error}") from error
    if not connected:
        raise ValueError(
            f"{label} has no gradient in its parameters. Compute it from them with torch "
            "operations, not NumPy, and do not detach them."
        )
    parts = likelihood.derivatives(phi, rows)
    for part, values in zip(("value", "gradient", "Hessian"), parts, strict=True):
        broken = ~values.reshape(len(values), -1).isfinite().all(1)
        if broken.any():
            at = ", ".join(f"{k}={v:.3g}" for k, v in zip(likelihood.names, phi, strict=True))
            raise ValueError(
                f"{label} has a non-finite {part} for {describe_values(rows.outcome, broken)} of "
                f"'{outcome}', at the best start found ({at}). Look for a log, root or division "
                "of something that can be zero or negative."
            )


def _check_curvature(likelihood: Likelihood, hessians: Tensor, label: str) -> None:
    curvature = hessians.diagonal(0, -2, -1).nan_to_num(0.0).flatten(0, -2)
    flat = [
        term for term, c in zip(likelihood.terms, curvature.T, strict=True) if not (c > 0).any()
    ]
    if flat:
        raise ValueError(
            f"{label} has no positive second derivative in {', '.join(flat)}, so Λ would be "
            "singular. The parameter is unused, the sign is reversed (a loss is minimised), or "
            "the loss is piecewise linear: smooth it, or use family='quantile'."
        )


def _same(a: Tensor, b: Tensor) -> bool:
    """Equal up to rounding, entry by entry, so that the units of t do not matter."""
    return bool(torch.isclose(a, b, rtol=1e-7, atol=0.0, equal_nan=True).all())
