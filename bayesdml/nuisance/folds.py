"""Split rows into folds for cross-fitting."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from bayesdml.data import Dataset

# Each combination of discrete treatments costs a logit in every fold, which needs a few rows.
_MAX_CELLS, _LEAST_CELL_ROWS = 16, 10


@dataclass(frozen=True)
class Fold:
    """The rows `held` out, and those on which θ and the treatment's law are trained for them."""

    held: Tensor
    theta_rows: Tensor
    law_rows: Tensor


def default_folds(n: int) -> int:
    """Five folds, and fewer once a smaller share of the rows trains as good a network."""
    return 5 if n < 10_000 else 3 if n < 50_000 else 2


def default_repeats(n: int) -> int:
    """In a small sample the split itself moves the estimate, and further splits are cheap."""
    return 3 if n < 1_500 else 2 if n < 2_000 else 1


def discrete_columns(data: Dataset, most_values: int = 2) -> tuple[list[int], np.ndarray]:
    """The treatment columns with few values, and each row's combination of them as a code.

    Columns are taken in order for as long as their combinations stay few and well filled.
    """
    columns: list[int] = []
    cell = np.zeros(len(data.t), dtype=np.int64)
    for j, values in enumerate(data.t.T if data.t.ndim == 2 else ()):
        levels = pd.unique(values)
        if len(levels) <= most_values:
            joint = most_values * cell + np.searchsorted(np.sort(levels), values)
            _, finer, counts = np.unique(joint, return_inverse=True, return_counts=True)
            filled = len(counts) <= _MAX_CELLS and counts.min() >= _LEAST_CELL_ROWS
            if filled or (not columns and len(levels) <= 2):
                columns, cell = [*columns, j], finer
    return columns, cell


def assign_folds(data: Dataset, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold. Clusters stay whole; discrete treatments and rare outcomes spread evenly."""
    stratum = discrete_columns(data)[1]
    for rare in data.y != data.y.min(), data.y != data.y.max():
        if rare.mean() < 0.2:
            stratum = 2 * stratum + rare
    unit = np.arange(len(stratum)) if data.cluster is None else data.cluster
    sizes = np.bincount(unit)
    stratum = np.round(np.bincount(unit, stratum) / sizes)
    # Dealing out in order of size, loosely, keeps folds of unequal clusters alike.
    order = np.lexsort((np.log(sizes) + rng.random(len(sizes)), stratum))
    fold = np.empty(len(sizes), dtype=np.int64)
    fold[order] = np.arange(len(sizes)) % folds
    return fold[unit]
