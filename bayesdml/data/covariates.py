"""Build x: expand the covariates, and leave out the constant and the repeated."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesdml._util.wording import listed
from bayesdml.data.columns import Column
from bayesdml.data.formula import Formula
from bayesdml.data.limits import check_cells, check_width
from bayesdml.data.terms import Encoding, Feature, LearntFactors


@dataclass(frozen=True)
class Covariates:
    x: np.ndarray
    design: Encoding
    main_inputs: tuple[int, ...]
    varying: dict[str, tuple[int, ...]]
    sources: dict[str, tuple[int, ...]]
    notes: list[str]


def build_covariates(formula: Formula, columns: Mapping[str, Column], rows: int) -> Covariates:
    learnt = LearntFactors(formula.all_covariates, columns, one_hot=True)
    groups = [formula.covariates, *formula.varying.values()]
    widths = {term: width for terms in groups for term, width in learnt.widths(terms).items()}
    check_width("covariate", widths)
    check_cells(rows, sum(widths.values()))
    grouped = [learnt.features(terms) for terms in groups]
    wanted = Encoding.of(dict.fromkeys(f for group in grouped for f in group), learnt.factors)
    x, kept, positions = _fill_distinct(wanted.features, learnt.values, rows)

    def positions_of(features: list[Feature]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(positions[f] for f in features if f in positions))

    by_source: dict[str, list[Feature]] = {}
    for feature in positions:
        for source in wanted.sources_of(feature):
            by_source.setdefault(source, []).append(feature)
    return Covariates(
        x=x,
        design=Encoding.of(kept, learnt.factors),
        main_inputs=positions_of(grouped[0]),
        varying=dict(zip(formula.varying, map(positions_of, grouped[1:]), strict=True)),
        sources={source: positions_of(features) for source, features in by_source.items()},
        notes=_left_out_notes(wanted.features, kept, positions),
    )


def _fill_distinct(
    features: tuple[Feature, ...], values: Mapping[str, np.ndarray], rows: int
) -> tuple[np.ndarray, list[Feature], dict[Feature, int]]:
    """Give x, its features, and each feature's column: a repeat gets its twin's."""
    x = np.empty((rows, len(features)), order="F")
    kept: list[Feature] = []
    positions: dict[Feature, int] = {}
    similar: dict[tuple[int, bytes], list[int]] = {}
    for feature in features:
        column = x[:, len(kept)]
        column[:] = feature.compute(values)
        if (column == column[0]).all():
            continue
        # A cheap fingerprint spares comparing every pair; adding 0.0 turns -0.0 into 0.0.
        sample = column[:: max(1, rows // 64)] + 0.0
        candidates = similar.setdefault((int((column != 0).argmax()), sample.tobytes()), [])
        twin = next((at for at in candidates if np.array_equal(x[:, at], column)), None)
        positions[feature] = len(kept) if twin is None else twin
        if twin is None:
            candidates.append(len(kept))
            kept.append(feature)
    return x[:, : len(kept)], kept, positions


def _left_out_notes(
    features: tuple[Feature, ...], kept: list[Feature], positions: Mapping[Feature, int]
) -> list[str]:
    constant = [feature.name for feature in features if feature not in positions]
    repeats = [
        (feature.name, kept[at].name) for feature, at in positions.items() if kept[at] != feature
    ]
    notes = [f"Left out constant covariates: {listed(constant)}."] if constant else []
    if repeats:
        names, twins = zip(*repeats, strict=True)
        notes.append(f"Left out duplicated covariates: {listed(names)}, equal to {listed(twins)}.")
    return notes
