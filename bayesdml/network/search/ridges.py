"""Shapes of a learnt direction w·x, by projection pursuit (Friedman and Stuetzle 1981).

The starts are the fit's linear part, the gradient's principal Hessian direction (Li 1992), sums
and differences of a few inputs, and the directions already in the network. Gauss–Newton steps
turn the most promising start, and inputs that add nothing to it are dropped.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations

import torch
from torch import Tensor

from bayesdml.network.factorise import cholesky
from bayesdml.network.groups import Group, input_unit, output, score_without
from bayesdml.network.keys import Ridge, Shape, SourceName
from bayesdml.network.search.shapes import Source, propose_shapes, shape_gains, to_bins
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
    rows = slice(None, None, -(-len(score) // _MAX_ROWS))
    lines = activations.inputs[among][:, rows]
    lines = lines - lines.mean(1, keepdim=True)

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
    fitted = output((group for group in present if _source(group) is None), activations)
    used = len({i for group in present for i in group.inputs} & set(among))
    if waves:
        start = _strongest_wave(lines, bare[rows], spread[rows])
    else:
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
    axes = torch.eye(size).to(lines)
    values, vectors = torch.linalg.eigh(((lines * score) @ lines.T).nan_to_num(0.0, 0.0, 0.0))
    gram = lines @ lines.T + axes * 1e-6 * len(score)
    linear = torch.cholesky_solve(lines @ fitted[:, None], cholesky(gram))[:, 0]
    starts = [vectors[:, values.abs().argmax()], linear]
    for i, j in combinations(range(min(used, _MAX_SUMMED)), 2):
        starts += [axes[i] + axes[j], axes[i] - axes[j]]
    directions = torch.stack(starts)
    projected = directions @ lines
    bins = to_bins(projected / projected.std(1, keepdim=True).clamp(min=1e-150))
    gain = shape_gains(bins, score[None], spread[None])[0][0, :, :2].amax(1)
    # A direction fitted to this gradient flatters itself by about one per input.
    gain[0] -= size
    gain[2:] -= 2.0
    return directions[gain.argmax()] if gain.max() > _PROMISING else None


def _search_cost(chosen: int, size: int) -> float:
    """The log of the number of signed sums of so many inputs."""
    return math.log(math.comb(size, chosen)) + (chosen - 1) * math.log(2)


def _strongest_wave(lines: Tensor, score: Tensor, spread: Tensor) -> Tensor | None:
    """The signs (d,) of the sum s of a few inputs whose exp(is) the gradient follows most, if any.

    A bend along a sum shows, more faintly, along each part of the sum. So a beam search can
    lengthen sums one input at a time, where no product of lines would find them.
    """
    size = len(lines)
    waves = torch.complex(lines.float().cos(), lines.float().sin())
    waves = torch.cat([waves, waves.conj()])
    moves = torch.cat([torch.eye(size), -torch.eye(size)]).to(lines)
    standard = ((score - score.mean()) / spread.sum().clamp(min=1e-150).sqrt()).float()
    sums, products = moves[:size], waves[:size] * standard
    found, most = None, _PROMISING
    for length in range(2, min(_LONGEST_SUM, size) + 1):
        power = (products @ waves.T).abs().square() * (sums.abs() @ moves.abs().T == 0)
        strongest, at = power.flatten().topk(min(_BEAM, power.numel()))
        parent, move = at // len(moves), at % len(moves)
        sums, products = sums[parent] + moves[move], products[parent] * waves[move]
        if (margin := float(strongest[0]) - _search_cost(length, size)) > most:
            found, most = sums[0], margin
    return found


def _turn(lines: Tensor, direction: Tensor, score: Tensor, spread: Tensor) -> tuple[Tensor, float]:
    """A sparse direction (d,) near the given one, and the log-likelihood that turning gained."""
    table, slopes = _basis(lines.device)
    size, count = len(lines), len(table)
    fixed = torch.cat([lines, torch.ones_like(score)[None]])
    fits: list[float] = []
    live = torch.ones_like(direction)
    for turn in range(_TURNS + 1):
        direction = direction / (direction @ lines).std().clamp(min=1e-150)
        index = direction @ lines
        features = torch.cat([read_curves(table, index), fixed])
        weights, _, fit = _newton_step(features, score, spread)
        settled = fit < max(fits, default=-math.inf) + 0.5
        fits.append(fit)
        if turn == _TURNS or (settled and not live.all()):
            break
        slope = read_curves(weights[None, :count] @ slopes, index)
        # The largest coordinate stays, since the direction's length is arbitrary.
        moving = live.index_fill(0, direction.abs().argmax(), 0.0)
        tangents = lines * slope * moving[:, None]
        step, errors, _ = _newton_step(torch.cat([tangents, features]), score, spread)
        direction = direction + step[:size]
        if settled or turn >= _TURNS - 2:
            live = live * ((direction.abs() > _LEAST_T * errors[:size]) | (moving == 0))
            direction = direction * live
            if settled and live.all():
                break
    return direction, fits[-1] - fits[0]


def _newton_step(features: Tensor, score: Tensor, spread: Tensor) -> tuple[Tensor, Tensor, float]:
    """Lightly penalised weights on features (k, n), their standard errors, and the gain."""
    hessian = (features * spread) @ features.T
    diagonal = hessian.diagonal()
    diagonal.add_(1e-6 * diagonal + (diagonal == 0))
    covariance = torch.cholesky_inverse(cholesky(hessian)).nan_to_num(0.0)
    pull = features @ score
    weights = -covariance @ pull
    return weights, covariance.diagonal().sqrt(), float(-weights @ pull / 2)


@cache
def _basis(device: torch.device) -> tuple[Tensor, Tensor]:
    """The leading curves (k, grid) of the "wiggly" family, and their derivatives."""
    table = curve_tables()["wiggly"][-7:].to(device)
    return table, torch.gradient(table, spacing=float(GRID[1] - GRID[0]), dim=1)[0]
