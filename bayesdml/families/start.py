"""A constant φ near the data, from which fitting can begin."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .family import (
    LATENT_OUTCOME,
    LOG_MEAN,
    LOG_MEAN_ABOVE_ZERO,
    LOG_SCALE,
    OUTCOME,
    PARAMETER,
    UNKNOWN_LINK,
)
from .model import Global, Model
from .rows import Rows

SEARCH_ROWS = 400


def spread_of(y: Tensor) -> Tensor:
    """A positive number in y's units: its standard deviation, unless y is constant."""
    for spread in (y.std(correction=0), y.abs().max()):
        if spread > 0:
            return spread
    return y.new_ones(())


@torch.no_grad()
def constant_start(model: Model, rows: Rows, weights: Tensor | None) -> Tensor:
    """Search each intercept and global in turn over a few candidates, with slopes at zero.

    Candidates move with y's units, so the start does too. Rows of zero weight play no part.
    """
    if weights is None:
        weights = torch.ones_like(rows.outcome)
    else:
        rows, weights = rows.take(weights > 0), weights[weights > 0]
    weights = weights / weights.sum()
    layout, y = model.layout, rows.outcome
    candidates = {
        len(layout.terms) + i: _global_candidates(parameter, y)
        for i, parameter in enumerate(model.globals)
    }
    for position in range(len(layout.terms)):
        if position == 0 and not model.family.choice:
            candidates[0] = _intercept_candidates(model, rows, weights)
        elif position not in layout.slopes:
            candidates[position] = _around(y.new_zeros(()), 1.0, 4)

    # Evenly spaced order statistics represent y well enough to rank a coarse grid.
    stride = math.ceil(len(y) / SEARCH_ROWS)
    kept = y.argsort(stable=True)[stride // 2 :: stride]
    sample, sample_weights = rows.take(kept), weights[kept]

    def best(trials: Tensor) -> Tensor:
        losses = model.loss(layout.inputs(trials.unsqueeze(-2), sample), sample)
        totals = (losses * sample_weights).sum(-1)
        return trials[totals.where(totals.isfinite(), math.inf).argmin()]

    phi = y.new_zeros(len(layout.terms) + len(model.globals))
    for position, values in candidates.items():
        phi[position] = values[0]
    # A loss may take the log of a parameter, or divide by one.
    if (
        model.family.link == PARAMETER
        and not model.loss(layout.inputs(phi, sample), sample).isfinite().all()
    ):
        phi = best(torch.stack([phi.where(phi != 0, 1.0), torch.full_like(phi, 0.5)]))
    order = list(candidates)
    for position in order + order[: len(model.globals)]:
        trials = phi.repeat(len(candidates[position]), 1)
        trials[:, position] = candidates[position]
        phi = best(trials)
    return phi


def _around(centre: Tensor, step: Tensor | float, reach: int) -> Tensor:
    """A grid that lists its centre first, so that ties go to the centre."""
    steps = sorted(range(-reach, reach + 1), key=abs)
    return centre + step * centre.new_tensor(steps)


def _global_candidates(parameter: Global, y: Tensor) -> Tensor:
    grid = _around(y.new_zeros(()), 0.75, 7)
    if not parameter.follows_spread:
        return grid
    # An outlier can put the standard deviation far beyond the grid's reach of the right value.
    spreads = torch.stack([spread_of(y), (y - y.median()).abs().median()])
    scaled = parameter.transform.inv(parameter.transform(grid) * spreads[:, None]).flatten()
    return scaled[scaled.isfinite()] if scaled.isfinite().any() else grid


def _intercept_candidates(model: Model, rows: Rows, weights: Tensor) -> Tensor:
    y, link = rows.outcome, model.family.link
    offset = torch.zeros_like(y) if rows.offset is None else rows.offset
    known = link not in (UNKNOWN_LINK, PARAMETER)
    groups = []
    if link in (OUTCOME, LATENT_OUTCOME) or not known:
        groups.append(_around(weights @ (y - offset), spread_of(y - offset) / 2, 5))
        groups.append((y - offset).sort().values[len(y) // 20 :: max(len(y) // 10, 1)])
    if link == LOG_MEAN_ABOVE_ZERO:
        groups.append(
            ((weights @ y).log() - (offset + (weights * (y > 0)).log()).logsumexp(0))[None]
        )
    if link in (LOG_MEAN, LOG_SCALE) or not known:
        log_rate = (weights @ y).log() - (offset + weights.log()).logsumexp(0)
        groups.append(_around(log_rate, 0.5, 4))
    if link not in (OUTCOME, LATENT_OUTCOME, LOG_MEAN, LOG_SCALE):
        share = weights @ (y if rows.trials is None else y / rows.trials)
        links = torch.stack([share.logit(), torch.special.ndtri(share)])
        groups.append(torch.cat([links, _around(y.new_zeros(()), 0.75, 5)]) - weights @ offset)
    values = torch.cat(groups)
    values = values[values.isfinite()]
    return values if len(values) else y.new_zeros(1)
