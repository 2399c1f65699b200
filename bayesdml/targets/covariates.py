"""The covariates along which a target may be broken down."""

import numpy as np
import pandas as pd

from bayesdml._util.runtime import chunks
from bayesdml._util.wording import listed, unknown_column
from bayesdml.data import Dataset
from bayesdml.targets.question import Context

# Chance passes it less than once in a thousand fits, even with a dozen groups.
_RELATED_Z = 4.0


def covariate(data: Dataset, name: str) -> pd.Series:
    """A covariate by its column's name, or by that of a term computed from columns."""
    if not isinstance(name, str):
        raise TypeError(
            f"Name a covariate of the fit, or pass targets.bins of one; got {type(name).__name__}."
        )
    if name in data.sources or _is_absorbed(data, name):
        return data.columns[name]
    if name in data.covariates:
        return pd.Series(data.x[:, data.covariates.index(name)], data.index, name=name)
    why = (
        "The correction holds only for groups and curves that are functions of the covariates, so "
        "it must stand after the formula's '|'"
    )
    if not data.covariates:
        raise ValueError(f"{name!r} is not a covariate: this fit has none. {why}.")
    if name in data.columns or name in data.terms or name == data.outcome:
        raise ValueError(f"{name!r} is not a covariate. {why}: {listed(data.sources, 30)}.")
    raise ValueError(f"{unknown_column(name, list(data.sources))} {why}.")


def _is_absorbed(data: Dataset, name: str) -> bool:
    return bool(data.covariates) and any(name in each.labels for each in data.encoder.absorbed)


def numeric_covariate(data: Dataset, name: str) -> np.ndarray:
    column = covariate(data, name)
    if not is_numeric(column):
        raise ValueError(f"{name!r} is not numeric. Pass by={name!r} for its groups.")
    return column.to_numpy(dtype=float)


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def require_determined(data: Dataset, name: str, values: np.ndarray) -> None:
    """Refuse values (n,) finer than the formula's use of their column, as with I(age > 40)."""
    if name in data.covariates or _is_absorbed(data, name):
        return
    used = list(data.sources[name])
    seen = pd.util.hash_pandas_object(pd.DataFrame(data.x[:, used]), index=False).to_numpy()
    if pd.Series(values).groupby(seen).nunique().max() > 1:
        raise ValueError(
            f"The fit sees {name!r} only through {listed(data.covariates[i] for i in used)}, which "
            f"does not determine it. Name that term, or add {name!r} itself to the covariates."
        )


def require_unrelated(fitted: Context, columns: np.ndarray, argument: str) -> None:
    """Refuse columns (n, k) from outside the fit that say more about T than the covariates do.

    ψ's correction needs Λ(x)⁻¹·ℓ_θθ to average the identity at each of their values. Its entry for
    a slope against the intercept is the treatment's residual, in effect.
    """
    problem, inverse = fitted.problem, fitted.inverse_curvature
    if inverse is None:
        raise ValueError(
            f"{argument} varies by row, but this fit has no covariates, so its effects cannot. "
            "Name covariates after a '|' in the formula."
        )
    varying, likelihood = problem.wiring.varying, problem.likelihood
    slopes = [at for at, p in enumerate(varying) if p in likelihood.slopes and at > 0]
    residuals = inverse.new_empty(problem.n, len(slopes))
    for part in chunks(problem.n, len(likelihood.names) ** 2):
        hessian = likelihood.derivatives(fitted.state.phi[part], problem.rows.take(part))[2]
        residuals[part] = (inverse[part] @ hessian[:, varying, varying[0], None])[:, slopes, 0]
    share = problem.weights / problem.n
    for column in inverse.new_tensor(columns).T:
        parts = (share * (column - share @ column))[:, None] * (residuals - share @ residuals)
        if problem.cluster is not None:
            parts = parts.new_zeros(problem.n, len(slopes)).index_add_(0, problem.cluster, parts)
        z = (parts.sum(0) / parts.norm(dim=0)).nan_to_num(0.0).abs()
        if (
            slopes
            and float(column.std()) > 1e-9 * float(column.abs().max())
            and z.max() > _RELATED_Z
        ):
            raise ValueError(
                f"{argument} predicts the treatment beyond what the covariates do (z = "
                f"{z.max():.1f}), which would bias the answer. If it was fixed before treatment, "
                "add it to the covariates and refit. If it was not, it cannot be conditioned on."
            )


def regressors(data: Dataset, name: str) -> dict[str, np.ndarray]:
    """A numeric covariate itself, or a dummy for each level of a categorical one but the first."""
    column = covariate(data, name)
    codes, levels = pd.factorize(column, sort=True)
    require_determined(data, name, codes)
    if is_numeric(column):
        return {name: column.to_numpy(dtype=float)}
    return {f"{name}[{level}]": 1.0 * (codes == i) for i, level in enumerate(levels) if i}
