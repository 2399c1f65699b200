"""The built-in families, each one Pyro function of the index η = α(X) + β(X)·T.

`spread` is the outcome's standard deviation. It enters priors only, so that they follow y's units.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import pyro
import pyro.distributions as dist
from pyro.distributions import Distribution
from torch import Tensor
from torch.nn.functional import pad
from torch.special import log_ndtr

from . import distributions as safe
from .family import LATENT_OUTCOME, LOG_MEAN, LOG_MEAN_ABOVE_ZERO, LOG_SCALE, OUTCOME, builtin
from .support import BINARY, COUNT, NON_NEGATIVE, OPEN_UNIT, POSITIVE, REAL, UNIT, Support

# Real outcomes


@builtin(REAL, OUTCOME, mean_only=True)
def normal(eta: Tensor, spread: Tensor) -> Distribution:
    """y ~ Normal(η, scale)."""
    scale = pyro.sample("scale", dist.HalfNormal(2.5 * spread))
    return safe.Normal(eta, scale)


@builtin(REAL, OUTCOME)
def student_t(eta: Tensor, spread: Tensor) -> Distribution:
    """y = η + scale·t(df). df stays above 2, so that the variance exists."""
    scale = pyro.sample("scale", dist.HalfNormal(2.5 * spread))
    df = pyro.sample("df", safe.ShiftedGamma(2.0, 0.1, shift=2.0))
    return safe.StudentT(df, eta, scale)


@builtin(REAL, OUTCOME)
def logistic_noise(eta: Tensor, spread: Tensor) -> Distribution:
    """y ~ Logistic(η, scale), with variance scale²π²/3."""
    scale = pyro.sample("scale", dist.HalfNormal(2.5 * spread))
    return safe.Logistic(eta, scale)


@builtin(REAL, OUTCOME)
def gumbel(eta: Tensor, spread: Tensor) -> Distribution:
    """y ~ Gumbel(η, scale), for maxima. The mode is η and the mean η + 0.5772·scale."""
    scale = pyro.sample("scale", dist.HalfNormal(2.5 * spread))
    return safe.Gumbel(eta, scale)


def _between_limits(lower: float | None, upper: float | None) -> Support:
    low, high = (-math.inf if lower is None else lower, math.inf if upper is None else upper)
    if not low < high:
        raise ValueError(f"Family 'tobit' needs lower < upper; got {lower} and {upper}.")
    if math.isinf(low) and math.isinf(high):
        raise ValueError("Family 'tobit' needs a lower or an upper limit; with none use 'normal'.")
    limits = f"[{low:g}, {high:g}], which families.tobit(lower=, upper=) sets"
    return Support(f"outcomes within its limits {limits}", low, high)


@builtin(_between_limits, LATENT_OUTCOME)
def tobit(
    eta: Tensor, spread: Tensor, *, lower: float | None = 0.0, upper: float | None = None
) -> Distribution:
    """Normal(η, scale), recorded as the limit when beyond it. None removes a limit."""
    # Censoring hides much of the latent spread, hence the wider prior.
    scale = pyro.sample("scale", dist.HalfNormal(10 * spread))
    return safe.CensoredNormal(eta, scale, lower, upper)


def _any_real(tau: float | None, smoothing: float | None) -> Support:
    if tau is None or not 0 < tau < 1:
        raise ValueError(f"Family 'quantile' needs tau strictly between 0 and 1; got {tau}.")
    if smoothing is not None and not 0 < smoothing < math.inf:
        raise ValueError(f"Family 'quantile' needs a positive smoothing; got {smoothing}.")
    return REAL


@builtin(_any_real, OUTCOME, quasi=True, centre="{tau:g} quantile")
def quantile(
    eta: Tensor, spread: Tensor, *, tau: float = 0.5, smoothing: float | None = None
) -> Distribution:
    """η is the τ quantile, fitted by a smoothed check loss. `bind` sets a missing smoothing."""
    assert smoothing is not None
    scale = pyro.sample("scale", dist.HalfNormal(spread))
    return safe.ExtendedLogF(eta, scale, tau, smoothing)


def quantile_smoothing(tau: float, n: int) -> float:
    """λ = 0.8·n^(−1/3)/φ(z_τ).

    Under normal noise the fitted scale is sd·φ(z_τ), so the bandwidth λ·scale is
    0.8·sd·n^(−1/3). The smoothing bias, of order n^(−2/3), then vanishes faster than the error.
    """
    standard = NormalDist()
    return 0.8 * n ** (-1 / 3) / standard.pdf(standard.inv_cdf(tau))


def outlier_proof_scale(tau: float, y: Tensor) -> dict[str, float]:
    """A scale to hold fixed if a few outcomes would set it, and with it the bandwidth."""
    distances = (y - y.median()).abs()
    usual = float(distances.clamp(max=distances.kthvalue(1 + len(y) * 9 // 10).values).mean())
    if not 0 < 3 * usual < distances.mean():
        return {}
    standard = NormalDist()
    return {"scale": usual * standard.pdf(standard.inv_cdf(tau)) / (2 * standard.pdf(0))}


# Binary outcomes


@builtin(BINARY, "log odds", mean_only=True, affine=True, discrete=True, centre="probability")
def logit(eta: Tensor) -> Distribution:
    """P(y = 1) = σ(η)."""
    return safe.Logit(eta)


@builtin(BINARY, "probit index", mean_only=True, affine=True, discrete=True, centre="probability")
def probit(eta: Tensor) -> Distribution:
    """P(y = 1) = Φ(η)."""
    return safe.Bernoulli(eta, log_ndtr)


@builtin(COUNT, "log odds", mean_only=True, affine=True, discrete=True, centre="proportion")
def binomial(eta: Tensor, trials: Tensor) -> Distribution:
    """y successes out of `trials`, each with probability σ(η)."""
    return safe.Binomial(trials, logits=eta)


# Fractions


@builtin(UNIT, "log odds", quasi=True, mean_only=True, affine=True)
def fractional_logit(eta: Tensor) -> Distribution:
    """E[y] = σ(η) on [0, 1], by the Bernoulli criterion (Papke and Wooldridge 1996)."""
    return safe.Logit(eta)


@builtin(UNIT, "probit index", quasi=True, mean_only=True, affine=True)
def fractional_probit(eta: Tensor) -> Distribution:
    """E[y] = Φ(η) on [0, 1], by the Bernoulli criterion."""
    return safe.Bernoulli(eta, log_ndtr)


@builtin(OPEN_UNIT, "log odds")
def beta(eta: Tensor) -> Distribution:
    """Beta with mean μ = σ(η) and variance μ(1 − μ)/(1 + precision)."""
    precision = pyro.sample("precision", dist.LogNormal(2.0, 2.0))
    return safe.Beta(eta, precision)


@builtin(OPEN_UNIT, "log shape a")
def kumaraswamy(eta: Tensor) -> Distribution:
    """Density a·b·y^(a−1)(1 − y^a)^(b−1) with a = exp(η)."""
    b = pyro.sample("b", dist.LogNormal(1.0, 2.0))
    return safe.Kumaraswamy(eta, b)


@builtin(UNIT, "log odds")
def zero_one_inflated_beta(eta: Tensor, zero: Tensor, one: Tensor) -> Distribution:
    """`beta` inside (0, 1); `zero` and `one` are the log odds of each end against the inside."""
    precision = pyro.sample("precision", dist.LogNormal(2.0, 2.0))
    return safe.InflatedBeta(safe.Beta(eta, precision), zero, one)


# Counts


@builtin(NON_NEGATIVE, LOG_MEAN, mean_only=True, affine=True, discrete=True)
def poisson(eta: Tensor) -> Distribution:
    """Mean exp(η). With outcomes that are not whole numbers it is a quasi-likelihood."""
    return safe.Poisson(eta)


@builtin(COUNT, LOG_MEAN, mean_only=True, affine=True, discrete=True)
def negbin(eta: Tensor) -> Distribution:
    """Negative binomial with mean μ = exp(η) and variance μ + μ²/size."""
    size = pyro.sample("size", dist.LogNormal(1.0, 2.0))
    return dist.NegativeBinomial(size, logits=eta - size.log())


@builtin(COUNT, LOG_MEAN, discrete=True)
def zip(eta: Tensor, zero: Tensor) -> Distribution:
    """A structural zero with probability σ(zero), or else Poisson with mean exp(η)."""
    return safe.ZeroInflatedPoisson(eta, zero)


# Positive amounts and durations


@builtin(POSITIVE, LOG_MEAN, mean_only=True)
def gamma(eta: Tensor) -> Distribution:
    """Gamma with mean μ = exp(η) and variance μ²/shape."""
    shape = pyro.sample("shape", dist.LogNormal(0.5, 2.0))
    return safe.Gamma(shape, shape * (-eta).exp())


@builtin(POSITIVE, LOG_SCALE)
def lognormal(eta: Tensor) -> Distribution:
    """log y ~ Normal(η, scale)."""
    scale = pyro.sample("scale", dist.HalfNormal(2.5))
    return safe.LogNormal(eta, scale)


@builtin(POSITIVE, LOG_SCALE)
def weibull(eta: Tensor) -> Distribution:
    """P(Y > y) = exp(−(y/exp η)^shape), an accelerated failure time model."""
    shape = pyro.sample("shape", dist.LogNormal(0.0, 1.5))
    return safe.Weibull(eta, shape)


@builtin(NON_NEGATIVE, LOG_MEAN_ABOVE_ZERO)
def hurdle(eta: Tensor, zero: Tensor) -> Distribution:
    """Zero with probability σ(zero), or else `gamma` with mean exp(η) (Cragg 1971)."""
    shape = pyro.sample("shape", dist.LogNormal(0.5, 2.0))
    return safe.HurdleGamma(eta, shape, zero)


# Levels and choices


@builtin(
    COUNT,
    "log odds against the base",
    mean_only=True,
    discrete=True,
    centre="share",
    per_level=True,
)
def categorical(eta: Tensor) -> Distribution:
    """Multinomial logit: shares ∝ exp(ηₖ), with an index for each level and 0 for the base."""
    return safe.Levels(pad(eta, (1, 0)).log_softmax(-1))


@builtin(lambda levels: COUNT, "log odds of a higher level", discrete=True, centre="share")
def ordinal(eta: Tensor, *, levels: float | None = None) -> Distribution:
    """P(y > k) = σ(η − cₖ), with c₀ = 0 and gaps between the cuts. `bind` counts the levels."""
    assert levels is not None
    gaps = [pyro.sample(f"gap{k}", dist.LogNormal(0.0, 1.0)) for k in range(1, int(levels) - 1)]
    return safe.Levels(safe.ordered_log_shares(eta, gaps))


@builtin(COUNT, "utility", mean_only=True, affine=True, discrete=True, choice=True, centre="share")
def multinomial(eta: Tensor, available: Tensor) -> Distribution:
    """Conditional logit: shares ∝ exp(ηⱼ) over the available alternatives (McFadden 1974)."""
    return safe.Choice(logits=eta.masked_fill(~available, -math.inf))
