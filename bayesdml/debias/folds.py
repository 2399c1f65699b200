"""Split rows into folds for cross-fitting."""

import numpy as np

from bayesdml.data import Dataset

MIN_CLUSTERS = 10
_MAX_CELLS = 16
_MIN_ROWS, _ROWS_PER_FOLD = 30, 4


def default_folds(n: int) -> int:
    """Five folds, and fewer once a smaller share of the rows trains as good a network."""
    return 5 if n < 10_000 else 3 if n < 50_000 else 2


def default_repeats(n: int) -> int:
    """In a small sample the split itself moves the estimate, and further splits are cheap."""
    return 3 if n < 1_000 else 2 if n < 2_000 else 1


def training_cap(n: int) -> int:
    """Rows on which a network is grown. Past it, what it misses is far below the standard error."""
    return max(25_000, n // 16)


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


def check_size(data: Dataset, n_parameters: int, folds: int | None) -> None:
    """Refuse data too small for the model. `folds` is None where nothing is cross-fitted."""
    n = len(data.y) if data.weights is None else np.count_nonzero(data.weights)
    needed = n_parameters + 1
    if folds is not None:
        needed = max(_MIN_ROWS, _ROWS_PER_FOLD * folds, 5 * n_parameters)
    if n < needed:
        advice = " Use fewer folds, or constant coefficients (no '|')." if folds else ""
        raise ValueError(
            f"There are {n} usable rows, too few: this model needs at least {needed}.{advice}"
        )
    if data.cluster is not None:
        count, needed = int(data.cluster.max()) + 1, max(MIN_CLUSTERS, folds or 0)
        if count < needed:
            raise ValueError(
                f"cluster= has {count} clusters, too few: cluster-robust intervals need at least "
                f"{needed}. Cluster at a finer level, or add the cluster as a covariate."
            )
    if np.ptp(data.y) == 0:
        raise ValueError(f"The outcome '{data.outcome}' is {data.y[0]:g} in all {n} rows.")
    if folds is None or data.t.ndim != 2:
        return
    for name, values in zip((*data.terms, data.outcome), (*data.t.T, data.y), strict=True):
        for end in values.min(), values.max():
            others = values != end
            if data.weights is not None:
                others &= data.weights > 0
            if others.sum() < 2 * folds:
                raise ValueError(
                    f"'{name}' differs from {end:g} in only {others.sum()} rows, too few for "
                    f"{folds} folds, which need {2 * folds}. Use fewer folds, or constant "
                    "coefficients (no '|')."
                )
            if data.cluster is not None and len(np.unique(data.cluster[others])) < 3:
                raise ValueError(
                    f"'{name}' differs from {end:g} in fewer than 3 clusters, too few for a "
                    "cluster-robust interval. Cluster at a finer level."
                )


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
