"""The wide layer: hidden units that are never pruned, in kinds with a prior scale each.

| kind | activations |
|---|---|
| levels | each two-valued input, such as a level of a factor |
| lines | each other input |
| bends | products of two soft steps of random inputs, less their linear part |
| shared | the fitted output of each unit that was grown for another term or for a treatment |
| network | how the output of `network=` moves with its own weights |

The bends are the leading principal components of a layer twice as wide, so they approximate the
Gaussian process of the infinitely wide one (Neal 1996) better than as many random units would.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.inference.subsample import Subsample
from bayesdml.network import Activations, Network, Unit, input_unit

# Prior sds at the median scale, in one row's standard errors, tuned on the benchmark's designs:
# of one level's effect, of all the lines together, of all the bends, and of one shared unit.
_LEVEL_SD, _LINES_SD, _BENDS_SD, _SHARED_SD = 0.2, 0.035, 0.035, 0.01
# Many levels share the prior variance of a few: this bounds the sum of their p·(1 − p).
_MOST_LEVEL_VARIANCE = 1.0
# The shares of steps that go to the inputs which grown units use, and of bends with a single step.
_FOCUS, _SINGLE = 0.6, 1 / 3
# A typical step rises over about one and a half standard deviations of its input.
_STEEPNESS = 1.5
# 16 MB of directions in the weights of `network=`, for each term.
_MOST_DIRECTION_ELEMENTS = 2_000_000
# Rows on which principal components are taken.
_SAMPLE_ROWS = 2_000
# A component with this share of the variance adds only time.
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Block:
    """A unit, and the prior variances (k,) of its weights, in one row's sampling variances."""

    kind: str
    unit: Unit
    variance: Tensor


