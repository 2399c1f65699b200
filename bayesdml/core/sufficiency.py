"""Refuse data that hold too little for the model, before any training."""

import numpy as np

from bayesdml.data import Dataset

MIN_CLUSTERS = 10
_MIN_ROWS, _ROWS_PER_FOLD = 30, 4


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
