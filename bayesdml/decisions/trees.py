"""The shallow tree whose leaves' options have the highest total reward (Athey and Wager 2021).

Every tree of depth 2 is scored at once from the cumulative histograms of pairs of features, in
time that is linear in the rows. A deeper tree looks two levels ahead at each split.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import TypeAlias

import numpy as np
from scipy import sparse

# A feature with more values is cut at so many quantiles, which gives up under 0.4% of the rows.
MAX_BINS = 128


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
    for j, k in combinations_with_replacement(range(len(bins)), 2) if ahead else ():
        cells = _histogram(bins[j] * sizes[k] + bins[k], channels, sizes[j] * sizes[k])
        both = cells.reshape(-1, sizes[j], sizes[k]).cumsum(1).cumsum(2)
        only_j, only_k = both[:, :, -1:] - both, both[:, -1:] - both
        neither = both[:, -1:, -1:] - both - only_j - only_k
        a, b, c, d = (_leaf(each, least) for each in (both, only_j, only_k, neither))
        sides[j] = np.maximum(sides[j], [(a + b).max(1), (c + d).max(1)])
        sides[k] = np.maximum(sides[k], [(a + c).max(0), (b + d).max(0)])
    return [np.where(ok, each.sum(0), -np.inf) for each, ok in zip(sides, allowed, strict=True)]


def _histogram(cells: np.ndarray, channels: np.ndarray, size: int) -> np.ndarray:
    """Each cell's sums (C, size) of channels (n, C), in one pass over the rows."""
    n = len(cells)
    return (sparse.csc_array((np.ones(n), cells, np.arange(n + 1)), (size, n)) @ channels).T


def _leaf(sums: np.ndarray, least: int) -> np.ndarray:
    """The best option's total over the base's, from the count and the other options' sums."""
    return np.where(sums[0] >= least, sums[1:].max(0, initial=0.0), -np.inf)
