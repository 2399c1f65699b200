"""How far an omitted confounder could move an estimate.

For a linear functional of m = E[Y | T, X] with Riesz representer α, the bias is at most

    |ρ| · √(cf_y · cf_d/(1 − cf_d)) · σν,    σ² = E[(Y − m)²],    ν² = E[α²]

(Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long Story Short").
"""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
import torch
from scipy.optimize import brentq
from torch import Tensor

from bayesdml._util.display import Page
from bayesdml._util.runtime import frozen, isolated
from bayesdml._util.table import Tabular
from bayesdml.core.problem import Problem
from bayesdml.debias import sampling
from bayesdml.debias.influence import influence, row_jacobian
from bayesdml.estimand import Estimand, State, Target
from bayesdml.estimation import Estimator
from bayesdml.nuisance import Nuisances

_COLUMNS = (
    "estimate",
    "bound_lower",
    "bound_upper",
    "lower",
    "upper",
    "robustness_value",
    "robustness_value_interval",
)


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Tabular):
    """Bounds on a target under a confounder of stated strength. Arrays have one entry per term.

    Attributes:
        bound_lower, bound_upper: The estimate less and plus the largest bias.
        lower, upper: One-sided confidence limits of those bounds, each at `level`.
        robustness_value: The cf_y = cf_d at which a bound reaches `null`.
        robustness_value_interval: The cf_y = cf_d at which a confidence limit reaches it.
    """

    target: str
    terms: tuple[str, ...]
    scale: str
    cf_y: float
    cf_d: float
    rho: float
    level: float
    null: float
    estimate: np.ndarray
    bound_lower: np.ndarray
    bound_upper: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    robustness_value: np.ndarray
    robustness_value_interval: np.ndarray

    def to_frame(self) -> pd.DataFrame:
        numbers = {name: getattr(self, name) for name in _COLUMNS}
        labels = {"target": self.target, "term": self.terms}
        return pd.DataFrame({**labels, **numbers, "scale": self.scale})

    def _shown(self) -> pd.DataFrame:
        return self.to_frame()[["term", *_COLUMNS]]

    def _page(self) -> Page:
        title = (
            f"Sensitivity of '{self.target}' ({self.scale}) to an omitted confounder with "
            f"cf_y={self.cf_y:g}, cf_d={self.cf_d:g}, rho={self.rho:g}"
        )
        notes = [
            f"lower and upper are one-sided {100 * self.level:g}% limits of the bounds.",
            f"A robustness value is the cf_y = cf_d at which a bound, or its limit, reaches "
            f"{self.null:g}.",
        ]
        return Page(title, [self._shown()], notes)


def sensitivity(
    estimator: Estimator,
    target: Target,
    cf_y: float,
    cf_d: float,
    rho: float,
    level: float,
    null: float,
) -> Sensitivity:
    """Bound the bias from an omitted confounder; `Fit.sensitivity` describes the arguments."""
    _check_settings(cf_y, cf_d, rho, null)
    whole, estimator = estimator, estimator.answering(target)
    problem = estimator.problem
    with isolated():
        estimand = estimator.estimand(target)
        _check_theory(problem, estimand)
        found = whole.debias(target, level)
        scores = [_bias_scale(problem, split, estimand) for split in estimator.splits]
    scale_psi = torch.stack(scores).mean(0)
    # Each one-sided limit leaves 1 − level in its own tail.
    critical = sampling.critical_value(found.term_freedom, 2 * level - 1)
    strength = math.sqrt(cf_y * cf_d / (1 - cf_d))
    rows = []
    for r, estimate in enumerate(found.values):
        if not found.answered[r]:
            rows.append([np.nan] * len(_COLUMNS))
            continue
        pair = torch.stack([scale_psi.new_tensor(found.influence[:, r].copy()), scale_psi[:, r]], 1)
        covariance = frozen(sampling.covariance(problem, pair))
        bounds = _Bounds(
            estimate,
            float(problem.weights @ scale_psi[:, r]) / problem.n,
            covariance + np.diag([found.added_variance[r], 0.0]),
            abs(rho),
        )
        ends = [bounds.end(side * strength, side * z) for z in (0, critical[r]) for side in (-1, 1)]
        rows.append([estimate, *ends, *(bounds.robustness(null, z) for z in (0, critical[r]))])
    columns = frozen(torch.tensor(rows, dtype=torch.float64).T)
    return Sensitivity(
        found.target, found.terms, found.scale, cf_y, cf_d, rho, level, null, *columns
    )


@dataclass(frozen=True)
class _Bounds:
    """One term's estimate and σν, with their joint covariance (2, 2)."""

    estimate: float
    bias_scale: float
    covariance: np.ndarray
    rho: float

    def end(self, strength: float, errors: float) -> float:
        """The bound at a signed strength, moved by that many of its standard errors."""
        mix = np.array([1.0, self.rho * strength])
        spread = math.sqrt(max(mix @ self.covariance @ mix, 0.0))
        return self.estimate + mix[1] * self.bias_scale + errors * spread

    def robustness(self, null: float, errors: float) -> float:
        side = math.copysign(1.0, null - self.estimate)

        def gap(share: float) -> float:
            return side * (null - self.end(side * share / math.sqrt(1 - share), side * errors))

        most = 1 - 1e-12
        return 0.0 if gap(0.0) <= 0 else 1.0 if gap(most) > 0 else brentq(gap, 0.0, most)


