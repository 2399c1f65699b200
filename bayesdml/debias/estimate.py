"""The debiased estimate: mean(ψ) with its covariance, over one or more splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml._util.display import Displayed, Page
from bayesdml._util.runtime import frozen
from bayesdml.core.problem import Problem
from bayesdml.debias import sampling
from bayesdml.debias.diagnostics import Diagnostics, diagnose
from bayesdml.debias.influence import Influence, influence
from bayesdml.debias.overlap import assess_overlap
from bayesdml.estimand import Estimand
from bayesdml.nuisance import Nuisances

Regime = Literal["A", "B", "C"]
_REGIMES = {
    "A": "the treatment's distribution is known, so Λ is computed from it",
    "B": "the Hessian is free of θ, so Λ needs only the treatment's moments given X",
    "C": "the Hessian depends on θ, so Λ is estimated",
}


@dataclass(frozen=True, eq=False, repr=False)
class Debiased(Displayed):
    """A Farrell–Liang–Misra estimate.

    `estimate`, `se` and the ends of `interval` are floats for a target with one term, and Series
    by term otherwise; `psi` is then a Series or a DataFrame. With `repeats`, `psi` is the mean
    over splits and the other per-row values come from the first.

    Attributes:
        regime: "A" if T's law was given, "B" if the Hessian is free of θ, else "C".
        values, covariance_matrix, influence: The estimates (R,), their covariance (R, R) and ψ
            (n, R) as arrays.
        freedom: Degrees of freedom of the critical value; infinite without clusters.
        added_variance: The part of each term's variance that weak overlap and the variation
            between splits add to that of mean(ψ).
    """

    target: str
    terms: tuple[str, ...]
    scale: str
    level: float
    regime: Regime
    values: np.ndarray
    covariance_matrix: np.ndarray
    influence: np.ndarray
    freedom: float
    added_variance: np.ndarray
    diagnostics: Diagnostics
    _problem: Problem
    _split: Nuisances

    @property
    def errors(self) -> np.ndarray:
        """The standard errors as an array, (R,)."""
        return np.sqrt(self.covariance_matrix.diagonal())

    @property
    def estimate(self) -> float | pd.Series:
        return self._by_term(self.values)

    @property
    def se(self) -> float | pd.Series:
        return self._by_term(self.errors)

    @property
    def interval(self) -> tuple[float | pd.Series, float | pd.Series]:
        reach = sampling.critical_value(self.freedom, self.level) * self.errors
        return self._by_term(self.values - reach), self._by_term(self.values + reach)

    @property
    def covariance(self) -> pd.DataFrame:
        return pd.DataFrame(self.covariance_matrix, self.terms, self.terms, copy=True)

    @property
    def psi(self) -> pd.Series | pd.DataFrame:
        """The influence function, whose weighted mean is the estimate."""
        return self._by_row(self.influence, self.terms).squeeze("columns")

    @property
    def theta(self) -> pd.DataFrame:
        """θ(x) of each row, from the network that never saw it."""
        theta = frozen(self._problem.theta(self._split.phi))
        return self._by_row(theta, self._problem.likelihood.terms)

    @property
    def fold(self) -> pd.Series:
        return self._by_row(frozen(self._split.fold), ("fold",))["fold"]

    @property
    def Lambda(self) -> np.ndarray:
        """Λ(x) of the varying parameters in the data's units, (n, V, V), before the floor.

        With constant coefficients it is their mean Hessian, the same for every row.
        """
        problem, curvature = self._problem, self._split.curvature
        among = problem.wiring.varying or problem.wiring.constant
        matrix = curvature.raw if curvature else torch.linalg.pinv(self._split.constant_inverse)
        back = torch.linalg.inv(problem.to_raw[among][:, among])
        return frozen((back.T @ matrix @ back).expand(problem.n, -1, -1))

    @property
    def min_eigenvalue(self) -> float:
        """The smallest eigenvalue of any row's `Lambda`."""
        matrices = self.Lambda if self._split.curvature else self.Lambda[:1]
        return float(np.linalg.eigvalsh(matrices).min())

    @property
    def regime_note(self) -> str:
        if not self._problem.wiring.varying:
            return "The coefficients are constant, so the debiased interval is the sandwich one."
        return f"Regime {self.regime}: {_REGIMES[self.regime]}."

    def to_frame(self) -> pd.DataFrame:
        lower, upper = (np.ravel(end) for end in self.interval)
        labels = {"target": self.target, "term": self.terms, "method": "debiased"}
        numbers = {"estimate": self.values, "se": self.errors, "lower": lower, "upper": upper}
        return pd.DataFrame({**labels, **numbers, "scale": self.scale})

    def _page(self) -> Page:
        notes = [*(finding.message for finding in self.diagnostics.findings), self.regime_note]
        table = self.to_frame().drop(columns=["target", "method"])
        return Page(f"Debiased {self.target}; {100 * self.level:g}% intervals", [table], notes)

    def _by_term(self, values: np.ndarray) -> float | pd.Series:
        return float(values[0]) if len(values) == 1 else pd.Series(values, self.terms, copy=True)

    def _by_row(self, values: np.ndarray, columns: tuple[str, ...]) -> pd.DataFrame:
        return pd.DataFrame(values, self._problem.data.index, list(columns), copy=True)


