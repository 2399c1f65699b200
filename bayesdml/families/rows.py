"""The data that a likelihood sees."""

from __future__ import annotations

from dataclasses import dataclass, replace

from torch import Tensor


@dataclass(frozen=True)
class Rows:
    """Outcomes, treatments and the per-row extras that some families read.

    Attributes:
        y: (n,) outcomes, or None for prediction. For a choice, the chosen alternative's position.
        t: (n, D) treatments with no intercept column, or (n, J, K) attributes for a choice.
        offset: (n,) added to the index with a coefficient of one.
        trials: (n,) number of trials behind a count of successes.
        censored: (n,) bool, true where the duration is only known to exceed y.
        available: (n, J) bool, true where the alternative could be chosen.
        stage: With instruments, the first stage's outcomes and then its regressors, laid out like
            t. They stay as observed when t is set, which holds each row's shock fixed.
    """

    y: Tensor | None
    t: Tensor
    offset: Tensor | None = None
    trials: Tensor | None = None
    censored: Tensor | None = None
    available: Tensor | None = None
    stage: Tensor | None = None

    @property
    def outcome(self) -> Tensor:
        """`y`, for the computations that cannot do without it."""
        if self.y is None:
            raise ValueError("These rows have no outcome, and the likelihood needs one.")
        return self.y

    def take(self, index: slice | Tensor) -> Rows:
        """Select rows along the first axis, so call it before `at` adds batch dimensions."""
        return replace(self, **{k: v[index] for k, v in vars(self).items() if v is not None})

    def at(self, t: Tensor) -> Rows:
        """The same rows at other treatments, which may carry leading batch dimensions."""
        return replace(self, t=t)

    def at_nodes(self, values: Tensor) -> Rows:
        """At nodes (K, n, ·) of the treatment's law, which describes any first stage too."""
        values = values.reshape(len(values), *self.t.shape[:-1], -1)
        if self.stage is None:
            return self.at(values)
        t, stage = values.split([self.t.shape[-1], self.stage.shape[-1]], -1)
        return replace(self, t=t, stage=stage)