def _bias_scale(problem: Problem, split: Nuisances, estimand: Estimand) -> Tensor:
    """The influence function (n, R) of σν, whose weighted mean estimates it.

    ν² is estimated by the mean of 2·H(α) − α², where H(α) is the target applied to α as if it
    were the regression. That is first-order free of errors in α.
    """
    found, share = influence(problem, split, estimand), problem.weights / problem.n
    jacobian = torch.autograd.functional.jacobian(estimand.values, share @ found.psi)
    size, likelihood, rows = len(problem.likelihood.terms), problem.likelihood, problem.rows
    representer = found.representer[:, :size] @ jacobian.T
    phi = split.phi.clone().requires_grad_()
    with torch.enable_grad():
        moments = estimand.moments(State(problem, phi, rows, slice(0, problem.n)))
        gradient = row_jacobian(moments, phi)[:, :size] @ jacobian.T

    alpha = _riesz(problem, split.phi, rows.t, representer)
    applied = (gradient * _as_parameters(problem, split.phi, representer)).sum(1)
    squares = (rows.outcome - likelihood.mean(split.phi, rows)).square()[:, None]
    # Under very poor overlap the debiased form can be negative, and the plain one stands in.
    debiased = 2 * applied - alpha.square()
    nu_psi = debiased.where(share @ debiased > 0, alpha.square())
    sigma2, nu2 = share @ squares, share @ nu_psi
    return (nu2 * squares + sigma2 * nu_psi) / (2 * (sigma2 * nu2).sqrt()).clamp(min=1e-300)


def _riesz(problem: Problem, phi: Tensor, t: Tensor, representer: Tensor) -> Tensor:
    """α(t, x), (n, R): the slope of ψ in y, which two outcomes give since the score is linear."""
    y, rows = problem.rows.outcome, problem.rows.at(t)
    low, high = (
        problem.likelihood.score(phi, replace(rows, y=end.expand_as(y))) for end in y.aminmax()
    )
    slope = (low - high)[:, None, : representer.shape[1]] / (y.max() - y.min())
    return (slope @ representer)[:, 0]


def _as_parameters(problem: Problem, phi: Tensor, representer: Tensor) -> Tensor:
    """The change in θ, (n, terms, R), that adds α to the mean outcome at every t."""
    likelihood = problem.likelihood
    if _is_linear(problem):
        return representer / likelihood.natural(phi)["scale"].square()[:, None, None]
    changes, (low, high) = [], problem.rows.t.aminmax()
    for value in (low, high):
        t, here = value.expand_as(problem.rows.t), phi.clone().requires_grad_()
        with torch.enable_grad():
            mean = likelihood.mean(here, problem.rows.at(t))
            per_index = row_jacobian(mean[:, None], here)[:, 0]
        changes.append(_riesz(problem, phi, t, representer) / per_index)
    slope = (changes[1] - changes[0]) / (high - low)
    return torch.stack([changes[0] - slope * low, slope], 1)


def _is_linear(problem: Problem) -> bool:
    family = problem.likelihood.family
    return family.builtin and family.name == "normal"


def _check_theory(problem: Problem, estimand: Estimand) -> None:
    """The bound needs a linear functional of a regression that is a least-squares projection."""
    family, rows, wiring = problem.likelihood.family, problem.rows, problem.wiring
    size = len(problem.likelihood.terms)
    all_vary = set(range(size)) <= set(wiring.varying)
    if _is_linear(problem):
        if estimand.linear_in is None:
            raise ValueError(
                f"Sensitivity bounds need a target that is linear in the mean outcome, which "
                f"'{estimand.name}' is not. Use 'slope', 'ate', 'att', 'ame' or targets.contrast."
            )
        if size in wiring.varying and not all_vary:
            raise ValueError(
                "Sensitivity bounds need least squares, but a scale that varies reweights the "
                "constant coefficients. Hold the scale constant."
            )
        return
    plain = rows.offset is None and rows.trials is None and rows.censored is None
    saturated = size == 2 and all_vary and len(rows.t.unique()) == 2
    if not (family.builtin and family.mean_only and plain and saturated) or family.choice:
        raise ValueError(
            f"Sensitivity bounds do not hold for family '{family.name}' on this fit. They need "
            "family='normal', or a mean model (logit, probit, fractional, poisson, negbin, gamma) "
            "with one two-valued treatment whose coefficients vary, and no offset or censoring."
        )
    if estimand.linear_in != "mean":
        raise ValueError(
            f"Sensitivity bounds need a target that is linear in the mean outcome, which "
            f"'{estimand.name}' is not under family '{family.name}'. Use 'ate' or 'att'."
        )


def _check_settings(cf_y: float, cf_d: float, rho: float, null: float) -> None:
    for name, value in {"cf_y": cf_y, "cf_d": cf_d, "rho": rho, "null": null}.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise ValueError(f"{name} must be a finite number; got {value!r}.")
    if not (0 <= cf_y < 1 and 0 <= cf_d < 1):
        raise ValueError(f"cf_y and cf_d are shares in [0, 1), such as 0.03; got {cf_y}, {cf_d}.")
    if abs(rho) > 1:
        raise ValueError(f"rho is a correlation between -1 and 1; got {rho}.")
