"""Outcome distributions that stay finite and twice differentiable far into their tails.

Beyond torch's interface, some offer:

- `log_survival(y)`: log P(Y > y), for censoring and exceedance probabilities.
- `quadrature()`: outcomes and weights, each (Q, *batch), that integrate smooth functions of Y.

A registered KL divergence gives a distribution its exact Fisher information.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import pyro.distributions as dist
import torch
from scipy.special import gammaincinv
from torch import Tensor
from torch.distributions import constraints, kl_divergence, register_kl
from torch.nn.functional import logsigmoid
from torch.special import log_ndtr, ndtri

from .numerics import gamma_log_survival, log1mexp, ndtr, normal_log_pdf, probability_nodes

Shape = Any  # torch accepts a Size, a tuple or a list


class Elementwise(dist.TorchDistribution):
    """A scalar distribution whose tensor parameters are broadcast and kept as attributes."""

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012 (torch declares it per instance)

    def __init__(self, **parameters: Tensor) -> None:
        values = torch.broadcast_tensors(*parameters.values())
        self.__dict__.update(zip(parameters, values, strict=True))
        self._like = values[0]
        super().__init__(values[0].shape, validate_args=False)

    def uniform(self, sample_shape: Shape) -> Tensor:
        """Draws from (0, 1); an exact 0 would map to the edge of the support."""
        draws = self._like.new_empty(self._extended_shape(sample_shape))
        return draws.uniform_(torch.finfo(draws.dtype).tiny, 1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with torch.no_grad():
            return self.icdf(self.uniform(sample_shape))


class Normal(dist.Normal):
    def log_survival(self, value: Tensor) -> Tensor:
        return log_ndtr((self.loc - value) / self.scale)


class Logistic(Elementwise):
    """Density σ(z)σ(−z)/s with z = (y − loc)/s."""

    support = constraints.real

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        super().__init__(loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    def log_prob(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        return 2 * logsigmoid(z) - z - self.scale.log()

    def log_survival(self, value: Tensor) -> Tensor:
        return logsigmoid((self.loc - value) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * value.logit()


class Gumbel(Elementwise):
    """Distribution function exp(−exp(−z)) with z = (y − loc)/s."""

    support = constraints.real

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        super().__init__(loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc + 0.5772156649015329 * self.scale  # Euler's constant

    def log_prob(self, value: Tensor) -> Tensor:
        minus_z = (self.loc - value) / self.scale
        return minus_z - minus_z.exp() - self.scale.log()

    def log_survival(self, value: Tensor) -> Tensor:
        return log1mexp(-((self.loc - value) / self.scale).exp())

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()


class StudentT(dist.StudentT):
    def quadrature(self) -> tuple[Tensor, Tensor]:
        """The trapezoid rule in asinh(z), where the polynomial tails decay exponentially."""
        grid = torch.linspace(-3.8, 3.8, 17, dtype=self.loc.dtype, device=self.loc.device)
        grid = grid.view(-1, *[1] * self.loc.ndim)
        log_weights = grid.cosh().log() - (self.df + 1) / 2 * (grid.sinh() ** 2 / self.df).log1p()
        return self.loc + self.scale * grid.sinh(), log_weights.softmax(0)


class ShiftedGamma(dist.TransformedDistribution):
    """`shift` plus a Gamma variable, with a support that says so."""

    def __init__(self, concentration: float, rate: float, shift: float) -> None:
        self.shift = shift
        super().__init__(
            dist.Gamma(concentration, rate), [dist.transforms.AffineTransform(shift, 1.0)]
        )

    @property
    def support(self) -> constraints.Constraint:
        return constraints.greater_than(self.shift)

    def expand(self, batch_shape: Shape, _instance: Any = None) -> ShiftedGamma:
        expanded = self._get_checked_instance(ShiftedGamma, _instance)
        expanded.shift = self.shift
        return super().expand(batch_shape, expanded)


class CensoredNormal(Elementwise):
    """A normal variable recorded as `lower` or `upper` when it falls beyond them (Tobin 1958)."""

    support = constraints.real

    def __init__(
        self, loc: Tensor, scale: Tensor, lower: float | None, upper: float | None
    ) -> None:
        super().__init__(loc=loc, scale=scale)
        self.lower, self.upper = lower, upper
        # Each limit, with the direction in which the latent variable passes it.
        self._limits = [(c, side) for c, side in ((lower, -1), (upper, 1)) if c is not None]

    def _overshoot(self, limit: float, side: int) -> Tensor:
        return side * (self.loc - limit) / self.scale

    @property
    def mean(self) -> Tensor:
        """loc + E(lower − Y*)₊ − E(Y* − upper)₊, where E(Z + z)₊ = zΦ(z) + φ(z)."""

        def excess(z: Tensor) -> Tensor:
            return self.scale * (z * ndtr(z) + normal_log_pdf(z).exp())

        # Starting from the lower limit keeps a mean just above it from cancelling to noise.
        mean = self.loc
        if self.lower is not None:
            mean = self.lower + excess(self._overshoot(self.lower, 1))
        if self.upper is not None:
            mean = mean - excess(self._overshoot(self.upper, 1))
        return mean

    def log_prob(self, value: Tensor) -> Tensor:
        result = normal_log_pdf((value - self.loc) / self.scale) - self.scale.log()
        for limit, side in self._limits:
            result = torch.where(value == limit, log_ndtr(self._overshoot(limit, side)), result)
        return result

    def log_survival(self, value: Tensor) -> Tensor:
        result = log_ndtr((self.loc - value) / self.scale)
        if self.lower is not None:
            result = torch.where(value < self.lower, 0.0, result)
        if self.upper is not None:
            result = torch.where(value >= self.upper, -math.inf, result)
        return result

    def icdf(self, value: Tensor) -> Tensor:
        return (self.loc + self.scale * ndtri(value)).clamp(self.lower, self.upper)

    def quadrature(self) -> tuple[Tensor, Tensor]:
        """Each limit with its exact mass, and a Gauss rule between them."""
        mass = {side: ndtr(self._overshoot(limit, side)) for limit, side in self._limits}
        between = (1 - sum(mass.values(), torch.zeros_like(self.loc))).relu()
        levels, weights = probability_nodes(self.loc, 7)
        inner = self.icdf(mass.get(-1, 0.0) + between * levels)
        limits = torch.stack([torch.full_like(self.loc, limit) for limit, _ in self._limits])
        masses = torch.stack(list(mass.values()))
        return torch.cat([inner, limits]), torch.cat([between * weights, masses])


class ExtendedLogF(Elementwise):
    """The density whose negative log is a smoothed check loss for the τ quantile.

    log p = (1 − τ)z − λ log(1 + exp(z/λ)) − log(λ s B(λ(1 − τ), λτ)) with z = (y − loc)/s
    (Fasiolo, Wood, Zaffran, Nedellec and Goude 2021). As λ → 0 it is the asymmetric Laplace.
    """

    support = constraints.real

    def __init__(self, loc: Tensor, scale: Tensor, tau: float, smoothing: float) -> None:
        super().__init__(loc=loc, scale=scale)
        self.tau, self.smoothing = tau, smoothing
        self._shapes = (smoothing * (1 - tau), smoothing * tau)

    @property
    def mean(self) -> Tensor:
        """The fitted quantile: this density is a criterion, and its own mean estimates nothing."""
        return self.loc

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self._shapes
        constant = math.log(a + b) + math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
        w = (value - self.loc) / (self.scale * self.smoothing)
        return a * w + self.smoothing * logsigmoid(-w) - self.scale.log() - constant

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        def log_gamma_draw(shape: float) -> Tensor:
            # G(a) = G(a + 1)·U^(1/a), taken in logs because small shapes underflow.
            uniform = self.uniform(sample_shape)
            boosted = dist.Gamma(torch.full_like(uniform, shape + 1), 1.0).sample()
            return boosted.log() + uniform.log() / shape

        a, b = self._shapes
        logit = log_gamma_draw(a) - log_gamma_draw(b)
        return (self.loc + self.scale * self.smoothing * logit).detach()


class Bernoulli(Elementwise):
    """y log F(η) + (1 − y) log F(−η) for a symmetric F. Any y in [0, 1] is scored."""

    support = constraints.boolean

    def __init__(self, eta: Tensor, log_cdf: Callable[[Tensor], Tensor]) -> None:
        super().__init__(eta=eta)
        self.log_cdf = log_cdf

    @property
    def mean(self) -> Tensor:
        return self.log_cdf(self.eta).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        return value * self.log_cdf(self.eta) + (1 - value) * self.log_cdf(-self.eta)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return (self.uniform(sample_shape) < self.mean).to(self.eta.dtype)


class Logit(Bernoulli):
    def __init__(self, eta: Tensor) -> None:
        super().__init__(eta, logsigmoid)

    @property
    def mean(self) -> Tensor:
        """Curves take it at every row, point and draw, and this is four times as fast."""
        return self.eta.sigmoid()


class Binomial(dist.Binomial):
    """torch's log density has a kink at logit 0, where its Hessian comes out as zero."""

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - value
        ways = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return ways + value * logsigmoid(self.logits) + failures * logsigmoid(-self.logits)


