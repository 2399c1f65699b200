"""Whether a column's mean jumps from each value of a covariate to the next, as no trend would."""

import numpy as np

# A squared jump counts for at most this many of noise, so that a few real steps prove nothing.
# Such a square has this standard deviation, with the overlap of neighbouring jumps allowed for.
_CAP, _CAPPED_SD = 6.0, 1.55
# The z-statistics that the treatment and the outcome must each pass.
_TREATMENT_Z, _OUTCOME_Z = 4.0, 2.5
# A treatment with less of its variance than this inside the groups was assigned to whole groups.
_LEAST_WITHIN = 0.01
_MAX_TREATMENTS = 20


def squared_jumps(values: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Between G consecutive groups: each jump's square times its precision, and that precision.

    Both are (G − 1,). The third result is the variance within groups, which is the first's mean
    where nothing jumps.
    """
    sizes = np.bincount(codes)
    means, precision = np.bincount(codes, values) / sizes, 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    noise = np.square(values - means[codes]).sum() / (len(values) - len(sizes))
    return np.diff(means) ** 2 * precision, precision, float(noise)


def jumps_with(codes: np.ndarray, y: np.ndarray, t: np.ndarray) -> bool:
    """Whether some treatment jumps, and so does the outcome net of its slope within groups."""
    for column in t.T[:_MAX_TREATMENTS]:
        within = column - (np.bincount(codes, column) / np.bincount(codes))[codes]
        if within.var() > _LEAST_WITHIN * column.var() and _z(column, codes) > _TREATMENT_Z:
            net = y - column * (within @ y) / (within @ within)
            if _z(net, codes) > _OUTCOME_Z:
                return True
    return False


def _z(values: np.ndarray, codes: np.ndarray) -> float:
    squares, _, noise = squared_jumps(values, codes)
    capped = np.minimum(squares, _CAP * noise).mean() / max(noise, 1e-300)
    return (capped - 1) * len(squares) ** 0.5 / _CAPPED_SD
