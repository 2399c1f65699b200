"""The part of the treatment's mean that is spread too thinly for any finite layer.

With twenty covariates, their pairs alone outnumber the wide layer's units. Where the treatment's
residuals still resemble their neighbours', they get a Gaussian process's posterior mean. Under the
right kernel that fits as much of T's noise as it misses of the signal, so the outcome's multiple of
it takes out even the confounding that it does not contain. Too rough a kernel overshoots and too
smooth a one falls short, so there is one of each, and the doubt between them widens the posterior.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from bayesdml.network import Activations, Unit
from bayesdml.network.units import projected_kernel

# The kernels join every pair of rows, so they are tried on no more than these.
MAX_ROWS = 5_000
# The a of exp(−a‖z − z′‖²), at a mean squared distance of 1. The first is little more than a
# quadratic, and the second is as rough as a ReLU network.
_SHARPNESSES = (0.5, 2.5)
# The z-statistic of a process's variance from which it is used; noise gets there one time in 15.
_EVIDENCE = 1.5
# Of the residuals' variance. Beyond it, T would have too little variation of its own left.
_LARGEST_SHARE = 0.5
# Steps of the conjugate gradient method; the noise keeps the system well conditioned.
_STEPS = 12


def diffuse_means(
    residuals: Tensor, activations: Activations, source: Unit, fitted: Sequence[Unit]
) -> Iterator[Unit]:
    """Each process of `source`'s activations that shows beyond the `fitted` units' span."""
    features = torch.cat([torch.ones_like(residuals)[None], *(activations[u] for u in fitted)])
    values, vectors = torch.linalg.eigh(features @ features.T)
    spanned = values > 1e-9 * values[-1]
    to_basis = vectors[:, spanned] * values[spanned].rsqrt()
    if to_basis.shape[1] > len(residuals) / 2:
        return
    # Single precision halves the time, and only chooses the unit's heights.
    basis, stretch = (features.T @ to_basis).float(), _stretch(activations[source])
    for sharpness in _SHARPNESSES:
        matrix = torch.nn.functional.pad(stretch.diag() * sharpness**0.5, (0, 1))
        scaled = Unit("mix", (source,), matrix)
        points = activations[scaled].T
        kernel, cross = projected_kernel(points.T.float(), basis)
        if (heights := _heights(kernel, basis, residuals.float())) is not None:
            bumps = Unit("radial", (scaled,), torch.cat([points, heights[:, None].to(points)], 1))
            # Less the bumps' projection, whose constant goes last as the bias.
            projection = (to_basis @ (cross.T @ heights).to(points)).roll(-1)
            yield Unit("mix", (bumps, *fitted), torch.cat([points.new_ones(1), -projection])[None])


def _stretch(z: Tensor) -> Tensor:
    """Factors (d,) that put two columns of z (d, n) at a mean squared distance of 1."""
    low, high = z.aminmax(dim=1, keepdim=True)
    # A rare level's standardised dummy is large, and must not set every distance.
    two_valued = ((z == low) | (z == high)).all(1)
    stretch = (2 / (high - low)[:, 0].clamp(min=2.0)).where(two_valued, 1.0)
    return stretch / (2 * z.var(1) @ stretch.square()).sqrt().clamp(min=1e-6)


def _heights(kernel: Tensor, basis: Tensor, r: Tensor) -> Tensor | None:
    """The process's dual weights, with Cov(r) = signal·K + noise·I fitted by moments.

    The kernel has had the basis projected out. None if the signal does not show.
    """
    r = r - basis @ (basis.T @ r)
    freedom, trace = len(r) - basis.shape[1], kernel.trace()
    total, spread = r @ r / freedom, kernel.norm(dim=1).square().sum() - trace**2 / freedom
    signal = (r @ kernel @ r - total * trace) / spread
    # Where the units span the kernel, what is left of it is rounding error.
    if not (trace > 1e-3 * len(r) and signal > _EVIDENCE * total * (2 / spread).sqrt()):
        return None
    signal = signal.minimum(_LARGEST_SHARE * total * freedom / trace)
    heights = _solve(kernel, (total - signal * trace / freedom) / signal, r)
    return heights - basis @ (basis.T @ heights)


def _solve(matrix: Tensor, ridge: Tensor, target: Tensor) -> Tensor:
    """(matrix + ridge·I)⁻¹ target, by conjugate gradients."""
    solution, left, direction = torch.zeros_like(target), target, target
    for _ in range(_STEPS):
        image, size = matrix @ direction + ridge * direction, left @ left
        if size < 1e-8 * (target @ target):
            break
        step = size / (direction @ image)
        solution, left = solution + step * direction, left - step * image
        direction = left + (left @ left) / size * direction
    return solution
