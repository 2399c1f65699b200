"""The wide layer: random hidden units that are never pruned, in three kinds with a scale each.

| kind | activations |
|---|---|
| levels | each two-valued input, such as a level of a factor |
| lines | each other input |
| bends | products of two soft steps, each of one input, less their linear part |

The bends are the leading principal components of a layer twice as wide, so they approximate the
Gaussian process of the infinitely wide one (Neal 1996) better than as many random units would.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bayesdml.network import Activations, Network, Unit, Wiring, input_unit

# The sd of a component of θ(x) that each kind has at its median scale, in one row's standard
# errors. For levels it is the sd of one level's effect.
LEVELS, LINES, BENDS = 0.1, 0.05, 0.05
# The share of steps that read the inputs which the grown units use.
FOCUS = 0.6
STEEP = 1.0
SINGLE = 0.33
OVER = 2
# Rows on which principal components are taken.
_SAMPLE_ROWS = 2_000


@dataclass(frozen=True)
class Block:
    """A unit, and the prior variances (k,) of its weights, in one row's sampling variances."""

    kind: str
    unit: Unit
    variance: Tensor


def wide_blocks(
    inputs: Tensor, allowed: tuple[int, ...], wiring: Wiring, relevance: Tensor, width: int
) -> list[Block]:
    """Each kind's block on the `allowed` ones of the inputs (d, n), none wider than `width`."""
    activations = Activations(inputs[:, :: -(-inputs.shape[1] // _SAMPLE_ROWS)])
    low, high = inputs.aminmax(dim=1)
    span = high - low
    # A heavy tail is read through its normal scores, since its line would extrapolate wildly.
    tame = [i for i in allowed if not wiring.heavy[i] and span[i] > 0]
    levels = [i for i in tame if not wiring.curved[i]]
    lines = [i for i in tame if wiring.curved[i]]
    blocks = []
    if levels:
        spread = LEVELS / span[levels] * (4 / span[levels].pow(-2).sum()).sqrt().clamp(max=1.0)
        blocks.append(_narrowed("levels", input_unit(levels), spread, activations, 2 * width))
    if lines:
        spread = span.new_full((len(lines),), LINES / len(lines) ** 0.5)
        blocks.append(_narrowed("lines", input_unit(lines), spread, activations, width))
    if lines or len(levels) > 1:
        chances = relevance[tame] + 1e-9
        chances = FOCUS * chances / chances.sum() + (1 - FOCUS) / len(tame)
        blocks += _bends(activations, tame, wiring, span, chances, width)
    return blocks


def relevance(network: Network, n_inputs: int) -> Tensor:
    """How much the network's units single out each input, (d,)."""

    def read(unit: Unit) -> set[int]:
        if unit.kind == "inputs" and unit.values is not None:
            return set(unit.values.tolist())
        return set().union(*map(read, unit.children))

    total = network.weights.new_zeros(n_inputs)
    for inputs in filter(None, map(read, network.units)):
        total[list(inputs)] += 1 / len(inputs)
    return total.sqrt()


def _narrowed(kind: str, unit: Unit, spread: Tensor, activations: Activations, width: int) -> Block:
    """The unit itself, or the leading components of its prior if it has too many activations."""
    if len(spread) <= width:
        return Block(kind, unit, spread.square())
    _, axes = _components(activations[unit] * spread[:, None], width)
    weights = torch.nn.functional.pad(axes * spread, (0, 1))
    return Block(kind, Unit("mix", (unit,), weights), spread.new_ones(len(axes)))


def _bends(
    activations: Activations,
    tame: list[int],
    wiring: Wiring,
    span: Tensor,
    chances: Tensor,
    width: int,
) -> list[Block]:
    inputs, count = activations.inputs, OVER * width
    picks = torch.multinomial(chances.cpu(), 2 * count, replacement=True)
    used, picks = picks.unique(return_inverse=True)
    used = torch.tensor(tame)[used]
    source, curved = input_unit(used.tolist()), torch.tensor(wiring.curved)[used][picks]
    values, span = activations[source].cpu(), span.cpu()[used][picks]
    # A step falls at a random row's value, or else between an input's two values.
    at = values[picks, torch.randint(values.shape[1], picks.shape)]
    at = at.where(curved, values.amin(1)[picks] + span / 2)
    steepness = STEEP * torch.randn(len(picks), dtype=inputs.dtype).mul(0.5).exp()
    steepness = steepness.where(curved, 4 / span)
    weights = torch.nn.functional.one_hot(picks, len(used) + 1) * steepness[:, None]
    weights[:, -1] = -steepness * at
    # Some second steps are constant, which leaves a curve of one input.
    single = slice(count, count + int(SINGLE * count))
    weights[single], weights[single, -1] = 0.0, 2.0
    halves = weights.to(inputs).chunk(2)
    steps = tuple(Unit("tanh", (Unit("mix", (source,), half),)) for half in halves)
    products = Unit("product", steps)

    lines, hidden = (
        each - each.mean(1, True) for each in map(activations.__getitem__, (source, products))
    )
    gram = lines @ lines.T
    # The ridge allows for inputs that repeat each other.
    gram.diagonal().add_(1e-6 * inputs.shape[1])
    slopes = torch.linalg.solve(gram, lines @ hidden.T).T
    variances, axes = _components(hidden - slopes @ lines, width)
    if not len(axes) or variances.sum() < 1e-6:
        return []
    weights = torch.nn.functional.pad(torch.cat([axes, -axes @ slopes], 1), (0, 1))
    unit = Unit("mix", (products, source), weights / variances.sum().sqrt())
    return [Block("bends", unit, torch.full_like(variances, BENDS**2))]


def _components(values: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The variances (k,) and axes (k, m) of the leading principal components of values (m, n)."""
    variances, vectors = torch.linalg.eigh(torch.cov(values).reshape(len(values), -1))
    # A component with a millionth of the first one's variance adds only time.
    count = min(most, int((variances > 1e-6 * variances[-1]).sum()))
    return variances.flip(0)[:count], vectors.flip(1).T[:count]
