"""The conditional logit: each unit's outcomes given their sum, which is free of its effect.

See Chamberlain (1980). The chance of a sum S is a Fourier integral of Π(1 − p + p·e^{iω}). With the
unit's effect set so that Σp = S, a few nodes give it to rounding error, for a unit of any size.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bayesdml._util.runtime import chunks
from bayesdml.absorption.units import add_rows

# Nodes on the half circle. The rule repeats itself every 2·_NODES values of the sum, or every so
# many of its standard deviations if that is more.
_NODES, _PERIOD = 12, 8.0
# Log odds that stand for a row whose outcome the sum decides.
_CERTAIN = 30.0
_MAX_CENTRING, _CENTRED = 60, 0.2
# These leave a slope's standard error right to a few parts in a thousand.
_SCALING_ROUNDS = 16


@dataclass(frozen=True)
class Conditional:
    """What turns the plain logit at η into the conditional one.

    Attributes:
        offset: (n,). σ(η + offset) is each row's chance given its unit's sum, so the plain score
            there is the conditional one.
        stretch: (n,). The plain curvature there, times this and with the unit's effect profiled
            out, is the outcomes' covariance given the sum (Hájek 1964; exact up to three rows).
        loss: The conditional loss less the plain one at η + offset, (n,).
    """

    offset: Tensor
    stretch: Tensor
    loss: Tensor


def condition(eta: Tensor, y: Tensor, unit: Tensor) -> Conditional:
    """For indices, 0/1 outcomes and units' codes, each (n,)."""

    def sums(values: Tensor) -> Tensor:
        return add_rows(values.new_zeros(len(sizes), *values.shape[1:]), unit, values)

    sizes = torch.bincount(unit).to(eta).clamp(min=1)
    total = sums(y)
    mixed = (total > 0) & (total < sizes)
    goal = torch.where(mixed, total, sizes / 2)
    level = (goal / sizes).logit()
    low, high = (
        level.scatter_reduce(0, unit, level[unit] - eta, end, include_self=False)
        for end in ("amin", "amax")
    )
    shift = level - sums(eta) / sizes
    for _ in range(_MAX_CENTRING):
        p = (eta + shift[unit]).sigmoid()
        excess, variance = sums(torch.stack([p, p * (1 - p)], 1)).T
        if not (far := ((excess := excess - goal).abs() > _CENTRED) & mixed).any():
            break
        # Newton's step, or bisection where it would leave the half of the range next to it.
        low, high = low.where(excess > 0, shift), shift.where(excess > 0, high)
        reach = (high - low) / 2
        shift = shift - (excess / variance.clamp(min=1e-12)).clamp(-reach, reach) * far
    centred = eta + shift[unit]

    count = min(_NODES, int(sizes.max()) // 2 + 1)
    period = (_PERIOD * variance.sqrt() * (sizes >= 2 * count)).clamp(min=2 * count)
    omega = (torch.arange(count).to(eta) + 0.5) * (2 * math.pi / period[:, None])
    turn, parts = torch.polar(torch.ones_like(omega), omega), list(chunks(len(eta), 2 * count))
    logs = torch.complex(torch.zeros_like(omega), -omega * goal[:, None])
    for part in parts:
        logs.index_add_(0, unit[part], (1 + p[part, None] * (turn[unit[part]] - 1)).log())
    terms, ratio = logs.exp(), torch.empty_like(eta)
    for part in parts:
        own = turn[unit[part]]
        others = terms[unit[part]] / (1 + p[part, None] * (own - 1))
        # The other rows sum to S − 1, or to S.
        one, zero = ((others * each).real.sum(1).clamp(min=1e-14) for each in (own, 1))
        ratio[part] = (one / zero).log()

    odds = torch.where(mixed[unit], (centred + ratio), _CERTAIN * (2 * y - 1))
    odds = odds.clamp(-_CERTAIN, _CERTAIN)
    chance = (terms.real.sum(1) * 2 / period).clamp(min=1e-300).log()
    exact = (softplus(centred) - y * centred + (chance / sizes)[unit]).where(mixed[unit], 0.0)
    plain = spread = odds.sigmoid() * (-odds).sigmoid()
    for _ in range(_SCALING_ROUNDS):
        spread = plain / (1 - spread / sums(spread)[unit]).clamp(min=0.01)
    return Conditional(odds - eta, spread / plain, exact - softplus(odds) + y * odds)
