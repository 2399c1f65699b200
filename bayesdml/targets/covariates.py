"""The covariates along which a target may be broken down."""

import numpy as np
import pandas as pd

from bayesdml._util.wording import listed, unknown_column
from bayesdml.data import Dataset


def covariate(data: Dataset, name: str) -> pd.Series:
    """A covariate by its column's name, or by that of a term computed from columns."""
    if not isinstance(name, str):
        raise TypeError(
            f"Name a covariate of the fit, or pass targets.bins of one; got {type(name).__name__}."
        )
    if name in data.sources:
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


def numeric_covariate(data: Dataset, name: str) -> np.ndarray:
    column = covariate(data, name)
    if not is_numeric(column):
        raise ValueError(f"{name!r} is not numeric. Pass by={name!r} for its groups.")
    return column.to_numpy(dtype=float)


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def require_determined(data: Dataset, name: str, values: np.ndarray) -> None:
    """Refuse values (n,) finer than the formula's use of their column, as with I(age > 40)."""
    if name in data.covariates:
        return
    used = list(data.sources[name])
    seen = pd.util.hash_pandas_object(pd.DataFrame(data.x[:, used]), index=False).to_numpy()
    if pd.Series(values).groupby(seen).nunique().max() > 1:
        raise ValueError(
            f"The fit sees {name!r} only through {listed(data.covariates[i] for i in used)}, which "
            f"does not determine it. Name that term, or add {name!r} itself to the covariates."
        )


def regressors(data: Dataset, name: str) -> dict[str, np.ndarray]:
    """A numeric covariate itself, or a dummy for each level of a categorical one but the first."""
    column = covariate(data, name)
    codes, levels = pd.factorize(column, sort=True)
    require_determined(data, name, codes)
    if is_numeric(column):
        return {name: column.to_numpy(dtype=float)}
    return {f"{name}[{level}]": 1.0 * (codes == i) for i, level in enumerate(levels) if i}
