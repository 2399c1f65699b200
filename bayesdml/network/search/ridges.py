"""Shapes of a learnt direction w·x, by projection pursuit (Friedman and Stuetzle 1981).

The starts are the fit's linear part, the gradient's principal Hessian direction (Li 1992), sums
and differences of a few inputs, and the directions already in the network. Gauss–Newton steps
turn the most promising start, and inputs that add nothing to it are dropped.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import on_host, take_rows
from bayesdml.network.factorise import cholesky
from bayesdml.network.groups import Group, input_unit, output, score_without
from bayesdml.network.keys import Ridge, Shape, SourceName
from bayesdml.network.search.gains import TINY, largest
from bayesdml.network.search.screen import evenly_spaced
from bayesdml.network.search.shapes import Histograms, Source, propose_shapes, to_bins
from bayesdml.network.units import GRID, Activations, Unit, curve_tables, read_curves

# Arbitrary budgets: a turn costs rows × inputs², and 250 rows an input pin a direction down.
_MAX_INPUTS, _MAX_SUMMED, _MAX_ROWS, _TURNS = 32, 6, 8_000, 6
# Sums of more inputs show too faintly in their parts for a beam of any affordable width.
_LONGEST_SUM, _BEAM = 5, 24
# The log Bayes factor at which a start is worth turning, and a turned unit worth its exchange.
_PROMISING = 5.0
# An input stays in a direction past this t-statistic, which noise reaches 3% of the time.
_LEAST_T = 2.2


def propose_ridges(
    activations: Activations,
    ranked: Sequence[int],
    present: Sequence[Group],
    score: Tensor,
    spread: Tensor,
    waves: bool = False,
) -> list[Group]:
    """Shapes of one new direction, and of better ones for the ridges `present`.

    `ranked` holds the inputs that may take part, the most promising first. With `waves`, the
    start is sought among sums of any few of them, and present ridges are left as they are.
    """
    if not (present or waves) or len(ranked) < 2:
        return []
    among = list(ranked[:_MAX_INPUTS])
    rows = evenly_spaced(len(score), _MAX_ROWS)
    lines = activations.lines(among, rows)
    lines -= lines.mean(1, keepdim=True)

    tasks = []
    for ridge in {
        name: None for g in present if isinstance(name := _source(g), Ridge) and not waves
    }:
        own = [group for group in present if _source(group) is ridge]
        direction = score.new_tensor([ridge.direction.get(i, 0.0) for i in among])
        tasks.append((direction, score_without(own, activations, score, spread), True))
    # A cascade unit imitates a ridge of the linear part, and would hide it.
    cascades = [group for group in present if isinstance(_source(group), Unit)]
    bare = score_without(cascades, activations, score, spread)
    if waves:
        start = _strongest_wave(lines, bare[rows], spread[rows])
    else:
        fitted = output((group for group in present if _source(group) is None), activations)
        used = len({i for group in present for i in group.inputs} & set(among))
        start = _best_start(lines, used, fitted[rows], bare[rows], spread[rows])
    if start is not None:
        tasks.append((start, bare, False))

    found = []
    for start, gradient, exchange in tasks:
        direction, gain = _turn(lines, start, gradient[rows], spread[rows])
        kept = direction.nonzero()[:, 0].tolist()
        if len(kept) < 2 or (exchange and gain < _PROMISING):
            continue
        inputs = tuple(among[k] for k in kept)
        unit = activations.standardised((input_unit(inputs),), direction[kept])
        name = Ridge(dict(zip(inputs, direction[kept].tolist(), strict=True)))
        cost = 3.0 + len(kept) * (1.5 + math.log(len(ranked) / len(kept)))
        source, bins = Source(unit, name, inputs, cost), to_bins(activations[unit])
        found += propose_shapes(activations, [None], [source], bins, gradient, spread, set())
    return found


def _source(group: Group) -> SourceName | None:
    """The name of what a lone shape is a shape of."""
    return group.key.source if isinstance(group.key, Shape) and group.key.parent is None else None


def _best_start(
    lines: Tensor, used: int, fitted: Tensor, score: Tensor, spread: Tensor
) -> Tensor | None:
    """The start along which the gradient bends most, if any does. The first `used` are in use."""
    size = len(lines)
    values, vectors = torch.linalg.eigh(((lines * score) @ lines.T).nan_to_num(0.0, 0.0, 0.0))
    gram = lines @ lines.T
    ridged = gram.diagonal_scatter(gram.diagonal() + 1e-6 * len(score))
    linear = torch.cholesky_solve((lines @ fitted)[:, None], cholesky(ridged)).T
    sums = _signed_pairs(min(used, _MAX_SUMMED), size).to(lines)
    directions = torch.cat([vectors.T[values.abs().argmax()][None], linear, sums])
    variances = (directions @ gram * directions).sum(1, keepdim=True) / (len(score) - 1)
    bins = to_bins((directions * variances.clamp(min=TINY**2).rsqrt()).float() @ lines.float())
    histograms = Histograms(bins, score[None], spread[None])
    gain = np.maximum(histograms.gains("smooth")[0], histograms.gains("wiggly")[0])
    # A direction fitted to this gradient flatters itself by about one per input.
    gain[0] -= size
    gain[2:] -= 2.0
    return directions[int(gain.argmax())] if gain.max() > _PROMISING else None


@cache
def _signed_pairs(used: int, size: int) -> Tensor:
    """The sum and the difference of each two of the first `used` among `size` axes."""
    axes = np.eye(size)
    sums = [axes[i] + sign * axes[j] for i, j in combinations(range(used), 2) for sign in (1, -1)]
    return torch.from_numpy(np.reshape(sums, (-1, size)))


def _search_cost(chosen: int, size: int) -> float:
    """The log of the number of signed sums of so many inputs."""
    return math.log(math.comb(size, chosen)) + (chosen - 1) * math.log(2)


def _strongest_wave(lines: Tensor, score: Tensor, spread: Tensor) -> Tensor | None:
    """The signs (d,) of the sum s of a few inputs whose exp(is) the gradient follows most, if any.

    A bend along a sum shows, more faintly, along each part of the sum. So a beam search can
    lengthen sums one input at a time, where no product of lines would find them.
    """
    size, angles = len(lines), lines.float()
    waves = torch.complex(angles.cos(), angles.sin())
    waves, moves = torch.cat([waves, waves.conj()]), np.vstack([np.eye(size), -np.eye(size)])
    standard = ((score - score.mean()) / max(float(spread.sum()), TINY) ** 0.5).float()
    sums, products = moves[:size], waves[:size] * standard
    found, most = None, _PROMISING
    for length in range(2, (longest := min(_LONGEST_SUM, size)) + 1):
        power = abs(on_host(products @ waves.T)) ** 2 * np.hstack([sums == 0] * 2)
        parent, move = np.divmod(largest(power, _BEAM), len(moves))
        sums = sums[parent] + moves[move]
        if (margin := float(power[parent[0], move[0]]) - _search_cost(length, size)) > most:
            found, most = lines.new_tensor(sums[0]), margin
        if length < longest:
            products = take_rows(products, parent).mul_(take_rows(waves, move))
    return found


def _turn(lines: Tensor, direction: Tensor, score: Tensor, spread: Tensor) -> tuple[Tensor, float]:
    """A sparse direction (d,) near the given one, and the log-likelihood that turning gained."""
    table, slopes = _basis(lines.device)
    size, count = len(lines), len(table)
    straight = torch.cat([lines, torch.ones_like(score)[None]])
    fixed = _Regression(straight, straight * spread @ straight.T, straight @ score)
    fits: list[float] = []
    live = torch.ones_like(direction)
    for turn in range(_TURNS + 1):
        direction = direction / (direction @ lines).std().clamp(min=1e-150)
        index = direction @ lines
        bent = fixed.joined(read_curves(table, index), score, spread)
        weights, _, fit = bent.newton_step()
        settled = fit < max(fits, default=-math.inf) + 0.5
        fits.append(fit)
        if turn == _TURNS or (settled and not live.all()):
            break
        slope = read_curves(weights[None, :count] @ slopes, index)
        # The largest coordinate stays, since the direction's length is arbitrary.
        moving = live.index_fill(0, direction.abs().argmax(), 0.0)
        step, errors, _ = bent.joined(lines * slope * moving[:, None], score, spread).newton_step()
        direction = direction + step[:size]
        if settled or turn >= _TURNS - 2:
            live = live * ((direction.abs() > _LEAST_T * errors[:size]) | (moving == 0))
            direction = direction * live
            if settled and live.all():
                break
    return direction, fits[-1] - fits[0]


class _Regression(NamedTuple):
    """Features (k, n), with the loss's Hessian and gradient in their weights."""

    features: Tensor
    hessian: Tensor
    pull: Tensor

    def joined(self, new: Tensor, score: Tensor, spread: Tensor) -> "_Regression":
        """With more features in front, at the cost of their own rows of the Hessian."""
        features = torch.cat([new, self.features])
        border = new * spread @ features.T
        rest = torch.cat([border[:, len(new) :].T, self.hessian], 1)
        return _Regression(features, torch.cat([border, rest]), torch.cat([new @ score, self.pull]))

    def newton_step(self) -> tuple[Tensor, Tensor, float]:
        """Lightly penalised weights, their standard errors, and the gain."""
        diagonal = self.hessian.diagonal()
        ridged = self.hessian.diagonal_scatter((1 + 1e-6) * diagonal + (diagonal == 0))
        covariance = torch.cholesky_inverse(cholesky(ridged)).nan_to_num(0.0)
        weights = -(covariance @ self.pull)
        return weights, covariance.diagonal().sqrt(), -float(weights @ self.pull) / 2


@cache
def _basis(device: torch.device) -> tuple[Tensor, Tensor]:
    """The leading curves (k, grid) of the "wiggly" family, and their derivatives."""
    table = curve_tables()["wiggly"][-7:].to(device)
    return table, torch.gradient(table, spacing=float(GRID[1] - GRID[0]), dim=1)[0]
