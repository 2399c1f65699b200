"""Build t, and describe which of its columns belong together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesdml.data.columns import Column
from bayesdml.data.dependence import functions_of
from bayesdml.data.formula import Term
from bayesdml.data.limits import check_cells, check_width
from bayesdml.data.terms import Encoding, LearntFactors, fill

# Comparing every pair of columns is quadratic, and wide designs are mostly dummies.
_MAX_COMPARED = 30


@dataclass(frozen=True)
class Treatments:
    t: np.ndarray
    design: Encoding
    factors: dict[str, tuple[int, ...]]
    linked: tuple[tuple[int, ...], ...]
    notes: list[str]


def build_treatments(terms: Sequence[Term], columns: Mapping[str, Column], rows: int) -> Treatments:
    learnt = LearntFactors(terms, columns, one_hot=False)
    widths = learnt.widths(terms)
    check_width("treatment", widths)
    check_cells(rows, sum(widths.values()))
    design = Encoding.of(learnt.features(terms), learnt.factors)
    t = fill(design.features, learnt.values, rows)
    factors, notes = {}, []
    for label, factor in design.factors.items():
        if factor.levels is None:
            continue
        own = [i for i, f in enumerate(design.features) if [p for p, _ in f.parts] == [label]]
        if own:
            factors[label] = tuple(own)
            notes.append(level_note(label, factor.levels))
    return Treatments(t, design, factors, _linked_groups(design, t, factors), notes)


def level_note(name: str, levels: tuple[str, ...]) -> str:
    if len(levels) == 2:
        return f"In {name!r}, {levels[1]!r} counts as 1 and {levels[0]!r} as 0."
    return f"Levels of {name!r} are compared with {levels[0]!r}."


def _linked_groups(
    design: Encoding, t: np.ndarray, factors: Mapping[str, tuple[int, ...]]
) -> tuple[tuple[int, ...], ...]:
    """Columns that share a source, or where one is a function of another (a stored square)."""
    by_source: dict[str, set[int]] = {}
    for position, feature in enumerate(design.features):
        for source in design.sources_of(feature):
            by_source.setdefault(source, set()).add(position)
    ties = list(by_source.values())
    if 1 < t.shape[1] <= _MAX_COMPARED:
        ties += [{at, *functions_of(t[:, at], t, ignore=at)} for at in range(t.shape[1])]
    groups: list[set[int]] = []
    for tie in ties:
        touching = [group for group in groups if group & tie]
        groups = [group for group in groups if not group & tie] + [tie.union(*touching)]
    ordered = sorted(tuple(sorted(group)) for group in groups if len(group) > 1)
    return tuple(group for group in ordered if group not in factors.values())
