"""A test of whether an effect is the same at all values of the covariates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats
from torch import Tensor

from bayesdml._util.display import Displayed, Page
from bayesdml._util.wording import listed
from bayesdml.data import Dataset
from bayesdml.debias.sampling import degrees_of_freedom
from bayesdml.estimand import Estimand, State, Subject, Target
from bayesdml.estimation import Estimator
from bayesdml.targets import Wanted, outcomes
from bayesdml.targets.covariates import regressors
from bayesdml.targets.names import as_target
from bayesdml.targets.projections import row_average
from bayesdml.targets.question import Context


@dataclass(frozen=True, repr=False)
class HeterogeneityTest(Displayed):
    """A Wald test that the effect is uncorrelated with smooth functions of the covariates.

    Attributes:
        statistic: The Wald statistic, about χ²(df) under the null.
        p_value: From Hotelling's F, which allows for the estimated covariance and few clusters.
    """

    target: str
    covariates: tuple[str, ...]
    statistic: float
    df: int
    p_value: float

    def _page(self) -> Page:
        title = f"Test of no heterogeneity in '{self.target}' along {listed(self.covariates)}"
        numbers = {"statistic": [self.statistic], "df": [self.df], "p_value": [self.p_value]}
        note = "It looks for a trend or a U-shape in each covariate, not for pure interactions."
        return Page(title, [pd.DataFrame(numbers)], [note])


@dataclass(frozen=True)
class _Covariances(Target):
    """Cov(H, b) for each term of H that can vary, and each column b of `basis` (n, K)."""

    target: Wanted
    basis: Tensor

    @property
    def subjects(self) -> frozenset[Subject]:
        return as_target(self.target).subjects

    def estimand(self, state: State, inverse_curvature: Tensor | None) -> Estimand:
        fitted = Context(state, inverse_curvature)
        whole = row_average(fitted, self.target, "heterogeneity_test")
        constant, size = fitted.constant_terms(whole), self.basis.shape[1]
        live = [i for i, term in enumerate(whole.terms) if term not in constant]
        if not live:
            raise ValueError(
                f"The model holds '{whole.name}' constant, so there is nothing to test."
            )

        def moments(rows: State) -> Tensor:
            values, basis = whole.moments(rows)[..., live], self.basis[rows.part]
            return outcomes.join([values, basis, outcomes.outer(values, basis)])

        def finish(means: Tensor) -> Tensor:
            values, basis, products = means.split([len(live), size, len(live) * size], -1)
            return products - outcomes.outer(values, basis)

        terms = tuple(f"{whole.terms[i]} × {k}" for i in live for k in range(size))
        return replace(whole, terms=terms, moments=moments, finish=finish, grid=None)


def heterogeneity_test(
    estimator: Estimator, target: Wanted, covariates: str | Sequence[str] | None
) -> HeterogeneityTest:
    """Test that E[H | X] is constant, against trends and U-shapes in each covariate.

    The debiased covariances of H with the covariates' ranks and squared ranks are tested jointly.
    Ranks keep a skewed covariate's tail from deciding the result.
    """
    problem, data = estimator.problem, estimator.problem.data
    if not problem.wiring.varying:
        raise ValueError("Every coefficient of this fit is constant. Add covariates after a '|'.")
    if covariates is None:
        names = tuple(data.sources)
    else:
        names = (covariates,) if isinstance(covariates, str) else tuple(covariates)
    basis = problem.weights.new_tensor(_rank_basis(data, None if covariates is None else names))
    found = estimator.debias(_Covariances(target, basis), 0.95)
    if not found.answered.all():
        raise ValueError(next(filter(None, found.unanswered)))
    size, errors = basis.shape[1], found.errors
    correlation = found.covariance_matrix / np.outer(errors, errors)
    values, vectors = np.linalg.eigh(correlation)
    kept = values > 1e-9 * values[-1]
    statistic = float(((found.values / errors) @ vectors[:, kept]) ** 2 @ (1 / values[kept]))
    df = int(kept.sum())
    freedom = min(degrees_of_freedom(problem), problem.n - 1)
    if freedom < 2 * max(df, size):
        raise ValueError(
            f"Testing {max(df, size)} directions needs twice as many independent rows or clusters, "
            f"and these data count as {freedom + 1:.0f}. Name fewer covariates."
        )
    residual = freedom - df + 1
    p_value = float(stats.f.sf(statistic * residual / (freedom * df), df, residual))
    return HeterogeneityTest(found.target, names, statistic, df, p_value)


def _rank_basis(data: Dataset, names: tuple[str, ...] | None) -> np.ndarray:
    """Orthonormal columns (n, K) that span each covariate's centred rank and its square."""
    if names == ():
        raise ValueError("covariates= is empty. Name at least one, or leave it out for all.")
    columns = (
        data.x.T if names is None else [c for n in names for c in regressors(data, n).values()]
    )
    ranks = np.column_stack([stats.rankdata(column) / len(column) for column in columns])
    powers = np.column_stack([ranks, ranks**2])
    vectors, lengths, _ = np.linalg.svd(powers - powers.mean(0), full_matrices=False)
    return vectors[:, lengths > 1e-8 * lengths[0]] * math.sqrt(len(ranks))
