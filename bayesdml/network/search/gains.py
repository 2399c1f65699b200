"""Score a candidate without fitting it: the log Bayes factor of a robust score test.

Sums over rows are torch's, on the data's device. What is made of those few sums is NumPy's, whose
calls cost a third as much.
"""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import on_host

# Screening ignores overlap with present units, which hides part of a candidate's worth.
_OPTIMISM = 1.3
# The prior variances that are tried, over the sampling variance of the best determined weight.
_LADDER = np.array([0.3, 1.5, 8.0, 50.0, 500.0, 20_000.0])
# Stands in for a variance of zero. Its square is still a number.
TINY = 1e-150


class Features:
    """Candidates' activations (k, n). A screen needs few digits, so they are single precision."""

    def __init__(self, values: Tensor) -> None:
        self.values = values.float()

    @cached_property
    def squares(self) -> Tensor:
        return self.values.square()

    def test(
        self, score: Tensor, spread: Tensor, partners: "Features | None" = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's pull and its variance, (k,); or (j, k), times each of j `partners`."""
        # Single precision needs values near 1.
        unit = max(float(spread.mean()), TINY)
        score, spread = (score * unit**-0.5).float(), (spread * (1 / unit)).float()
        if partners is not None:
            score, spread = partners.values * score, partners.squares * spread
        pull, noise = on_host(score @ self.values.T), on_host(spread @ self.squares.T)
        return pull * np.float64(math.sqrt(unit)), noise * np.float64(unit)


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The flat positions of the `count` largest values, from the largest on."""
    flat = -values.ravel()
    if len(flat) <= count:
        return flat.argsort(stable=True)
    among = np.sort(flat.argpartition(count)[:count])
    return among[flat[among].argsort(stable=True)]


def best(gain: np.ndarray, cost: np.ndarray | float, count: int) -> list[int]:
    """The flat positions of up to `count` candidates that may repay their cost, best first."""
    margin = (_OPTIMISM * gain - cost).ravel()
    hopeful = (margin > 0).nonzero()[0]
    return hopeful[largest(margin[hopeful], count)].tolist()


def bears_out(values: Tensor, score: Tensor, spread: Tensor, cost: float) -> bool:
    """Whether a unit's activations (k, n) may repay its cost once their overlap is allowed for.

    The screens take them as orthogonal. Curves of an input with few values are near copies, so
    that counts the same evidence up to k times, and a unit that is weighed in vain costs k³.
    """
    if len(values) == 1:
        return True
    total = max(float(spread.sum()), TINY)
    centred = values.float() - (values @ spread / total).float()[:, None]
    gram = centred * (spread / total).float() @ centred.T
    shares, axes = torch.linalg.eigh(gram.nan_to_num_(0.0, 0.0, 0.0))
    pull = centred @ (score / math.sqrt(total)).float() @ axes
    return bool(_OPTIMISM * joint_gain(on_host(pull.double()), on_host(shares.double()))[0] > cost)


def single_gain(pull: np.ndarray, noise: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """`joint_gain` for each feature alone, whose best prior variance has a closed form."""
    noise = np.maximum(noise, TINY)
    excess = np.maximum(pull * pull / noise - 1, 1e-6)
    return 0.5 * (excess - np.log1p(excess)), excess / noise


def joint_gain(pull: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Best log Bayes factor and prior variance v for k orthogonal features on the first axis.

    With scores s and their variances c it is ½ Σ [s²v / (1 + cv) − log(1 + cv)].
    """
    noise = np.maximum(noise, TINY)
    unit = noise.max(0)
    ladder = _LADDER.astype(np.float32).reshape(-1, *[1] * pull.ndim)
    shrink = 1 + ladder * (noise / unit).astype(np.float32)
    gains = ((pull * pull / unit).astype(np.float32) * ladder / shrink - np.log(shrink)).sum(1)
    return gains.max(0) / 2, _LADDER[gains.argmax(0)] / unit
