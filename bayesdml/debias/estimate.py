"""`Debiased`: an estimate with its covariance, influence function and diagnostics."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import torch

from bayesdml._util.display import Displayed, Page
from bayesdml._util.runtime import frozen
from bayesdml._util.wording import listed
from bayesdml.core.problem import Problem
from bayesdml.debias import sampling
from bayesdml.debias.diagnostics import Diagnostics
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
        term_freedom: Degrees of freedom of each term's critical value.
        added_variance: What leverage, weak overlap, the variation between splits and doubt about
            the effect's shape add to the variance of each term's mean(ψ).
        unmodelled_variance: The part of each term's variance that no posterior draw has: where a
            step lies, and the shocks of a second kind of cluster.
        shared_shift: How far the corrections for confounding that both networks miss moved it.
        unanswered: For each term, None or why the data cannot bound it. Its estimate is then NaN,
            and its standard error and interval are infinite.
        limits: Under weak instruments, the Anderson–Rubin limits (2, R) that replace the usual
            ones; NaN for a term that keeps those. Where they are infinite, so is the error.
    """

    target: str
    terms: tuple[str, ...]
    scale: str
    level: float
    regime: Regime
    values: np.ndarray
    covariance_matrix: np.ndarray
    influence: np.ndarray
    term_freedom: np.ndarray
    added_variance: np.ndarray
    unmodelled_variance: np.ndarray
    shared_shift: np.ndarray
    unanswered: tuple[str | None, ...]
    diagnostics: Diagnostics
    _problem: Problem
    _split: Nuisances
    limits: np.ndarray | None = None

    @property
    def errors(self) -> np.ndarray:
        """The standard errors as an array, (R,)."""
        bounded = (
            self.answered if self.limits is None else self.answered & ~np.isinf(self.limits[0])
        )
        return np.where(bounded, np.sqrt(self.covariance_matrix.diagonal()), np.inf)

    @property
    def answered(self) -> np.ndarray:
        """Which terms have an estimate, (R,)."""
        return np.array([reason is None for reason in self.unanswered])

    @property
    def freedom(self) -> float:
        """The fewest degrees of freedom of any term."""
        return float(self.term_freedom[self.answered].min())

    @property
    def notes(self) -> list[str]:
        """Why any terms are not answered, and the checks that fired."""
        by_reason: dict[str, list[str]] = {}
        for term, reason in zip(self.terms, self.unanswered, strict=True):
            if reason:
                by_reason.setdefault(reason, []).append(term)
        refusals = [f"No bounds for {listed(terms)}. {why}" for why, terms in by_reason.items()]
        if self.limits is not None and not np.isnan(self.limits).all():
            refusals.append(
                "The instruments are weak, so the intervals are Anderson–Rubin sets"
                + ", and no finite one holds the effect" * bool(np.isinf(self.limits).any())
                + ". Quote the interval, not the estimate or its error; see first_stage()."
            )
        return [*refusals, *(finding.message for finding in self.diagnostics.findings)]

    @property
    def estimate(self) -> float | pd.Series:
        return self._by_term(self.values)

    @property
    def se(self) -> float | pd.Series:
        return self._by_term(self.errors)

    @property
    def interval(self) -> tuple[float | pd.Series, float | pd.Series]:
        reach = sampling.critical_value(self.term_freedom, self.level) * self.errors
        centre = np.nan_to_num(self.values)
        ends = np.array([centre - reach, centre + reach])
        if self.limits is not None:
            ends = np.where(np.isnan(self.limits), ends, self.limits)
        return self._by_term(ends[0]), self._by_term(ends[1])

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
        notes = [*self.notes, self.regime_note]
        table = self.to_frame().drop(columns=["target", "method"])
        return Page(f"Debiased {self.target}; {100 * self.level:g}% intervals", [table], notes)

    def _by_term(self, values: np.ndarray) -> float | pd.Series:
        return float(values[0]) if len(values) == 1 else pd.Series(values, self.terms, copy=True)

    def _by_row(self, values: np.ndarray, columns: tuple[str, ...]) -> pd.DataFrame:
        return pd.DataFrame(values, self._problem.data.index, list(columns), copy=True)
