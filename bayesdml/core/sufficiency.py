"""Refuse data that hold too little for the model, before any training."""

import numpy as np

from bayesdml._util.wording import counted
from bayesdml.data import Dataset
from bayesdml.data.text import quoted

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
    ways = (data.cluster, max(MIN_CLUSTERS, folds or 0)), (data.second_cluster, MIN_CLUSTERS)
    for cluster, needed in ways:
        if cluster is not None and (count := int(cluster.max()) + 1) < needed:
            raise ValueError(
                f"cluster= has {count} clusters, too few: cluster-robust intervals need at least "
                f"{needed}. Cluster at a finer level, or add the cluster as a covariate."
            )
    if np.ptp(data.y) == 0:
        raise ValueError(f"The outcome '{data.outcome}' is {data.y[0]:g} in all {n} rows.")
    if data.t.ndim != 2:
        return
    _check_levels(data, folds)
    if folds is None:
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


def _check_levels(data: Dataset, folds: int | None) -> None:
    """Refuse rare levels, the base included, which has no column of its own."""
    used = slice(None) if data.weights is None else data.weights > 0
    for name, positions in data.factors.items():
        factor = data.encoder.treatments.factors[name]
        levels = factor.levels or ()
        if not 2 < len(levels) == len(positions) + 1:
            continue
        dummies = data.t[:, list(positions)][used]
        counts = np.array([len(dummies) - dummies.sum(), *dummies.sum(axis=0)], dtype=int)
        if folds is not None and counts[0] < 2 * folds:
            raise ValueError(
                f"'{name}' has its base level '{levels[0]}' in only {counted(counts[0], 'row')}, "
                f"too few for {folds} folds, which need {2 * folds}. Correct or remove those rows, "
                "or merge the level with another."
            )
        # Among many levels, as of a fixed effect, some with one row are to be expected.
        if factor.expression.code is None and (counts > 1).sum() == 2 and (counts == 1).any():
            raise ValueError(
                f"'{name}' has two common levels, and '{levels[(counts == 1).argmax()]}' in only "
                "1 row, too few to estimate its effect. Correct or remove that row, or write "
                f"C({quoted(name)}) to keep it."
            )
