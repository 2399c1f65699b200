"""Find rows that are copies of each other, which say no more than one of them does.

Discrete data has many identical rows by chance, and those count in full.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesdml.data.dataset import Dataset
from bayesdml.data.text import FEW_LEVELS

# That this many counts share a factor has a chance of one in a million.
_MIN_SETS = 20
# How many times rarer than chance near misses must be, before exact ties count as copies.
_ODDS = 20
# Ties are rare once the usual gap between neighbouring values is this many of the smallest.
_SPARSE = 10
# Copies multiply the variance by Σ size²/n. Below this they move a standard error under 2.5%.
_HARMLESS = 1.05
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses no bits


def with_copies_clustered(data: Dataset) -> Dataset:
    """Make each set of copies one cluster, with a note, unless the user gave clusters."""
    cluster = None if data.cluster is not None else _copies(data)
    if cluster is None:
        return data
    sets = int(cluster.max()) + 1
    note = (
        f"{len(cluster) - sets:,} of {len(cluster):,} rows are exact copies of others, too many "
        f"for chance. Each set of copies counts once, as one of {sets:,} clusters. If they are "
        "separate observations, pass cluster= a column that tells them apart."
    )
    return replace(data, cluster=cluster, notes=(*data.notes, note))


def _copies(data: Dataset) -> np.ndarray | None:
    """Cluster codes, or None if chance can explain the identical rows."""
    n = len(data.y)
    extras = (data.offset, data.trials, data.available)
    blocks = [each.reshape(n, -1) for each in (data.t, data.x, *extras) if each is not None]
    design = [column for block in blocks for column in block.T]
    cell = _tie_codes(design, n)
    if cell is None:
        return None
    outcome = pd.factorize(data.y)[0]
    if data.censored is not None:
        outcome = 2 * outcome + data.censored
    row = pd.factorize(cell * (outcome.max() + 1) + outcome)[0]
    sizes = np.bincount(row)
    repeated = sizes > 1
    if repeated.sum() < _MIN_SETS or (sizes**2).sum() < _HARMLESS * n:
        return None
    first = np.unique(row, return_index=True)[1]
    many_values = any(len(pd.unique(column)) > FEW_LEVELS for column in (data.y, *design))
    if many_values and _beyond_chance(outcome[first], cell[first], repeated):
        return row
    if _is_sparse(data.y) and _beyond_chance(cell[first], outcome[first], repeated):
        return row
    times = int(np.gcd.reduce(sizes))
    # A designed experiment has one count in every cell, which is no sign of copying.
    if times == 1 or (sizes.min() == sizes.max() and not many_values):
        return None
    # A whole table repeated: rows that tie by chance as well stay apart, in sets of `times`.
    occurrence = pd.Series(row).groupby(row).cumcount().to_numpy()
    return pd.factorize(row * n + occurrence // times)[0]


def _tie_codes(columns: Iterable[np.ndarray], n: int) -> np.ndarray | None:
    """Number the distinct rows; None as soon as the columns so far leave few ties."""
    key = np.zeros(n, dtype=np.uint64)
    for count, column in enumerate(columns, 1):
        key = key * _MIXER + pd.util.hash_array(column + 0.0)  # adding turns -0.0 into 0.0
        if count.bit_count() == 1 and len(pd.unique(key)) > n - _MIN_SETS:
            return None
    return pd.factorize(key)[0]


def _beyond_chance(varied: np.ndarray, matched: np.ndarray, repeated: np.ndarray) -> bool:
    """Rows that tie in one part by chance would often differ in the other. Copies never do.

    `varied` and `matched` are the two parts' codes, for each distinct row.
    """
    near_misses = len(matched) - len(pd.unique(matched))
    expected = (1 - np.bincount(varied)[varied[repeated]] / len(varied)).sum()
    return bool(expected >= _ODDS * (near_misses + 0.5))


def _is_sparse(y: np.ndarray) -> bool:
    """Whether y could take far more values than it does, unlike a count or a rating."""
    gaps = np.diff(np.unique(y))
    return len(gaps) >= _MIN_SETS and bool(np.median(gaps) >= _SPARSE * gaps.min())
