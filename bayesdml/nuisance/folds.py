"""Split rows into folds for cross-fitting."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from bayesdml.data import Dataset

# Each combination of two-valued treatments costs a logit in every fold.
_MAX_CELLS = 16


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
    return 3 if n < 1_000 else 2 if n < 2_000 else 1


def discrete_columns(data: Dataset) -> tuple[list[int], np.ndarray]:
    """The two-valued treatment columns, and each row's combination of them as a code.

    Columns are taken in order for as long as their combinations stay few and well filled.
    """
    columns: list[int] = []
    cell = np.zeros(len(data.t), dtype=np.int64)
    if data.t.ndim == 2:
        for j, values in enumerate(data.t.T):
            high = values == values.max()
            if (high | (values == values.min())).all():
                _, finer, counts = np.unique(
                    2 * cell + high, return_inverse=True, return_counts=True
                )
                if not columns or (len(counts) <= _MAX_CELLS and counts.min() >= 10):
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