class Beta(Elementwise):
    """Beta(μφ, (1 − μ)φ) with μ = σ(η) (Ferrari and Cribari-Neto 2004).

    1 − μ is taken as σ(−η), which does not round to zero at large η.
    """

    support = constraints.unit_interval

    def __init__(self, eta: Tensor, precision: Tensor) -> None:
        super().__init__(eta=eta, precision=precision)
        self.a, self.b = (
            self.precision * self.eta.sigmoid(),
            self.precision * (-self.eta).sigmoid(),
        )

    @property
    def mean(self) -> Tensor:
        return self.eta.sigmoid()

    @property
    def variance(self) -> Tensor:
        return self.mean * (-self.eta).sigmoid() / (1 + self.precision)

    def log_density(self, log_y: Tensor, log_complement: Tensor) -> Tensor:
        """The log density, which is linear in log y and log(1 − y)."""
        log_beta = self.a.lgamma() + self.b.lgamma() - self.precision.lgamma()
        return (self.a - 1) * log_y + (self.b - 1) * log_complement - log_beta

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_density(value.log(), (-value).log1p())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return dist.Beta(self.a, self.b).sample(sample_shape)


@register_kl(Beta, Beta)
def _kl_beta(p: Beta, q: Beta) -> Tensor:
    total = p.precision.digamma()
    expected_logs = p.a.digamma() - total, p.b.digamma() - total
    return p.log_density(*expected_logs) - q.log_density(*expected_logs)


