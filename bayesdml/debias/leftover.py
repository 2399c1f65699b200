"""What may be left of the shared confounding after its correction."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bayesdml.debias.influence import Influence

# The correction carries what neighbouring rows share over to the row itself, by the kernel's
# shape. On random networks, a sharpness wrong by half changes it by about this share.
_LEFT_SHARE = 1 / 3


def leftover_variance(found: Sequence[Influence], jacobians: Sequence[Tensor]) -> Tensor:
    """The variance (R,) to add, from each split's influence and its terms' derivatives."""
    shifts = [jacobian @ each.shared_shift for each, jacobian in zip(found, jacobians, strict=True)]
    return (_LEFT_SHARE * torch.stack(shifts).mean(0)).square()
