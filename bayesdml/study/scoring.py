"""Set one replication's answers beside the truth."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bayesdml.study.record import Row
from bayesdml.study.sample import Sample

Measurements: TypeAlias = pd.DataFrame | Iterable[Mapping[str, Any]]


class StudyError(ValueError):
    """A mistake in the study's own set-up. Every replication would repeat it, so it stops them."""


def score(
    comparison: pd.DataFrame, measured: Measurements, sample: Sample, level: float
) -> list[Row]:
    """The rows that have a truth, with those of the sample's rivals, marked as covering or not."""
    compared, extra = _read(comparison), _read(measured)
    if any(math.isnan(row.estimate) or math.isnan(row.se) for row in compared):
        raise FloatingPointError("The comparison has an estimate or standard error that is NaN.")
    terms: dict[str, list[str]] = defaultdict(list)
    for target, term in dict.fromkeys(row[:2] for row in compared + extra):
        terms[target].append(term)
    truth = _by_term(sample.truth, terms)
    for target in dict.fromkeys(row.target for row in compared):
        if not any((target, term) in truth for term in terms[target]):
            raise StudyError(
                f"The sample has no truth for the target {target!r}, whose terms are "
                f"{terms[target]}. Its truth has the keys {list(sample.truth)}."
            )
    z = NormalDist().inv_cdf((1 + level) / 2)
    rivals = [
        Row(target, term, method, float(estimate), float(se), estimate - z * se, estimate + z * se)
        for method, estimates in sample.reference.items()
        for (target, term), (estimate, se) in _by_term(estimates, terms).items()
    ]
    rows = [row for row in compared + rivals if row[:2] in truth] + extra
    return [_judge(row, truth) for row in rows]


def effect_errors(theta: pd.DataFrame, effects: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The root mean squared error of each fitted column of θ(x) that has true values."""
    errors = {}
    for term, values in effects.items():
        if term not in theta or np.shape(values) != (len(theta),):
            raise StudyError(
                f"effects[{term!r}] has shape {np.shape(values)}, but the fit has "
                f"{len(theta):,} rows of the terms {list(theta)}."
            )
        errors[term] = math.sqrt(np.mean((theta[term].to_numpy() - np.asarray(values)) ** 2))
    return errors


def _read(table: Measurements) -> list[Row]:
    entries = table.to_dict("records") if isinstance(table, pd.DataFrame) else table
    labels, numbers = Row._fields[:3], Row._fields[3:]
    rows = []
    for entry in entries:
        if not isinstance(entry, Mapping) or any(name not in entry for name in labels):
            raise StudyError(
                f"measure= must return a frame or a list of dicts with the keys {labels}, and any "
                f"of {numbers}; got the row {entry!r}."
            )
        target, term, method = (str(entry[name]) for name in labels)
        rows.append(Row(target, term, method, *(float(entry.get(k, math.nan)) for k in numbers)))
    return rows


def _by_term(values: Mapping[Any, Any], terms: Mapping[str, list[str]]) -> dict[Any, Any]:
    """Re-key by (target, term), leaving out the targets that this study does not ask about."""
    keyed = {}
    for key, value in values.items():
        target, *named = key if isinstance(key, tuple) else (key,)
        if target not in terms:
            continue
        meant = named or terms[target]
        if len(meant) != 1 or meant[0] not in terms[target]:
            raise StudyError(
                f"The key {key!r} does not name one row of the comparison. "
                f"Use any of {[(target, term) for term in terms[target]]}."
            )
        keyed[target, meant[0]] = value
    return keyed


def _judge(row: Row, truth: Mapping[Any, float]) -> Row:
    if math.isnan(row.truth):
        row = row._replace(truth=float(truth.get(row[:2], math.nan)))
    if math.isnan(row.covered) and not np.isnan([row.lower, row.truth, row.upper]).any():
        row = row._replace(covered=float(row.lower <= row.truth <= row.upper))
    return row