class InflatedBeta(Elementwise):
    """Masses at 0 and 1, with log odds `zero` and `one` against a Beta draw between them."""

    support = constraints.unit_interval

    def __init__(self, inner: Beta, zero: Tensor, one: Tensor) -> None:
        total = -logsigmoid(-zero)
        total = total - logsigmoid(total - one)  # log(1 + exp(zero) + exp(one))
        super().__init__(log_zero=zero - total, log_one=one - total, log_inner=-total)
        self.inner = inner

    @property
    def mean(self) -> Tensor:
        return self.log_one.exp() + self.log_inner.exp() * self.inner.mean

    def log_prob(self, value: Tensor) -> Tensor:
        at_end = (value == 0) | (value == 1)
        # The unused branch still gets a gradient, so it must be finite.
        between = self.log_inner + self.inner.log_prob(torch.where(at_end, 0.5, value))
        return torch.where(at_end, torch.where(value == 0, self.log_zero, self.log_one), between)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        uniform = self.uniform(sample_shape)
        draws = torch.where(uniform < self.log_zero.exp(), 0.0, self.inner.sample(sample_shape))
        return torch.where(1 - uniform < self.log_one.exp(), 1.0, draws)


@register_kl(InflatedBeta, InflatedBeta)
def _kl_inflated_beta(p: InflatedBeta, q: InflatedBeta) -> Tensor:
    return (
        p.log_zero.exp() * (p.log_zero - q.log_zero)
        + p.log_one.exp() * (p.log_one - q.log_one)
        + p.log_inner.exp() * (p.log_inner - q.log_inner + kl_divergence(p.inner, q.inner))
    )