def debias(
    problem: Problem, splits: Sequence[Nuisances], estimand: Estimand, level: float, known: bool
) -> tuple[Debiased, Tensor]:
    """The estimate, and the representer a (n, P, M) averaged over the splits."""
    # A guard often has its target's moments, which are the costly part.
    known_moments: dict[object, list[Influence]] = {}

    def estimated(wanted: Estimand) -> Debiased:
        for guard in wanted.guards:
            vetted = estimated(guard.estimand)
            for term, value, error in zip(vetted.terms, vetted.values, vetted.errors, strict=True):
                if abs(value) <= guard.margin * error:
                    raise ValueError(
                        f"Target '{wanted.name}' is ill-defined on this fit: '{term}' is "
                        f"{value:.3g} (standard error {error:.2g}). {guard.reason}"
                    )
        if wanted.moments not in known_moments:
            known_moments[wanted.moments] = [influence(problem, each, wanted) for each in splits]
        return _over_splits(problem, splits, known_moments[wanted.moments], wanted, level, known)

    result = estimated(estimand)
    representer, *others = (each.representer for each in known_moments[estimand.moments])
    for other in others:
        representer += other
    return result, representer.div_(len(splits))


def _over_splits(
    problem: Problem,
    splits: Sequence[Nuisances],
    found: Sequence[Influence],
    estimand: Estimand,
    level: float,
    known: bool,
) -> Debiased:
    """The mean of the splits' estimates, with the mean of their covariances plus that between them.

    See Chernozhukov et al. (2018), section 3.4.
    """
    results = [_delta_method(problem, each, estimand) for each in found]
    psis, plug_ins, jacobians = (torch.stack(each) for each in zip(*results, strict=True))
    overlap = assess_overlap(problem, splits, found, list(jacobians), estimand.name)
    estimates = problem.weights @ psis / problem.n
    between = estimates - estimates.mean(0)
    added = between.T @ between / len(splits) + overlap.variance.diag()
    within = torch.stack([sampling.covariance(problem, psi) for psi in psis]).mean(0)
    covariance, psi = within + added, psis.mean(0)
    se = covariance.diagonal().sqrt()
    return Debiased(
        estimand.name,
        estimand.terms,
        estimand.scale,
        level,
        "A" if known else "B" if problem.likelihood.theta_free_hessian else "C",
        frozen(estimates.mean(0)),
        frozen(covariance),
        frozen(psi),
        sampling.degrees_of_freedom(problem),
        frozen(added.diagonal()),
        diagnose(problem, splits[0], estimand, psi, plug_ins.mean(0), se, overlap.share),
        problem,
        splits[0],
    )


def _delta_method(
    problem: Problem, found: Influence, estimand: Estimand
) -> tuple[Tensor, Tensor, Tensor]:
    """The terms' ψ (n, R) and plug-in (R,), and their derivatives in the moments' means (R, M)."""
    share = problem.weights / problem.n
    means, psi = share @ found.psi, found.psi
    jacobian = torch.eye(len(means)).to(means)
    if estimand.finish is not None:
        jacobian = torch.autograd.functional.jacobian(estimand.finish, means)
        psi = estimand.finish(means) + (psi - means) @ jacobian.T
        if not psi.isfinite().all():
            raise ValueError(f"Target '{estimand.name}' is not finite on this fit.")
    return psi, estimand.values(share @ found.plug_in), jacobian
