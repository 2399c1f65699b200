"""A target within groups of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml._util.wording import counted, listed
from bayesdml.data import Dataset
from bayesdml.estimand import Estimand, Grid, State
from bayesdml.targets import outcomes
from bayesdml.targets.arguments import finite_numbers, number_labels
from bayesdml.targets.covariates import (
    covariate,
    is_numeric,
    numeric_covariate,
    require_determined,
    require_unrelated,
)
from bayesdml.targets.names import Wanted, as_target, those_of
from bayesdml.targets.question import Context, question_about

_MAX_NUMERIC_LEVELS, _MAX_GROUPS = 12, 60
_MIN_ROWS, _MIN_CLUSTERS = 20, 5
_CHUNK_ROWS = 20_000


@dataclass(frozen=True)
class Bins:
    """A numeric covariate, and a number of bins or their edges."""

    column: str
    cuts: int | tuple[float, ...]


def bins(column: str, cuts: int | Sequence[float] = 4) -> Bins:
    """Groups for `by=`: `cuts` bins with about as many rows each, or the bins between edges.

    A bin includes its upper edge. Rows beyond the outer edges form bins of their own.
    """
    if isinstance(cuts, Integral):
        if int(cuts) < 2:
            raise ValueError(f"bins needs 2 or more bins, or a list of edges; got {cuts}.")
        return Bins(column, int(cuts))
    edges = np.asarray(cuts, dtype=float)
    if edges.ndim != 1 or np.isnan(edges).any() or (np.diff(edges) <= 0).any():
        raise ValueError(f"bins needs a whole number or a list of rising edges; got {cuts!r}.")
    return Bins(column, tuple(finite_numbers(edges[np.isfinite(edges)], "edges").tolist()))


@question_about(those_of("target"))
def groups(fitted: Context, target: Wanted, by: Any, *, differences: bool = True) -> Estimand:
    """The target within each group, and each group less the first, with a simultaneous band.

    `by` is a covariate, `bins` of one, a value for each row, or a list of those to be crossed.
    """
    codes, labels = _assign(fitted, by)
    whole = fitted.for_breakdown(fitted.bind(as_target(target)))
    reasons = [_obstacle(fitted, whole, codes == code, label) for code, label in enumerate(labels)]
    kept = [code for code, reason in enumerate(reasons) if reason is None]
    if not kept:
        raise ValueError(reasons[0])
    inside = torch.tensor(codes[:, None] == kept, device=fitted.problem.device)
    found = _within(whole, inside, [labels[code] for code in kept], differences)
    return replace(found, notes=(*(f"Not answered: {r}" for r in reasons if r), *found.notes))


def _within(whole: Estimand, member: Tensor, labels: list[str], differences: bool) -> Estimand:
    count = len(labels)

    def moments(state: State) -> Tensor:
        inside = member[state.part].to(state.phi)
        return outcomes.join([outcomes.outer(inside, whole.moments(state)), inside])

    def finish(means: Tensor) -> Tensor:
        sums, shares = means[..., :-count].unflatten(-1, (count, -1)), means[..., -count:]
        values = whole.values(sums / shares[..., None]).mT
        if differences:
            values = torch.cat([values, values[..., 1:] - values[..., :1]], -1)
        return values.flatten(-2)

    rows = {label: {label} for label in labels}
    rows |= {f"{label} vs {labels[0]}": {label, labels[0]} for label in labels[1:] if differences}

    def using(label: str) -> frozenset[str]:
        return frozenset(f"{t} | {row}" for t in whole.terms for row in rows if label in rows[row])

    if grid := whole.grid:
        lines = (
            (at, f"{line} | {row}" if line else row) for at, line in grid.points for row in rows
        )
        grid = Grid.of(grid.name, lines)
    return replace(
        whole,
        grid=grid,
        terms=tuple(f"{term} | {row}" for term in whole.terms for row in rows),
        moments=moments,
        finish=finish,
        simultaneous=True,
        bounds=(-np.inf, np.inf) if differences else whole.bounds,
        extrapolated=frozenset(f"{term} | {row}" for term in whole.extrapolated for row in rows),
        guards=tuple(
            replace(
                guard,
                estimand=_within(guard.estimand, member, labels, False),
                covers=tuple(using(label) for _ in guard.estimand.terms for label in labels),
            )
            for guard in whole.guards
        ),
    )


def _assign(fitted: Context, by: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's group (n,), and the groups' labels. Several groupings are crossed."""
    if isinstance(by, pd.DataFrame):
        by = [column for _, column in by.items()]
    groupings = isinstance(by, list | tuple) and len(by) < _MIN_ROWS
    found = [_one_grouping(fitted, each) for each in (by if groupings else [by])]
    if not found:
        raise ValueError("by= is empty. Name at least one covariate, or leave it out.")
    codes, labels = found[0]
    if len(found) > 1:
        crossed = np.column_stack([own for own, _ in found])
        cells, codes = np.unique(crossed, return_inverse=True, axis=0)
        labels = [", ".join(own[k] for (_, own), k in zip(found, c, strict=True)) for c in cells]
    if not 2 <= len(labels) <= _MAX_GROUPS:
        raise ValueError(
            f"by= must make 2 to {_MAX_GROUPS} groups, but gives {len(labels):,}: "
            f"{listed(labels, 3)}."
        )
    return codes.ravel(), labels


