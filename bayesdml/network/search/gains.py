"""Score a candidate without fitting it: the log Bayes factor of a robust score test."""

from torch import Tensor

# Screening ignores overlap with present units, which hides part of a candidate's worth.
_OPTIMISM = 1.3


def best(gain: Tensor, cost: Tensor | float, count: int) -> list[int]:
    """The positions of up to `count` candidates that may repay their cost, best first."""
    margin, where = (_OPTIMISM * gain - cost).topk(min(count, len(gain)))
    return where[margin > 0].tolist()


def log_bayes_factor(pull: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Best log Bayes factor and prior variance v for k orthogonal features on the last axis.

    With scores s and their variances c it is ½ Σ [s²v / (1 + cv) − log(1 + cv)].
    """
    noise = noise.clamp(min=1e-150)
    if pull.shape[-1] == 1:
        ratio = (pull.square() / noise)[..., 0].clamp(min=1 + 1e-6)
        return 0.5 * (ratio - 1 - ratio.log()), (ratio - 1) / noise[..., 0]
    ladder = pull.new_tensor([0.3, 1.5, 8.0, 50.0, 500.0, 20_000.0])
    variance = ladder / noise.amax(-1, keepdim=True)
    shrink = 1 + variance[..., None] * noise[..., None, :]
    terms = pull.square()[..., None, :] * variance[..., None] / shrink - shrink.log()
    gain, best = (0.5 * terms.sum(-1)).max(-1)
    return gain, variance.gather(-1, best[..., None])[..., 0]
