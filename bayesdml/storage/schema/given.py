"""What the caller of `load` supplies, because a file holds no code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Given:
    family: Any
    loss: Callable[..., torch.Tensor] | None
    network: torch.nn.Module | None
    device: torch.device
