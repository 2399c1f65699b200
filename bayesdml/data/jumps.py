"""Whether a column's mean jumps from each value of a covariate to the next, as no trend would."""

import numpy as np
from scipy import stats

# A squared jump counts for at most this many of noise, so that a few real steps prove nothing.
# Such a square has this standard deviation, with the overlap of neighbouring jumps allowed for.
_CAP, _CAPPED_SD = 6.0, 1.55
# The z-statistics that the treatment's jumps must pass, and then the outcome's or their product.
_TREATMENT_Z, _OUTCOME_Z = 4.0, 2.5
# No quantity that is measured in so many whole steps jumps at each, so these name units.
_NAMES = 100
# A treatment with less of its variance than this inside the groups was assigned to whole groups.
_LEAST_WITHIN = 0.001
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


def jumps_with(codes: np.ndarray, y: np.ndarray, t: np.ndarray, clustered: bool) -> bool:
    """Whether the groups confound some treatment, or at least are units whose treatment jumps.

    They confound it if its jumps go with those of the outcome, net of the slope within groups. The
    treatment's alone are enough if the user `clustered` by them.
    """
    sizes = np.bincount(codes)
    for column in t.T[:_MAX_TREATMENTS]:
        means = np.bincount(codes, column) / sizes
        within = column - means[codes]
        if not (within.var() > _LEAST_WITHIN * column.var() and _z(column, codes) > _TREATMENT_Z):
            continue
        net = y - column * (within @ y) / (within @ within)
        if clustered or (len(sizes) >= _NAMES and _z(net, codes) > _OUTCOME_Z):
            return True
        jumps = np.diff([means, np.bincount(codes, net) / sizes])
        weighted = jumps / np.sqrt(1 / sizes[1:] + 1 / sizes[:-1])
        # Neighbouring jumps share a group, which adds half to the variance of their correlation.
        if abs(stats.spearmanr(*weighted).statistic) * (len(sizes) / 1.5) ** 0.5 > _OUTCOME_Z:
            return True
    return False


def _z(values: np.ndarray, codes: np.ndarray) -> float:
    squares, _, noise = squared_jumps(values, codes)
    capped = np.minimum(squares, _CAP * noise).mean() / max(noise, 1e-300)
    return (capped - 1) * len(squares) ** 0.5 / _CAPPED_SD
