"""The shallow tree whose leaves' options have the highest total reward (Athey and Wager 2021).

Every tree of depth 2 is scored at once from the cumulative histograms of pairs of features, in
time that is linear in the rows. A deeper tree looks two levels ahead at each split. Among many
features, only the pairs that do best at a few coarse cuts are searched in full.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

# A feature with more values is cut at so many quantiles, which gives up under 0.4% of the rows.
MAX_BINS = 128
# All pairs of 44 features. A pair takes up to a millisecond beside its pass over the rows.
MAX_PAIRS = 1_000
_COARSE_CUTS, _SCREENED_ROWS, _SCREENED_TOGETHER = np.array([0.25, 0.5, 0.75]), 10_000, 32


@dataclass(frozen=True)
class Split:
    """Rows whose `feature` is in a bin up to `cut` go `low`."""

    feature: int
    cut: int
    low: "Node"
    high: "Node"


# A leaf is its option's position.
Node: TypeAlias = Split | int
# The splits on the way to a leaf, each with whether its low side was taken.
Path: TypeAlias = tuple[tuple[Split, bool], ...]


def grow(bins: np.ndarray, rewards: np.ndarray, depth: int, least: int) -> Node:
    """From bins (d, n) and rewards (n, G), with `least` rows or more in each leaf."""
    leaf = int(rewards.sum(0).argmax())
    if depth == 0 or len(rewards) < 2 * least:
        return leaf
    # Only differences between options matter, which saves a channel; the count takes its place.
    channels = np.ascontiguousarray(np.c_[np.ones(len(rewards)), rewards[:, 1:] - rewards[:, :1]])
    values = _root_values(bins, channels, depth > 1, least)
    feature = int(np.argmax([each.max() for each in values]))
    cut = int(values[feature].argmax())
    if values[feature][cut] == -np.inf:
        return leaf
    below = bins[feature] <= cut
    low, high = (grow(bins[:, side], rewards[side], depth - 1, least) for side in (below, ~below))
    return low if low == high else Split(feature, cut, low, high)


def choices(node: Node, bins: np.ndarray) -> np.ndarray:
    """Each row's option, (n,)."""
    if not isinstance(node, Split):
        return np.full(bins.shape[1], node)
    return np.where(
        bins[node.feature] <= node.cut, choices(node.low, bins), choices(node.high, bins)
    )


def leaves(node: Node, path: Path = ()) -> Iterator[tuple[Path, int]]:
    if isinstance(node, Split):
        yield from leaves(node.low, (*path, (node, True)))
        yield from leaves(node.high, (*path, (node, False)))
    else:
        yield path, node


def _root_values(
    bins: np.ndarray, channels: np.ndarray, ahead: bool, least: int
) -> list[np.ndarray]:
    """By feature, the best total that each cut allows, with one more split a side if `ahead`."""
    sizes, sides, allowed = (bins.max(1) + 1).tolist(), [], []
    for own, size in zip(bins, sizes, strict=True):
        below = _histogram(own, channels, size).cumsum(1)
        above = below[:, -1:] - below
        sides.append(np.stack([_leaf(below, least), _leaf(above, least)]))
        allowed.append((below[0] >= least) & (above[0] >= least))
    for j, k in _pairs(bins, channels, least) if ahead else ():
        cells = _histogram(bins[j] * sizes[k] + bins[k], channels, sizes[j] * sizes[k])
        both = cells.reshape(-1, sizes[j], sizes[k]).cumsum(1).cumsum(2)
        a, b, c, d = _quadrants(both, both[:, :, -1:], both[:, -1:], both[:, -1:, -1:], least)
        sides[j] = np.maximum(sides[j], [(a + b).max(1), (c + d).max(1)])
        sides[k] = np.maximum(sides[k], [(a + c).max(0), (b + d).max(0)])
    return [np.where(ok, each.sum(0), -np.inf) for each, ok in zip(sides, allowed, strict=True)]


def _pairs(bins: np.ndarray, channels: np.ndarray, least: int) -> list[tuple[int, int]]:
    """The pairs of features to search, each feature with itself too: all, or the most promising."""
    first, second = np.triu_indices(len(bins))
    if len(first) > MAX_PAIRS:
        step = -(-len(channels) // _SCREENED_ROWS)
        totals = _coarse_totals(bins[:, ::step], channels[::step], least // step)
        best = np.argsort(-np.maximum(totals, totals.T)[first, second], kind="stable")[:MAX_PAIRS]
        first, second = first[best], second[best]
    return list(zip(first.tolist(), second.tolist(), strict=True))


def _coarse_totals(bins: np.ndarray, channels: np.ndarray, least: int) -> np.ndarray:
    """The best total (d, d) of a coarse cut in one feature, with one side cut in another."""
    cuts, rewards = bins.max(1)[:, None] * _COARSE_CUTS, channels.T.astype(np.float32)
    below = (bins[:, None] <= cuts[..., None]).astype(np.float32).reshape(cuts.size, -1)
    alone, total = rewards @ below.T, rewards.sum(1)[:, None, None]
    blocks, step = [], _SCREENED_TOGETHER * len(_COARSE_CUTS)
    for part in (slice(start, start + step) for start in range(0, len(below), step)):
        both, low = (rewards[:, None] * below[part]) @ below.T, alone[:, part, None]
        a, b, c, d = _quadrants(both, low, alone[:, None], total, least)
        values = np.maximum(a + b + _leaf(total - low, least), _leaf(low, least) + c + d)
        blocks.append(values.reshape(-1, len(_COARSE_CUTS), *cuts.shape).max((1, 3)))
    return np.concatenate(blocks)


def _quadrants(
    both: np.ndarray, low_j: np.ndarray, low_k: np.ndarray, total: np.ndarray, least: int
) -> list[np.ndarray]:
    """The leaves of the rows that are low in both features, only in j, only in k, or neither."""
    only_j, only_k = low_j - both, low_k - both
    return [_leaf(each, least) for each in (both, only_j, only_k, total - low_j - only_k)]


def _histogram(cells: np.ndarray, channels: np.ndarray, size: int) -> np.ndarray:
    """Each cell's sums (C, size) of channels (n, C), in one pass over the rows."""
    n = len(cells)
    return (sparse.csc_array((np.ones(n), cells, np.arange(n + 1)), (size, n)) @ channels).T


def _leaf(sums: np.ndarray, least: int) -> np.ndarray:
    """The best option's total over the base's, from the count and the other options' sums."""
    return np.where(sums[0] >= least, sums[1:].max(0, initial=0.0), -np.inf)