def _one_grouping(fitted: Context, by: Any) -> tuple[np.ndarray, list[str]]:
    data = fitted.problem.data
    if isinstance(by, Bins):
        codes, labels = binned(numeric_covariate(data, by.column), by)
        require_determined(data, by.column, codes)
        return codes, labels
    if isinstance(by, str):
        codes, labels = level_groups(
            covariate(data, by),
            by,
            f"by=targets.bins({by!r}, 4), or use targets.effect_curve({by!r})",
        )
        require_determined(data, by, codes)
        return codes, labels
    codes, labels = given_groups(data, by)
    if len(labels) <= _MAX_GROUPS:
        require_unrelated(fitted, 1.0 * (codes[:, None] == np.arange(len(labels))), "by=")
    return codes, labels


def given_groups(data: Dataset, by: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's group and the groups' labels, from a value for each row."""
    if np.ndim(by) == 0:
        raise TypeError(
            "by= takes a covariate's name, targets.bins of one, a value for each row, or a list of "
            f"those; got {type(by).__name__}."
        )
    column = pd.Series(data.align(by, "by"))
    if isinstance(getattr(by, "dtype", None), pd.CategoricalDtype):
        column = column.astype(by.dtype)
    return level_groups(column, str(getattr(by, "name", None) or "group"), "pandas.qcut(values, 4)")


def level_groups(column: pd.Series, name: str, instead: str) -> tuple[np.ndarray, list[str]]:
    codes, levels = pd.factorize(column, sort=True)
    if is_numeric(column) and len(levels) > _MAX_NUMERIC_LEVELS:
        raise ValueError(
            f"{name!r} takes {len(levels):,} values, too many for groups. Pass {instead}."
        )
    texts = number_labels(levels.to_numpy()) if column.dtype.kind == "f" else levels
    return codes, [f"{name}={text}" for text in texts]


def binned(values: np.ndarray, by: Bins) -> tuple[np.ndarray, list[str]]:
    low, high = values.min(), values.max()
    if isinstance(by.cuts, int):
        edges = np.quantile(values, np.arange(1, by.cuts) / by.cuts, method="inverted_cdf")
        if len(np.unique([*edges, high])) < by.cuts:
            raise ValueError(
                f"{by.column!r} has too many ties for {by.cuts} bins of equal size. Ask for "
                "fewer, or give their edges."
            )
    else:
        # An outer edge that only encloses the data cuts nothing off.
        edges = np.array(by.cuts)
        edges = edges[int(len(edges) > 2 and edges[0] <= low) :]
        edges = edges[: len(edges) - int(edges[-1] >= high)]
    if not len(edges):
        return np.zeros(len(values), dtype=int), [by.column]
    texts = number_labels(edges)
    between = [f"{a}<{by.column}<={b}" for a, b in pairwise(texts)]
    labels = [f"{by.column}<={texts[0]}", *between, f"{by.column}>{texts[-1]}"]
    return np.searchsorted(edges, values), labels


def _obstacle(fitted: Context, whole: Estimand, inside: np.ndarray, label: str) -> str | None:
    """Why the group of the rows flagged in `inside` cannot be answered."""
    data = fitted.problem.data
    if data.weights is not None:
        inside = inside & (data.weights > 0)
    counts = [("row", int(inside.sum()), _MIN_ROWS)]
    if data.cluster is not None:
        counts.append(("cluster", len(np.unique(data.cluster[inside])), _MIN_CLUSTERS))
    for unit, count, least in counts:
        if count < least:
            which = "" if data.weights is None else " of positive weight"
            return (
                f"Group '{label}' has {counted(count, unit)}{which}, and a standard error needs at "
                f"least {least}. Merge it with another group."
            )
    if whole.finish is not None:
        rows = torch.tensor(np.flatnonzero(inside), device=fitted.problem.device)
        parts = rows.split(_CHUNK_ROWS)
        sums = torch.stack([whole.moments(fitted.rows(part)).sum(0) for part in parts]).sum(0)
        if not whole.finish(sums / len(rows)).isfinite().all():
            return f"'{whole.name}' is not defined in group '{label}', as when no row is treated."
    return None
