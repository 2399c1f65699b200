"""The user's own treatment columns, and the formula that turns them into t."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.data.columns import as_column
from bayesdml.data.encoder import Schema
from bayesdml.data.factors import Factor
from bayesdml.data.terms import Encoding
from bayesdml.estimand import State

# Rows among which a node finds its nearest; its source is then right to about a part in 10,000.
_DONORS = 20_000


@dataclass(frozen=True)
class Source:
    """A column from which terms of t are computed. Levels count by position, dates in days."""

    problem: Problem
    name: str

    @property
    def schema(self) -> Schema:
        return self.problem.data.encoder.schemas[self.name]

    @property
    def encoding(self) -> Encoding:
        return self.problem.data.encoder.treatments

    @cached_property
    def columns(self) -> tuple[int, ...]:
        """The columns of t that depend on it."""
        features = enumerate(self.encoding.features)
        return tuple(at for at, each in features if self.name in self.encoding.sources_of(each))

    @cached_property
    def own_columns(self) -> tuple[int, ...]:
        """Those that depend on nothing else."""
        features, sources = self.encoding.features, self.encoding.sources_of
        return tuple(at for at in self.columns if set(sources(features[at])) == {self.name})

    @cached_property
    def plain(self) -> int | None:
        """The column of t that is this one unchanged."""
        return self.encoding.plain_columns().get(self.name)

    @cached_property
    def factors(self) -> list[Factor]:
        return [f for f in self.encoding.factors.values() if self.name in f.expression.sources]

    @cached_property
    def values(self) -> Tensor:
        """As observed: (n,), or (n, J) for a choice."""
        data = self.problem.data
        if self.plain is not None:
            values = data.t[..., self.plain]
        elif self.name in data.columns:
            values = self.schema.numbers(as_column(data.columns[self.name], self.name), self.name)
        elif self.name in data.attributes and data.available is not None:
            # The formula must be defined on the alternatives that were not on offer too.
            given = data.attributes[self.name]
            values = np.where(data.available, given, given[data.available][0])
        else:
            raise ValueError(
                f"This fit keeps only transforms of '{self.name}'. Refit it, or name a term with "
                "term=."
            )
        return torch.tensor(values, device=self.problem.device)

    def read(self, state: State, alternative: int | None) -> Tensor:
        """Its value (..., n) in each row of the state.

        The treatment's law is one of t, so at a node it is that of the row whose t is nearest.
        """
        t = state.t if alternative is None else state.t[..., alternative, :]
        if self.plain is not None:
            return t[..., self.plain]
        if state.drawn and self.name not in self.problem.data.sources:
            tree, spread, values = self._donors
            points = t[..., list(self.own_columns or self.columns)].numpy(force=True) / spread
            return values[tree.query(points)[1]]
        values = self.values[state.part]
        return values if values.ndim == 1 else values[:, alternative]

    @cached_property
    def _donors(self) -> tuple[KDTree, np.ndarray, Tensor]:
        data = self.problem.data
        t, values = data.t[..., list(self.own_columns or self.columns)], self.values
        if data.available is not None:
            t, values = t[data.available], values[torch.tensor(data.available)]
        rows = np.arange(0, len(t), max(len(t) // _DONORS, 1))
        points, first = np.unique(t[rows], axis=0, return_index=True)
        spread = t.std(0)
        return KDTree(points / spread), spread, values[rows[first]]


def encode(
    sources: Mapping[str, Source], values: Mapping[str, Tensor], columns: list[int]
) -> Tensor:
    """These columns of t, (..., columns), at values of their sources that broadcast."""
    encoding = next(iter(sources.values())).encoding
    labels = dict.fromkeys(label for at in columns for label, _ in encoding.features[at].parts)
    parts = {label: _factor(encoding.factors[label], sources, values) for label in labels}
    features = (
        reduce(torch.mul, (parts[label][..., k] for label, k in encoding.features[at].parts))
        for at in columns
    )
    return torch.stack(torch.broadcast_tensors(*features), -1)


def _factor(factor: Factor, sources: Mapping[str, Source], values: Mapping[str, Tensor]) -> Tensor:
    """Its components, or a dummy for each of its levels: (..., width)."""
    names = factor.expression.sources
    if factor.expression.code is None and factor.levels is None:
        return values[names[0]][..., None]
    given = torch.broadcast_tensors(*(values[name] for name in names))
    columns = {
        name: sources[name].schema.column(each.numpy(force=True).ravel())
        for name, each in zip(names, given, strict=True)
    }
    found = factor.values(columns)
    if factor.levels is not None:
        found = found[:, None] == np.arange(factor.width)
    return given[0].new_tensor(found).reshape(*given[0].shape, -1)
