"""The user's covariates as numbers, with the words for their values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml.data import Dataset
from bayesdml.data.columns import as_column
from bayesdml.data.encoder import Schema
from bayesdml.data.text import label
from bayesdml.targets.covariates import covariate, require_determined


@dataclass(frozen=True)
class Covariate:
    """A source column, or a term computed from some. It has no `levels` if it is ordered."""

    name: str
    schema: Schema
    levels: tuple[float, ...] = ()

    def values(self, data: Dataset) -> np.ndarray:
        """(n,), with levels by position and dates in days."""
        return self.schema.numbers(as_column(covariate(data, self.name), self.name), self.name)

    def text(self, value: float) -> str:
        own = self.schema.column(np.array([value]))[0]
        if self.schema.kind == "dates":
            return str(pd.Timestamp(own).round("s")).removesuffix(" 00:00:00")
        if self.schema.kind == "durations":
            return str(pd.Timedelta(own))
        return label(own) if self.levels else f"{value:.12g}"


def source_covariate(data: Dataset, name: str) -> Covariate:
    covariate(data, name)
    found = Covariate(
        name, data.encoder.schemas[name] if name in data.sources else Schema("numbers")
    )
    factors = data.encoder.covariates.factors.values()
    declared = any(
        f.levels and f.expression.label.startswith("C(") and name in f.expression.sources
        for f in factors
    )
    if found.schema.kind not in ("levels", "booleans") and not declared:
        return found
    return Covariate(name, found.schema, tuple(np.unique(found.values(data)).tolist()))


def usable_covariates(data: Dataset, names: str | Sequence[str] | None) -> list[Covariate]:
    """Those named, or all. A column that the fit sees only coarsely gives way to its terms."""
    if names is not None and not len(names):
        raise ValueError("covariates= is empty. Name at least one, or leave it out for all.")
    found = []
    for name in data.sources if names is None else [names] if isinstance(names, str) else names:
        own = source_covariate(data, name)
        try:
            require_determined(data, name, own.values(data))
        except ValueError:
            if names is not None:
                raise
            found += [source_covariate(data, data.covariates[at]) for at in data.sources[name]]
        else:
            found.append(own)
    return list(dict.fromkeys(found))


def round_between(low: float, high: float) -> float:
    """The number with the fewest digits in [low, high)."""
    for digits in range(-int(np.floor(np.log10(high - low))) - 1, 330):
        for candidate in round(low, digits), round((low + high) / 2, digits):
            if low <= candidate < high:
                return candidate + 0.0
    return low
