"""A family bound to a study's terms: everything that fitting and debiasing ask of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor

from .autodiff import row_gradients
from .curves import Curve, CurvedLayout, curve_terms, curved_layout
from .family import Family
from .handlers import seeded, unvalidated
from .information import censored_information, expected_hessian, quantile_information
from .layout import scalar_indices, utilities
from .model import Global, Model, Observed, log_survival
from .rows import Rows
from .start import constant_start

_WITH_QUANTILES = "normal, logistic_noise, gumbel, tobit, kumaraswamy, gamma, lognormal and weibull"


@dataclass(frozen=True)
class Likelihood:
    """Loss, derivatives, mean and simulator, all derived from the family's one function.

    Methods take φ of shape (..., n, P): θ in the raw units of t, then the free globals
    unconstrained, per row so that any of them may vary with X. Leading dimensions of φ and
    `rows.t` broadcast. Build one with `bind`.

    Attributes:
        quasi: The family is a quasi-likelihood, or is used as one on these outcomes.
        theta_free_hessian: The Hessian's θ block does not depend on θ.
    """

    model: Model
    quasi: bool
    theta_free_hessian: bool = False

    @property
    def family(self) -> Family:
        return self.model.family

    @property
    def terms(self) -> tuple[str, ...]:
        """θ's names."""
        return self.model.layout.terms

    @property
    def slopes(self) -> tuple[int, ...]:
        """The positions in `terms` that the target "slope" reports."""
        return self.model.layout.slopes

    @property
    def intercept_of(self) -> tuple[tuple[int, int] | None, ...]:
        """For each slope of a scalar index, its intercept's position and its column in t."""
        return self.model.layout.intercept_of

    @property
    def globals(self) -> tuple[Global, ...]:
        """The globals that are not fixed."""
        return self.model.globals

    @property
    def names(self) -> tuple[str, ...]:
        """φ's P names."""
        return (*self.terms, *(parameter.name for parameter in self.globals))

    @property
    def curves(self) -> tuple[Curve, ...]:
        layout = self.model.layout
        return layout.curves if isinstance(layout, CurvedLayout) else ()

    def with_curves(
        self, curves: Sequence[Curve], terms: Sequence[str], alternatives: Sequence[str]
    ) -> Likelihood:
        """The same family with an index that bends. The other arguments are as for `bind`."""
        names = [*terms, *curve_terms(terms, curves)]
        straight = (
            utilities(alternatives, names)
            if self.family.choice
            else scalar_indices(self.family.index_names(alternatives), names)
        )
        layout = curved_layout(straight, curves, len(terms)) if curves else straight
        return replace(self, model=replace(self.model, layout=layout))

    @property
    def centre(self) -> str:
        """What `mean` returns, for labels."""
        return self.family.centre.format(**self.family.options)

    def natural(self, phi: Tensor) -> dict[str, Tensor]:
        """Every global in natural units, fixed ones too, each (..., n)."""
        return self.model.natural(phi[..., len(self.terms) :].unbind(-1), phi[..., 0])

    def index(self, phi: Tensor, rows: Rows) -> Tensor:
        """η with its offset: (..., n), or (..., n, J) with one for each alternative or level."""
        inputs = self._inputs(phi, rows)
        if self.family.choice or self.family.per_level:
            return torch.stack(inputs[: self.model.layout.index_count], -1)
        return inputs[0]

    def distribution(self, phi: Tensor, rows: Rows) -> TorchDistribution:
        """The outcome's distribution, batch shape (..., n), with censoring in its `log_prob`."""
        inputs = self._inputs(phi, rows)
        return Observed(self.model.law(inputs, rows), rows.censored, inputs[0])

    def loss(self, phi: Tensor, rows: Rows) -> Tensor:
        """The negative log-likelihood, (..., n)."""
        return self.model.loss(self._inputs(phi, rows), rows)

    def mean(self, phi: Tensor, rows: Rows) -> Tensor:
        """The outcome's `centre`, (..., n), or shares (..., n, J). Durations are uncensored."""
        if self.centre == "proportion":
            rows = replace(rows, trials=phi.new_ones(()))
        law = self.model.law(self._inputs(phi, rows), rows)
        mean = None
        with suppress(NotImplementedError):
            mean = law.probs if self.family.choice else law.mean
        # torch reports a mean that does not exist, such as the Cauchy's, as NaN.
        if mean is None or (not self.family.builtin and mean.isnan().any()):
            raise ValueError(
                f"Family '{self.family.name}' has no mean outcome: the `mean` of the "
                f"{type(law).__name__} that it returns is missing or NaN."
            )
        return mean

    def quantile(self, phi: Tensor, rows: Rows, q: float | Tensor) -> Tensor:
        """The outcome's q quantile, (..., n)."""
        self._refuse_quasi("quantiles")
        level = torch.as_tensor(q, dtype=phi.dtype, device=phi.device)
        if not ((level > 0) & (level < 1)).all():
            raise ValueError(f"A quantile's level must be strictly between 0 and 1; got {q}.")
        try:
            with unvalidated():
                return self.model.law(self._inputs(phi, rows), rows).icdf(level)
        except NotImplementedError:
            raise ValueError(
                f"Family '{self.family.name}' has no closed-form quantiles. These have: "
                f"{_WITH_QUANTILES}."
            ) from None

    def exceedance(self, phi: Tensor, rows: Rows, c: float | Tensor) -> Tensor:
        """P(Y > c), (..., n). For `binomial`, c is a number of successes."""
        self._refuse_quasi("exceedance probabilities")
        threshold = torch.as_tensor(c, dtype=phi.dtype, device=phi.device)
        if not threshold.isfinite().all():
            raise ValueError(f"An exceedance threshold must be finite; got {c}.")
        inputs, support = self._inputs(phi, rows), self.family.support
        law = self.model.law(inputs, rows)
        with unvalidated():
            if self.family.discrete and not self.family.choice:
                counts = torch.arange(max(math.floor(threshold.max()), 0) + 1).to(phi)
                counts = counts.view(-1, *[1] * inputs[0].ndim)
                counted = (counts <= threshold) & law.support.check(counts)
                return 1 - law.log_prob(counts).where(counted, -math.inf).exp().sum(0)
            # Beyond an open support the answer is 0 or 1, and the formula would be undefined.
            inside = support.contains(threshold) | support.closed
            try:
                survival = log_survival(law, threshold.where(inside, 0.5)).exp()
            except NotImplementedError:
                raise ValueError(
                    f"Family '{self.family.name}' has no closed-form exceedance probabilities. "
                    f"These have: the binary and count families, {_WITH_QUANTILES}."
                ) from None
        return survival.where(inside, (threshold <= support.lower).to(survival))

    def simulate(self, phi: Tensor, rows: Rows, seed: int) -> Tensor:
        """One outcome per row, (..., n). Fractional families draw 0 or 1; durations run in full."""
        with torch.no_grad(), seeded(seed, phi.device):
            return self.distribution(phi, rows).sample()

    def score(self, phi: Tensor, rows: Rows) -> Tensor:
        """The gradient of the loss in φ, (..., n, P)."""
        inputs = torch.broadcast_tensors(*self._inputs(phi, rows), rows.outcome)[:-1]
        gradient = row_gradients(lambda u: self.model.loss(u, rows), inputs)
        return self.model.layout.pull_gradient(gradient, rows)

    @torch.no_grad()
    def derivatives(self, phi: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """The loss (..., n), score (..., n, P) and observed Hessian (..., n, P, P), detached."""
        inputs = torch.broadcast_tensors(*self._inputs(phi, rows), rows.outcome)[:-1]
        loss, gradient, hessian = self.model.derivatives(inputs, rows, len(inputs))
        layout = self.model.layout
        return (loss, layout.pull_gradient(gradient, rows), layout.pull_hessian(hessian, rows))

    @torch.no_grad()
    def factored(self, phi: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The loss (n,) and score (n, P), and J and K, each (U, n, P), for U inputs.

        A row's Hessian is JᵀK, so their sum is one product and no row's need be built.
        """
        inputs = torch.broadcast_tensors(*self._inputs(phi, rows), rows.outcome)[:-1]
        loss, gradient, hessian = self.model.derivatives(inputs, rows, len(inputs))
        axes = torch.eye(len(inputs)).to(phi)[:, None].expand(-1, len(loss), -1)
        parts = gradient, axes, hessian.movedim(-2, 0)
        score, left, right = (self.model.layout.pull_gradient(each, rows) for each in parts)
        return loss, score, left, right

    @torch.no_grad()
    def index_derivatives(self, phi: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """The loss's gradient (n, U) and Hessian (n, U, U) in the U indices, and ∂index/∂θ.

        The last is (n, U, terms). The Hessian's negative eigenvalues are set to zero.
        """
        inputs = torch.broadcast_tensors(*self._inputs(phi, rows), rows.outcome)[:-1]
        count, layout = self.model.layout.index_count, self.model.layout
        _, gradient, hessian = self.model.derivatives(inputs, rows, count)
        axes = torch.eye(count).to(phi)[:, None].expand(-1, len(gradient), -1)
        jacobian = layout.pull_gradient(axes, rows).movedim(0, 1)
        if count == 1:
            return gradient, hessian.relu(), jacobian
        values, vectors = torch.linalg.eigh(hessian.nan_to_num(0.0))
        return gradient, vectors * values.relu()[:, None] @ vectors.mT, jacobian

    @torch.no_grad()
    def information(
        self,
        phi: Tensor,
        rows: Rows,
        seed: int,
        censoring: Rows | None = None,
        residuals: Tensor | None = None,
    ) -> Tensor | None:
        """E[Hessian | t], (..., n, P, P): free of the observed y and positive semi-definite.

        None where there is no law to average over: for a loss whose Hessian depends on y through
        more than its mean, and for a user's distribution that cannot be sampled.

        Args:
            seed: For the families whose expectation is simulated.
            censoring: Rows from which the law of censoring times is estimated; `rows` by default.
            residuals: From `residuals`. The `quantile` family needs their density at zero, and
                assumes normal noise without them. Other families ignore them.
        """
        inputs = self._inputs(phi, rows)
        censoring = rows if censoring is None else censoring
        try:
            with unvalidated(), seeded(seed, phi.device):
                if self._fits_quantile:
                    expected = quantile_information(self.model, inputs, rows, residuals)
                elif censoring.censored is not None and censoring.censored.any():
                    expected = censored_information(self.model, inputs, rows, censoring)
                else:
                    expected = expected_hessian(self.model, inputs, rows)
        except NotImplementedError:
            return None
        return self.model.layout.pull_hessian(expected, rows)

    def residuals(self, phi: Tensor, rows: Rows) -> Tensor | None:
        """(y − η)/scale at the observed t if `information` has a use for it, or else None."""
        if not self._fits_quantile:
            return None
        return ((rows.outcome - self.index(phi, rows)) / self.natural(phi)["scale"]).detach()

    def start(self, rows: Rows, weights: Tensor | None = None) -> Tensor:
        """A constant φ near the data, (P,), with zero slopes, computed from these rows alone."""
        return constant_start(self.model, rows, weights)

    @property
    def _fits_quantile(self) -> bool:
        return self.family.builtin and self.family.name == "quantile"

    def _inputs(self, phi: Tensor, rows: Rows) -> list[Tensor]:
        return self.model.layout.inputs(phi, rows)

    def _refuse_quasi(self, wanted: str) -> None:
        if self.quasi:
            raise ValueError(
                f"Family '{self.family.name}' is a quasi-likelihood here: it models only the "
                f"{self.centre}, so it has no {wanted}. Full distributions with them: "
                f"{_WITH_QUANTILES}."
            )
