"""Standard errors where few clusters are treated, or few are controls.

A term is a difference of two weighted means of clusters. A cluster with share h of its mean has a
residual too small by √(1 − h); undoing that is CR2, with Welch's degrees of freedom. A side of one
cluster has no residual at all, so a side with very few is taken to be at least as noisy, cluster
for cluster, as the other, as in Conley and Taber (2011).
"""

from dataclasses import dataclass

import numpy as np

# A side with fewer effective clusters borrows the other's variance. It gets the degrees of freedom
# of this many, and not the other side's, since clusters are rarely equally noisy.
FEW_CLUSTERS = 5
# Past this share a residual is mostly the other clusters', and the borrowed variance rules.
_MOST_LEVERAGE = 0.8


@dataclass(frozen=True)
class Side:
    """The treated or the controls: each unit's part in the term's error, and its share, (N,).

    A unit has no `events` if its count is always 0, say, and it then shows no noise.
    `one_event` is how far one more would move the term, the least error of a side with few.
    """

    errors: np.ndarray
    shares: np.ndarray
    events: np.ndarray
    one_event: float


@dataclass(frozen=True)
class SmallSample:
    """For each of R terms, all (R,).

    Attributes:
        variance: What to add to the plain sandwich's.
        freedom: 0 where one cluster is compared with one other.
        borrows: A side has too few clusters to show its own variance.
        spread: The standard deviation of one control cluster's change.
    """

    variance: np.ndarray
    freedom: np.ndarray
    borrows: np.ndarray
    spread: np.ndarray


def allowance(
    treated: Side, controls: Side, cluster: np.ndarray | None
) -> tuple[float, float, bool, float]:
    """One term's entries of a `SmallSample`."""
    assert cluster is not None
    errors = np.array([np.bincount(cluster, side.errors) for side in (treated, controls)])
    shares = np.array([np.bincount(cluster, side.shares) for side in (treated, controls)])
    counts = 1 / np.square(shares).sum(1)
    stretched = errors / np.sqrt(1 - shares.clip(max=_MOST_LEVERAGE))
    telling = [np.count_nonzero(np.bincount(cluster, side.events)) for side in (treated, controls)]
    own, few = np.square(stretched).sum(1), np.minimum(counts, telling) < FEW_CLUSTERS - 1e-6
    least = np.maximum((own * counts)[::-1] / counts, [treated.one_event**2, controls.one_event**2])
    variances = np.where(few, np.maximum(own, least), own)
    plain = np.square(errors.sum(0)).sum()
    added = max(np.square(stretched.sum(0)).sum() - plain, 0.0) + (variances - own).sum()
    spread, pooled = float(np.sqrt(variances[1] * counts[1])), counts.sum() - 2
    if pooled < 1e-6:
        return added, 0.0, True, spread
    freedom = pooled
    if variances.any():
        parts = variances / variances.sum()
        freedom = min(1 / (parts**2 / (np.where(few, FEW_CLUSTERS, counts) - 1)).sum(), pooled)
    return added, max(freedom, 1.0), bool(few.any()), spread
