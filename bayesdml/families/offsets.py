"""Refuse an exposure that was passed as an offset without its logarithm."""

from __future__ import annotations

import torch
from torch import Tensor

from .family import LATENT_OUTCOME, LOG_MEAN, LOG_MEAN_ABOVE_ZERO, LOG_SCALE, OUTCOME, Family

# As logs, offsets this far apart are exposures that differ by a factor of 1e13.
_IMPOSSIBLE_RANGE = 30.0
# Log-likelihood gaps, in units of the dispersion: five standard errors, and two.
_DECISIVE, _NOISE = 12.5, 2.0


def check_logged(family: Family, y: Tensor, offset: Tensor) -> None:
    """An exposure is never negative, so an offset that has been centred always passes."""
    low, high = float(offset.min()), float(offset.max())
    if not family.builtin or family.link in (OUTCOME, LATENT_OUTCOME) or low < 0 or low == high:
        return
    too_wide = high - low > _IMPOSSIBLE_RANGE
    on_log_scale = family.link in (LOG_MEAN, LOG_MEAN_ABOVE_ZERO, LOG_SCALE)
    if _follows_raw_exposure(y, offset, too_wide) if on_log_scale else too_wide:
        raise ValueError(
            f"offset= runs from {low:g} to {high:g}, and looks like an exposure without its log. "
            f"An offset is added to the index, which for '{family.name}' is the {family.link}: "
            "pass offset=np.log(exposure). If it is on that scale already, subtract its mean, "
            "which changes only the intercept."
        )


def _follows_raw_exposure(y: Tensor, offset: Tensor, too_wide: bool) -> bool:
    """Whether E[y] ∝ offset fits far better than exp(offset), and no worse than exp(b·offset).

    The free b spares a true log exposure whose outcome grows less than in proportion to it.
    """
    y, offset = y[offset > 0], offset[offset > 0]
    if not y.any():
        return False

    def fit_of(index: Tensor) -> Tensor:
        """The Poisson log-likelihood with its intercept profiled out."""
        return y @ index.log_softmax(0)

    mean = offset * y.sum() / offset.sum()
    dispersion = ((y - mean) ** 2 / mean).mean()
    raw = fit_of(offset.log())
    if raw - fit_of(offset) <= (0 if too_wide else _DECISIVE * dispersion):
        return False
    if too_wide:
        return True
    best = max(fit_of(b * offset) for b in torch.linspace(0, 1, 101).tolist())
    return bool(raw >= best - _NOISE * dispersion)
