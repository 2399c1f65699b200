"""Expand terms into named numeric columns, in a way that can be repeated on new rows."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesdml.data.columns import Column
from bayesdml.data.factors import Factor, check_row_by_row, learn_factor
from bayesdml.data.formula import Term, term_label
from bayesdml.data.text import yes_no_meanings


@dataclass(frozen=True)
class Feature:
    """One column of t or x: a product of factors' levels or components."""

    name: str
    parts: tuple[tuple[str, int], ...]  # (factor's label, level or component)

    def compute(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        parts = (
            values[label] == position if values[label].ndim == 1 else values[label][:, position]
            for label, position in self.parts
        )
        return functools.reduce(np.multiply, parts)


@dataclass(frozen=True)
class Encoding:
    features: tuple[Feature, ...]
    factors: Mapping[str, Factor]

    @classmethod
    def of(cls, features: Iterable[Feature], factors: Mapping[str, Factor]) -> "Encoding":
        """Keep only the factors in use, so that new data need not have the others' columns."""
        features = tuple(features)
        return cls(features, {label: factors[label] for f in features for label, _ in f.parts})

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(s for f in self.features for s in self.sources_of(f)))

    def sources_of(self, feature: Feature) -> tuple[str, ...]:
        return tuple(
            s for label, _ in feature.parts for s in self.factors[label].expression.sources
        )

    def plain_columns(self) -> dict[str, int]:
        """Positions of the features that are a numeric source column, unchanged."""
        return {
            feature.name: position
            for position, feature in enumerate(self.features)
            if feature.parts == ((feature.name, 0),)
            and self.factors[feature.name].expression.code is None
            and self.factors[feature.name].levels is None
        }

    def encode(self, columns: Mapping[str, Column], rows: int) -> np.ndarray:
        values = {label: factor.values(columns) for label, factor in self.factors.items()}
        return fill(self.features, values, rows)


def fill(features: Sequence[Feature], values: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
    """Build the matrix column-major: a frame can then show its columns without a copy."""
    matrix = np.empty((rows, len(features)), order="F")
    for position, feature in enumerate(features):
        matrix[:, position] = feature.compute(values)
    return matrix


class LearntFactors:
    """The factors of some terms, learnt from training rows, and the features they give."""

    def __init__(self, terms: Iterable[Term], columns: Mapping[str, Column], one_hot: bool) -> None:
        self.factors: dict[str, Factor] = {}
        self.values: dict[str, np.ndarray] = {}
        self._one_hot = one_hot
        for label, expression in {part.label: part for term in terms for part in term}.items():
            self.factors[label], self.values[label] = learn_factor(expression, columns)
            check_row_by_row(self.factors[label], self.values[label], columns)

    def widths(self, terms: Sequence[Term]) -> dict[str, int]:
        return {
            term_label(term): math.prod(len(span) for span in spans.values())
            for term, spans in zip(terms, self._spans(terms), strict=True)
        }

    def features(self, terms: Sequence[Term]) -> list[Feature]:
        features = []
        for spans in self._spans(terms):
            for positions in itertools.product(*spans.values()):
                parts = tuple(zip(spans, positions, strict=True))
                names = (self._name(label, at, len(spans[label])) for label, at in parts)
                features.append(Feature(":".join(names), parts))
        return features

    def _spans(self, terms: Sequence[Term]) -> list[dict[str, range]]:
        """For each term, the levels or components that each factor contributes."""
        labels = [[part.label for part in term] for term in terms]
        present = {frozenset(), *map(frozenset, labels)}
        return [
            {label: self._span(label, frozenset(term) - {label} in present) for label in term}
            for term in labels
        ]

    def _span(self, label: str, has_margin: bool) -> range:
        """The first level is the base when the rest of the term is in the model to absorb it."""
        factor = self.factors[label]
        may_drop = factor.width == 2 or (factor.width > 2 and not self._one_hot)
        return range(int(factor.levels is not None and has_margin and may_drop), factor.width)

    def _name(self, label: str, position: int, count: int) -> str:
        levels = self.factors[label].levels
        if levels is None:
            return label if count == 1 else f"{label}[{position + 1}]"
        plain = not self._one_hot or len(levels) == 1 or yes_no_meanings(levels) is not None
        return label if count == 1 and plain else f"{label}[{levels[position]}]"