class Kumaraswamy(Elementwise):
    """Density a·b·y^(a−1)(1 − y^a)^(b−1), with 1 − y^a kept in logs."""

    support = constraints.unit_interval

    def __init__(self, log_a: Tensor, b: Tensor) -> None:
        super().__init__(log_a=log_a, a=log_a.exp(), b=b)

    @property
    def mean(self) -> Tensor:
        """b·B(1 + 1/a, b)."""
        first = 1 + 1 / self.a
        return (first.lgamma() + (1 + self.b).lgamma() - (first + self.b).lgamma()).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        log_y = value.log()
        log_power = self.a * log_y
        return self.log_a + self.b.log() + log_power - log_y + (self.b - 1) * log1mexp(log_power)

    def log_survival(self, value: Tensor) -> Tensor:
        return self.b * log1mexp(self.a * value.log())

    def icdf(self, value: Tensor) -> Tensor:
        return (log1mexp((-value).log1p() / self.b) / self.a).exp()


class Poisson(Elementwise):
    """Poisson with mean exp(η). Any y ≥ 0 is scored."""

    support = constraints.nonnegative_integer

    def __init__(self, eta: Tensor) -> None:
        super().__init__(eta=eta)

    @property
    def mean(self) -> Tensor:
        return self.eta.exp()

    def log_prob(self, value: Tensor) -> Tensor:
        return value * self.eta - self.mean - (value + 1).lgamma()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return torch.poisson(self.mean.detach().expand(self._extended_shape(sample_shape)))


class ZeroInflatedPoisson(Elementwise):
    """A structural zero with log odds `zero`, or else a Poisson(exp η) draw (Lambert 1992)."""

    support = constraints.nonnegative_integer

    def __init__(self, eta: Tensor, zero: Tensor) -> None:
        super().__init__(eta=eta, zero=zero)
        self.count = Poisson(self.eta)
        self.log_active = logsigmoid(-self.zero)
        # log(σ(zero) + σ(−zero)·exp(−rate)), in a form whose Hessian never divides ∞ by ∞.
        self.log_zero = logsigmoid(self.zero) - logsigmoid(self.zero + self.count.mean)

    @property
    def mean(self) -> Tensor:
        return (self.log_active + self.eta).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.where(value == 0, self.log_zero, self.log_active + self.count.log_prob(value))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        active = self.uniform(sample_shape) < self.log_active.exp()
        return active * self.count.sample(sample_shape)


@register_kl(ZeroInflatedPoisson, ZeroInflatedPoisson)
def _kl_zero_inflated_poisson(p: ZeroInflatedPoisson, q: ZeroInflatedPoisson) -> Tensor:
    positive = -p.log_active.exp() * (-p.count.mean).expm1()
    return (
        p.log_zero.exp() * (p.log_zero - q.log_zero)
        + positive * (p.log_active - q.log_active - p.count.mean + q.count.mean)
        + p.mean * (p.eta - q.eta)
    )


class Gamma(dist.Gamma):
    def log_survival(self, value: Tensor) -> Tensor:
        return gamma_log_survival(self.concentration, self.rate * value)

    def icdf(self, value: Tensor) -> Tensor:
        shape, level = torch.broadcast_tensors(self.concentration, value)
        x = shape.new_tensor(gammaincinv(shape.numpy(force=True), level.numpy(force=True)))
        if torch.is_grad_enabled() and (shape.requires_grad or level.requires_grad):
            # Newton steps from the root do not move it, and two of them carry its derivatives.
            for _ in range(2):
                log_tail = gamma_log_survival(shape, x)
                log_hazard = (shape - 1) * x.log() - x - shape.lgamma() - log_tail
                x = x + (log_tail - (-level).log1p()) / log_hazard.exp()
        return x / self.rate


