"""What the corrections for shared confounding moved, and what they may have left."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bayesdml.debias.influence import Influence

# The correction carries what neighbouring rows share over to the row itself, by the kernel's
# shape. On random networks, a sharpness wrong by half changes it by about this share.
LEFT_SHARE = 1 / 3


def shared_shift(found: Sequence[Influence], jacobians: Sequence[Tensor]) -> Tensor:
    """How far the terms moved, (R,), from each split's influence and its terms' derivatives."""
    shifts = [jacobian @ each.shared_shift for each, jacobian in zip(found, jacobians, strict=True)]
    return torch.stack(shifts).mean(0)
