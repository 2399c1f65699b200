"""The few paths over time along which the covariates may bend the untreated trend.

A line and a parabola are always among them. Others, such as a season or a recession that hits some
kinds of unit harder, are read from how the residuals covary with the covariates in each period.
"""

import numpy as np
import torch

from bayesdml.adoption.panel import Panel
from bayesdml.network import fit_inputs

# Arbitrary budgets: each path costs a varying parameter, and the features enter a regression.
_DEGREE, _MAX_FOUND, _MAX_FEATURES = 2, 3, 40
# A path stays if it beats this many copies of the data with random signs, which noise does in one
# fit of twenty.
_SIGN_FLIPS = 19
_ROWS_PER_FEATURE = 20


def simple_features(x: np.ndarray) -> np.ndarray:
    """Whitened lines and bends of the covariates (n, d), leading components first: (n, F)."""
    inputs = fit_inputs(x)
    lines = inputs(x, torch.device("cpu")).numpy().T
    features = np.column_stack([lines, np.abs(lines[:, list(inputs.curved)])])
    features = features - features.mean(0)
    values, vectors = np.linalg.eigh(features.T @ features / len(x))
    most = min(_MAX_FEATURES, max(len(x) // _ROWS_PER_FEATURE, 1))
    leading = np.flatnonzero(values > 1e-8 * values[-1])[::-1][:most]
    return features @ (vectors[:, leading] / np.sqrt(values[leading]))


def paths_of_time(
    panel: Panel,
    rows: np.ndarray,
    within: bool,
    features: np.ndarray,
    cohort_columns: np.ndarray,
    residuals: np.ndarray,
    information: np.ndarray,
    cluster: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(T, K), orthonormal over the periods that these untreated `rows` have, and free of a level.

    `features`, the weighted `residuals`, their `information` and `cluster` are for those rows.
    """
    period, count = panel.period[rows], len(panel.periods)
    seen = np.bincount(period, minlength=count) > 0
    # Past the last period with controls nothing is compared, and a parabola would only run away.
    time = np.minimum(np.arange(count), period.max()) / count
    paths = _orthonormal(time[:, None] ** np.arange(min(_DEGREE, seen.sum() - 1) + 1), seen)
    if seen.sum() == paths.shape[1]:
        return paths[:, 1:]

    columns = np.column_stack([paths[period], cohort_columns[panel.row_cohort[rows]]])
    if within:
        unit = np.unique(panel.unit[rows], return_inverse=True)[1]
        means = [np.bincount(unit, information * c) for c in columns[:, 1:].T]
        columns = columns[:, 1:] - (means / np.bincount(unit, information)).T[unit]
    design = (columns[:, :, None] * features[:, None]).reshape(len(rows), -1)
    gram = design.T * information @ design
    gram[np.diag_indices_from(gram)] += information.mean()
    residuals = residuals - information * (design @ np.linalg.solve(gram, design.T @ residuals))

    noise = np.sqrt(np.bincount(period, residuals**2, count)).clip(min=1e-150)

    def covariances(values: np.ndarray) -> np.ndarray:
        sums = np.column_stack([np.bincount(period, values * f, count) for f in features.T])
        return sums / noise[:, None]

    signs = rng.choice([-1.0, 1.0], (_SIGN_FLIPS, int(cluster.max()) + 1))
    chance = max(np.linalg.norm(covariances(residuals * each[cluster]), 2) for each in signs)
    vectors, values, _ = np.linalg.svd(covariances(residuals), full_matrices=False)
    kept = min(int((values > chance).sum()), _MAX_FOUND, int(seen.sum()) - paths.shape[1])
    size = noise / np.bincount(period, information, count).clip(min=1e-150) * seen
    return _orthonormal(np.column_stack([paths, vectors[:, :kept] * size[:, None]]), seen)[:, 1:]


def _orthonormal(columns: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Gram–Schmidt in the mean over the periods `seen`, less any column that the others span."""
    kept: list[np.ndarray] = []
    for column in columns.T:
        left = column - sum(each * np.mean(each[seen] * column[seen]) for each in kept)
        if (length := np.sqrt(np.mean(left[seen] ** 2))) > 1e-6 * np.abs(column).max():
            kept.append(left / length)
    return np.column_stack(kept)