class HurdleGamma(Elementwise):
    """Zero with log odds `zero`, or else a Gamma draw with mean exp(η) and shape `power`."""

    support = constraints.nonnegative

    def __init__(self, eta: Tensor, power: Tensor, zero: Tensor) -> None:
        super().__init__(eta=eta, power=power, zero=zero)
        self.amount = Gamma(self.power, self.power * (-self.eta).exp())
        self.log_zero, self.log_active = logsigmoid(self.zero), logsigmoid(-self.zero)

    @property
    def mean(self) -> Tensor:
        return (self.log_active + self.eta).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        # The unused branch still gets a gradient, so it must be finite.
        positive = self.log_active + self.amount.log_prob(value.where(value > 0, 1.0))
        return torch.where(value == 0, self.log_zero, positive)

    def log_survival(self, value: Tensor) -> Tensor:
        tail = self.amount.log_survival(value.where(value > 0, 1.0)).where(value > 0, 0.0)
        return (self.log_active + tail).where(value >= 0, 0.0)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        active = self.uniform(sample_shape) < self.log_active.exp()
        return active * self.amount.sample(sample_shape)


@register_kl(HurdleGamma, HurdleGamma)
def _kl_hurdle(p: HurdleGamma, q: HurdleGamma) -> Tensor:
    amounts = p.log_active - q.log_active + kl_divergence(p.amount, q.amount)
    return p.log_zero.exp() * (p.log_zero - q.log_zero) + p.log_active.exp() * amounts


class LogNormal(dist.LogNormal):
    def log_survival(self, value: Tensor) -> Tensor:
        return log_ndtr((self.loc - value.log()) / self.scale)


class Weibull(Elementwise):
    """Survival function exp(−(y/λ)^k) with λ = exp(η)."""

    support = constraints.positive

    def __init__(self, eta: Tensor, power: Tensor) -> None:
        super().__init__(eta=eta, power=power)

    @property
    def mean(self) -> Tensor:
        return (self.eta + (1 + 1 / self.power).lgamma()).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        log_y = value.log()
        z = self.power * (log_y - self.eta)
        return self.power.log() - log_y + z - z.exp()

    def log_survival(self, value: Tensor) -> Tensor:
        return -(self.power * (value.log() - self.eta)).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return (self.eta + (-(-value).log1p()).log() / self.power).exp()


class Choice(dist.Categorical):
    """A categorical distribution whose mean is the vector of shares."""

    @property
    def mean(self) -> Tensor:
        return self.probs


class Levels(Choice):
    """One of K levels, from their log shares (..., K)."""

    def __init__(self, log_shares: Tensor) -> None:
        super().__init__(logits=log_shares)


@register_kl(Levels, Levels)
def _kl_levels(p: Levels, q: Levels) -> Tensor:
    """torch's formula is infinite where a share rounds to zero."""
    return (p.probs * (p.logits - q.logits)).sum(-1)


def ordered_log_shares(eta: Tensor, gaps: Sequence[Tensor]) -> Tensor:
    """log(σ(η − cₖ₋₁) − σ(η − cₖ)), (..., K), from the K − 2 gaps between the cuts.

    σ(a) − σ(b) = σ(a)σ(−b)(1 − exp(b − a)), which does not cancel in the tails.
    """
    shares = [logsigmoid(-eta)]
    for gap in gaps:
        shares.append(logsigmoid(eta) + logsigmoid(gap - eta) + log1mexp(-gap))
        eta = eta - gap
    return torch.stack(torch.broadcast_tensors(*shares, logsigmoid(eta)), -1)
