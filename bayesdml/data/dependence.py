"""Find columns that other columns determine. A row sample screens; all rows confirm."""

from collections.abc import Sequence

import numpy as np

_UNEXPLAINED = 1e-10  # share of variance below which a column is a combination of others
_RIDGE = 1e-12  # one-hot columns are collinear among themselves
_BLOCK_CELLS = 1_000_000
_FEW_VALUES = 12


def linear_dependence(
    x: np.ndarray, inputs: Sequence[int], t: np.ndarray
) -> tuple[int, list[int], list[int]] | None:
    """Find the first column of t that is linear in x[:, inputs] and t's earlier columns.

    Gives its position, then the columns of x and of t in the combination.
    """
    sample = _sample(len(t), max(2_000, 3 * (len(inputs) + t.shape[1])))
    found = _first_dependent(_correlation(x[sample], inputs, t[sample]), len(inputs))
    if found is not None and len(sample) < len(t):
        found = _first_dependent(_correlation(x, inputs, t), len(inputs))
    if found is None:
        return None
    position, used = found
    from_x = [inputs[at] for at in used if at < len(inputs)]
    return position, from_x, [at - len(inputs) for at in used if at >= len(inputs)]


def functions_of(column: np.ndarray, t: np.ndarray, ignore: int | None = None) -> list[int]:
    """Find the columns of t that are an exact function of `column`."""
    sample = _sample(len(t), 1_000)
    suspects = np.flatnonzero(_is_function(column[sample], t[sample]))
    return [int(at) for at in suspects if at != ignore and _is_function(column, t[:, [at]])[0]]


def _sample(rows: int, size: int) -> np.ndarray:
    if rows <= size:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def _correlation(x: np.ndarray, inputs: Sequence[int], t: np.ndarray) -> np.ndarray:
    # Shifting and scaling first keeps the digits of columns with a huge offset or a tiny scale.
    low = np.concatenate([x.min(axis=0)[list(inputs)], t.min(axis=0)])
    span = np.concatenate([x.max(axis=0)[list(inputs)], t.max(axis=0)]) - low
    span[span == 0] = 1
    products, sums = np.zeros((len(low), len(low))), np.zeros(len(low))
    step = max(1, _BLOCK_CELLS // len(low))
    origin = None
    for start in range(0, len(t), step):
        rows = slice(start, start + step)
        block = (np.hstack([x[rows][:, list(inputs)], t[rows]]) - low) / span
        origin = block.mean(axis=0) if origin is None else origin
        block -= origin
        products += block.T @ block
        sums += block.sum(axis=0)
    products -= np.outer(sums, sums) / len(t)
    norms = np.sqrt(np.maximum(np.diag(products), np.finfo(float).tiny))
    return products / norms / norms[:, None]


def _first_dependent(correlation: np.ndarray, start: int) -> tuple[int, list[int]] | None:
    def regress(count: int, targets: slice | int) -> np.ndarray:
        square = correlation[:count, :count] + _RIDGE * np.eye(count)
        return np.linalg.solve(square, correlation[:count, targets])

    rest = slice(start, None)
    residual = correlation[rest, rest] - correlation[rest, :start] @ regress(start, rest)
    for position in range(len(residual)):
        pivot = residual[position].copy()
        if pivot[position] < _UNEXPLAINED:
            weights = np.abs(regress(start + position, start + position))
            return position, np.flatnonzero(weights > 1e-3 * weights.max(initial=0)).tolist()
        residual -= np.outer(pivot, pivot) / pivot[position]
    return None


def _is_function(column: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Any t is some function of a column without ties, so ask for a simple one.

    Rows that share a value must share t. Beyond that, either the column has few values, or t
    changes direction along it far less often than it does in random order.
    """
    order = np.argsort(column)
    tied = np.diff(column[order]) == 0
    t = t[order]
    steps = np.diff(t, axis=0)
    consistent = ~(steps[tied] != 0).any(axis=0) & (steps != 0).any(axis=0)
    if not consistent.any():
        return consistent
    distinct = t[np.concatenate([[True], ~tied])]
    if len(distinct) <= _FEW_VALUES:
        # With few rows off the commonest value, agreement can be chance.
        return consistent & ((t != np.median(t, axis=0)).sum(axis=0) >= 2 * len(distinct) + 6)
    shuffled = distinct[np.random.default_rng(0).permutation(len(distinct))]
    for at in np.flatnonzero(consistent):
        turns = _turns(distinct[:, at])
        count = np.count_nonzero(turns)
        # Noise makes spikes, which turn twice in a row; a curve or a threshold does not.
        spiky = (turns[1:] & turns[:-1]).any()
        consistent[at] = not spiky and _turns(shuffled[:, at]).sum() >= 10 * (count + 1)
    return consistent


def _turns(values: np.ndarray) -> np.ndarray:
    """For each change of value after the first, whether it reverses the one before."""
    steps = np.diff(values)
    rising = steps[steps != 0] > 0
    return rising[1:] != rising[:-1]