@dataclass(frozen=True)
class WideLayer:
    """Builds a problem's blocks. `width` bounds the activations of each."""

    problem: Problem
    width: int

    def on_inputs(self, allowed: Sequence[int], networks: Sequence[Network]) -> list[Block]:
        """The levels, lines and bends of the `allowed` inputs. Draws from torch's generator."""
        span, curved = (
            self.problem.inputs.amax(1) - self.problem.inputs.amin(1),
            self.problem.wiring.curved,
        )
        # A heavy tail is read through its normal scores, since its line would extrapolate wildly.
        tame = [i for i in allowed if not self.problem.wiring.heavy[i] and span[i] > 0]
        levels, lines = [i for i in tame if not curved[i]], [i for i in tame if curved[i]]
        blocks = []
        if levels:
            # A rare level may matter as much as a common one, so its prior is on its 0/1 scale.
            variances = span[levels].pow(-2)
            variances *= (_MOST_LEVEL_VARIANCE / variances.sum()).clamp(max=1.0)
            blocks.append(self._narrowed("levels", input_unit(levels), _LEVEL_SD**2 * variances, 2))
        if lines:
            variances = span.new_full((len(lines),), _LINES_SD**2 / len(lines))
            blocks.append(self._narrowed("lines", input_unit(lines), variances))
        if lines or len(levels) > 1:
            use = _use_of_inputs(networks, len(span))[tame] + _NEGLIGIBLE
            chances = _FOCUS * use / use.sum() + (1 - _FOCUS) / len(tame)
            blocks += self._bends(*self._random_products(tame, chances, span.cpu()))
        return blocks

    def shared(self, outputs: Sequence[Unit]) -> list[Block]:
        """The block of these standardised outputs of grown units, if there are any."""
        if not outputs:
            return []
        unit = Unit(
            "mix", tuple(outputs), torch.eye(len(outputs), len(outputs) + 1).to(self.problem.inputs)
        )
        return [
            self._narrowed(
                "shared", unit, self.problem.inputs.new_full((len(outputs),), _SHARED_SD**2)
            )
        ]

    def linearised(self, unit: Unit, multiples: Tensor) -> list[Block]:
        """The weights of a dense network or module, as they act on a sum of its activations.

        This is the linearised Laplace approximation (Immer, Korzepa and Bauer 2021) under one
        normal prior, in the directions that move the sum most, which a randomised range finder
        gives (Halko, Martinsson and Tropp 2011). Weights that the user froze stay as they are.
        """
        own, sample = unit.trained_weights, self._sample
        free = [each.requires_grad or unit.module is None for each in own]
        if not any(free):
            return []
        mask = torch.cat(
            [each.new_full((each.numel(),), f) for each, f in zip(own, free, strict=True)]
        )
        shift = torch.zeros_like(mask, requires_grad=True)
        output = multiples @ sample.shifted(unit, shift)
        count = min(self.width, int(mask.sum()), max(_MOST_DIRECTION_ELEMENTS // len(mask), 1))
        probes = torch.randn(count, len(output), dtype=output.dtype).to(output)
        pulled = [
            torch.autograd.grad(output, shift, probe - probe.mean(), retain_graph=True)[0] * mask
            for probe in probes
        ]
        directions = torch.linalg.qr(torch.stack(pulled, 1)).Q.T * mask
        tangent = Unit("tangent", (unit,), torch.cat([directions, multiples.expand(count, -1)], 1))
        total = sample[tangent].var(1).sum()
        return (
            [Block("network", tangent, (_BENDS_SD**2 / total).repeat(count))] if total > 0 else []
        )

    @cached_property
    def _sample(self) -> Activations:
        return Subsample(self.problem, _SAMPLE_ROWS).activations

    def _narrowed(self, kind: str, unit: Unit, variance: Tensor, widths: int = 1) -> Block:
        """The unit itself, or its prior's leading components if it has too many activations."""
        if len(variance) <= widths * self.width:
            return Block(kind, unit, variance)
        spread = variance.sqrt()
        _, axes = _components(self._sample[unit] * spread[:, None], widths * self.width)
        mixed = Unit("mix", (unit,), torch.nn.functional.pad(axes * spread, (0, 1)))
        return Block(kind, mixed, spread.new_ones(len(axes)))

    def _random_products(self, tame: list[int], chances: Tensor, span: Tensor) -> tuple[Unit, Unit]:
        """Twice `width` products of two steps, and the unit of the inputs that they read."""
        count = 2 * self.width
        used, picks = torch.multinomial(chances, 2 * count, True).unique(return_inverse=True)
        used = torch.tensor(tame)[used]
        source, curved = (
            input_unit(used.tolist()),
            torch.tensor(self.problem.wiring.curved)[used][picks],
        )
        values, span = self._sample[source].cpu(), span[used][picks]
        # A step falls at a random row's value, or else sharply between an input's two values.
        at = values[picks, torch.randint(values.shape[1], picks.shape)]
        at = at.where(curved, values.amin(1)[picks] + span / 2)
        steepness = (_STEEPNESS * (torch.randn_like(at) / 2).exp()).where(curved, 4 / span)
        weights = torch.nn.functional.one_hot(picks, len(used) + 1) * steepness[:, None]
        weights[:, -1] = -steepness * at
        # A second step that is constant leaves a curve of one input.
        single = slice(count, count + int(_SINGLE * count))
        weights[single] = 0.0
        weights[single, -1] = 2.0
        halves = weights.to(self.problem.inputs).chunk(2)
        steps = tuple(Unit("tanh", (Unit("mix", (source,), half),)) for half in halves)
        return Unit("product", steps), source

    def _bends(self, products: Unit, source: Unit) -> list[Block]:
        sample = self._sample
        hidden, lines = (sample[unit] - sample[unit].mean(1, True) for unit in (products, source))
        gram = lines @ lines.T
        # The ridge allows for inputs that repeat each other.
        gram.diagonal().add_(_NEGLIGIBLE * lines.shape[1])
        slopes = torch.linalg.solve(gram, lines @ hidden.T).T
        variances, axes = _components(hidden - slopes @ lines, self.width)
        if variances.sum() < _NEGLIGIBLE:
            return []
        weights = torch.nn.functional.pad(torch.cat([axes, -axes @ slopes], 1), (0, 1))
        unit = Unit("mix", (products, source), weights / variances.sum().sqrt())
        return [Block("bends", unit, torch.full_like(variances, _BENDS_SD**2))]


def _use_of_inputs(networks: Sequence[Network], count: int) -> Tensor:
    """How much the networks' units single out each input, (d,)."""

    def read(unit: Unit) -> set[int]:
        if unit.kind == "inputs" and unit.values is not None:
            return set(unit.values.tolist())
        return set().union(*map(read, unit.children))

    total = torch.zeros(count, dtype=torch.float64)
    for network in networks:
        for inputs in filter(None, map(read, network.units)):
            total[sorted(inputs)] += 1 / len(inputs)
    return total.sqrt()


def _components(values: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The variances (k,) and axes (k, m) of the leading principal components of values (m, n)."""
    variances, vectors = torch.linalg.eigh(torch.cov(values).reshape(len(values), -1))
    count = min(most, int((variances > _NEGLIGIBLE * variances[-1]).sum()))
    axes = vectors.flip(1).T[:count]
    # An axis's sign is arbitrary, and rounding must not choose it.
    return variances.flip(0)[:count], axes * axes.sum(1, True).sign().add(0.5).sign()
