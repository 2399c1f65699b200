"""A user's loss ℓ(y, t, θ) in the place of a likelihood."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from .family import Family
from .likelihood import Likelihood
from .model import Model
from .rows import Rows


class LossModel(Model):
    """Its inputs are θ itself."""

    def law(self, inputs: Sequence[Tensor], rows: Rows) -> Any:
        return LossDensity(self.family, torch.stack(list(inputs), -1), rows.t)


@dataclass(frozen=True)
class LossLikelihood(Likelihood):
    """It has derivatives, and nothing that needs a law of the outcome.

    Attributes:
        outcome_free_hessian: An outcome at which to evaluate a Hessian that does not depend on y.
        outcome_ends: Where the score is affine in y, two outcomes to interpolate between.
    """

    outcome_free_hessian: Tensor | None = None
    outcome_ends: Tensor | None = None

    def index(self, phi: Tensor, rows: Rows) -> Tensor:
        self._refuse("index")

    def mean(self, phi: Tensor, rows: Rows) -> Tensor:
        self._refuse("mean outcome")

    def information(
        self,
        phi: Tensor,
        rows: Rows,
        seed: int,
        censoring: Rows | None = None,
        residuals: Tensor | None = None,
    ) -> Tensor | None:
        if self.outcome_free_hessian is not None:
            return self.derivatives(phi, replace(rows, y=self.outcome_free_hessian))[2]
        if self.outcome_ends is None:
            return None
        # The Hessian is affine in y as well, and the mean outcome is where the score vanishes.
        (_, low, bend), (_, high, other) = (
            self.derivatives(phi, replace(rows, y=end)) for end in self.outcome_ends
        )
        share = (low * (low - high)).sum(-1) / (low - high).square().sum(-1)
        return torch.lerp(bend, other, share.nan_to_num(0.5)[..., None, None])

    def _refuse_quasi(self, wanted: str) -> None:
        self._refuse(wanted)

    def _refuse(self, wanted: str) -> NoReturn:
        raise ValueError(
            f"The loss '{self.family.name}' defines no {wanted}. Use the target 'slope' or "
            "your own target function, or write the model as a family."
        )


class LossDensity:
    """exp(−ℓ) in the place of a density, which makes the posterior a generalised one."""

    def __init__(self, family: Family, theta: Tensor, t: Tensor) -> None:
        self.family, self.theta, self.t = family, theta, t

    def log_prob(self, value: Tensor) -> Tensor:
        # The user's function sees plain rows, so batch dimensions are folded into them.
        y = torch.broadcast_tensors(value, self.theta[..., 0])[0]
        theta = self.theta.expand(*y.shape, -1).flatten(0, -2)
        t = self.t.expand(*y.shape, -1).flatten(0, -2).squeeze(-1)
        loss = self.family.function(y.flatten(), t, theta)
        if not isinstance(loss, Tensor) or loss.shape != (len(theta),):
            got = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            raise ValueError(
                f"The loss '{self.family.name}' must return a torch tensor with one value per "
                f"row, shape ({len(theta)},), but returned {got}. Do not sum or average over "
                "rows, and take parameters as theta[:, 0]."
            )
        return -loss.reshape(y.shape)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        raise ValueError(f"The loss '{self.family.name}' has no distribution to simulate from.")
