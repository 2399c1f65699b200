"""Hidden units: a small graph of inputs, weighted sums, curves, steps and products."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks, make_contiguous, take_rows

# Standard deviations that the curves span; a normal input leaves it 7 times in a million.
REACH = 4.5
GRID = torch.linspace(-REACH, REACH, 145, dtype=torch.float64)
# Quarter steps over ±2, beyond which too few rows place a kink.
KINKS = GRID[40:105:4]
# (length scale, number of eigenfunctions) of each family of curves.
_CURVE_KERNELS = {"smooth": (1.7, 5), "wiggly": (0.7, 10), "fine": (0.27, 24)}
# Small beside any weight, and large enough to leave ten digits of a difference.
_NUDGE = 1e-4
# Rows of a symmetric matrix that are computed at once. Fewer make a product less efficient.
_STRIP = 256
# In base 2. The square of such a power is still a normal number in single precision.
_LEAST_EXPONENT = -30 / math.log(2)


@dataclass(frozen=True, eq=False)
class Unit:
    """k hidden activations, (k, n), computed from the inputs (d, n) or from other units.

    | kind | `values` | activation |
    |---|---|---|
    | inputs | positions (k,) | those inputs |
    | mix | (k, m + 1) | weights on the children's m activations, then a bias |
    | curves | (k, grid) | the child, through k tabulated curves |
    | step | threshold, low, high | low where the child is at most the threshold, else high |
    | product | none | the first child times the second |
    | silu | none | x·sigmoid(x) of the child |
    | tanh | none | tanh of the child |
    | cos | none | the cosine of the child |
    | radial | (k, m + 1) | a sum of k bumps of the child's m activations: centres, then heights |
    | module | none | a user's torch module on the child |
    | tangent | (k, weights + m) | slopes of a sum of the child's m activations in its weights |

    A tangent's row holds a direction for the weights of the dense network or module that is its
    child, then the multiples in the sum.
    """

    kind: Literal[
        "inputs",
        "mix",
        "curves",
        "step",
        "product",
        "silu",
        "tanh",
        "cos",
        "radial",
        "module",
        "tangent",
    ]
    children: tuple["Unit", ...] = ()
    values: Tensor | None = None
    module: torch.nn.Module | None = None

    def __post_init__(self) -> None:
        make_contiguous(self)

    @cached_property
    def calls_module(self) -> bool:
        return self.module is not None or any(child.calls_module for child in self.children)

    @property
    def trained_weights(self) -> list[Tensor]:
        """Those of a module, or of a dense network from its last layer down; otherwise none."""
        if self.module is not None:
            return list(self.module.parameters())
        if self.kind == "silu" and (mix := self.children[0]).values is not None:
            return [mix.values, *mix.children[0].trained_weights]
        return []


class Activations:
    """Evaluates units on fixed inputs (d, n), computing each unit once."""

    def __init__(self, inputs: Tensor) -> None:
        self.inputs = inputs
        self._known: dict[Unit, Tensor] = {}

    def __getitem__(self, unit: Unit) -> Tensor:
        if unit not in self._known:
            self._known[unit] = self._compute(unit)
        return self._known[unit]

    def keep_only(self, units: Iterable[Unit]) -> None:
        """Free the other units' activations."""
        self._known = {unit: self._known[unit] for unit in units if unit in self._known}

    def lines(self, positions: Sequence[int], rows: slice = slice(None)) -> Tensor:
        """A copy of these inputs on these rows, (k, rows)."""
        return take_rows(self.inputs[:, rows], positions)

    def _compute(self, unit: Unit) -> Tensor:
        children = [self[child] for child in unit.children]
        if unit.kind == "product":
            return children[0] * children[1]
        if unit.kind == "silu":
            return torch.nn.functional.silu(children[0])
        if unit.kind == "cos":
            return children[0].cos()
        if unit.kind == "tanh":
            # Several times faster than torch.tanh in double precision.
            return children[0].mul(2).sigmoid_().mul_(2).sub_(1)
        if unit.module is not None:
            with torch.no_grad():
                return unit.module(children[0].T).T
        assert unit.values is not None
        values = unit.values.to(self.inputs.device)
        if unit.kind == "inputs":
            return self.inputs.index_select(0, values)
        if unit.kind == "mix":
            return torch.addmm(values[:, -1:], values[:, :-1], _joined(children))
        if unit.kind == "tangent":
            return self._slopes(unit.children[0], *values.tensor_split([-len(children[0])], 1))
        if unit.kind == "radial":
            points, parts = children[0], chunks(children[0].shape[1], len(values) // 4)
            return torch.cat([values[:, -1] @ radial(values[:, :-1], points[:, p]) for p in parts])[
                None
            ]
        if unit.kind == "step":
            return torch.where(children[0] > values[0], values[2], values[1])
        return read_curves(values, children[0][0])

    def shifted(self, unit: Unit, shift: Tensor) -> Tensor:
        """A unit's activations, with `shift` added to its `trained_weights` laid end to end."""
        own = unit.trained_weights
        parts = shift.split([each.numel() for each in own])
        moved = [each.detach() + part.view_as(each) for each, part in zip(own, parts, strict=True)]
        if unit.module is not None:
            named = dict(zip(dict(unit.module.named_parameters()), moved, strict=True))
            return torch.func.functional_call(unit.module, named, self[unit.children[0]].T).T
        for _ in moved:
            unit = unit.children[0].children[0]
        values = self[unit]
        for weights in reversed(moved):
            values = torch.nn.functional.silu(torch.addmm(weights[:, -1:], weights[:, :-1], values))
        return values

    @torch.no_grad()
    def _slopes(self, unit: Unit, directions: Tensor, multiples: Tensor) -> Tensor:
        """By differences, since a user's module need not support forward-mode derivatives."""
        pairs = zip(directions * _NUDGE, multiples, strict=True)
        nudged = torch.stack([multiple @ self.shifted(unit, shift) for shift, multiple in pairs])
        return (nudged - multiples @ self[unit]) / _NUDGE

    def standardised(self, units: tuple[Unit, ...], weights: Tensor) -> Unit:
        """The weighted sum of `units`, scaled to mean 0 and variance 1 on these rows."""
        total = weights @ _joined([self[unit] for unit in units])
        centre = total.mean()
        total = total - centre
        scale = total.square().sum().div(len(total) - 1).clamp(min=torch.finfo(total.dtype).tiny)
        scale = scale.rsqrt()
        unit = Unit("mix", units, (torch.cat([weights, -centre[None]]) * scale)[None])
        self._known[unit] = (total * scale)[None]
        return unit


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def radial(centres: Tensor, points: Tensor) -> Tensor:
    """exp(−‖centre − point‖²), (k, n), for centres (k, m) and points (m, n)."""
    # One product gives the whole exponent, and in base 2, whose power is the quickest.
    left = torch.cat(
        [2 * centres, -centres.square().sum(1, True), -torch.ones_like(centres[:, :1])], 1
    )
    right = torch.cat([points, torch.ones_like(points[:1]), points.square().sum(0, True)])
    # Subnormal numbers would slow every later product a hundredfold.
    return (left / math.log(2) @ right).clamp_(_LEAST_EXPONENT, 0).exp2_()


def projected_kernel(points: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """PKP (n, n) and KB, for `radial`'s K of points (m, n), P = I − BBᵀ and `basis` B (n, k)."""
    kernel = radial(points.T, points)
    cross = (basis.T.contiguous() @ kernel).T
    half = cross - basis @ (basis.T @ cross) / 2
    left, right = torch.cat([half, basis], 1), torch.cat([basis, half], 1)
    # Each strip's part below the diagonal mirrors one that is done already.
    for start in range(0, len(kernel), _STRIP):
        strip = slice(start, start + _STRIP)
        kernel[strip, :start] = kernel[:start, strip].T
        kernel[strip, start:].addmm_(left[strip], right[start:].T, alpha=-1)
    return kernel, cross


def read_curves(table: Tensor, at: Tensor) -> Tensor:
    """Tabulated curves (k, grid) at the values (n,), as (k, n)."""
    position = grid_position(at, table.shape[1])
    left = position.long().clamp_(max=table.shape[1] - 2).expand(len(table), -1)
    return torch.lerp(table.gather(1, left), table[:, 1:].gather(1, left), position - left[0])


def grid_position(values: Tensor, points: int) -> Tensor:
    """Where values fall on `points` equal steps over ±REACH, from 0 to points − 1."""
    return values.clamp(-REACH, REACH).add_(REACH).mul_((points - 1) / (2 * REACH))


@cache
def curve_tables() -> dict[str, Tensor]:
    """Curves (k, grid) whose N(0, 1) combinations are draws from a Gaussian process.

    Each family holds the leading Karhunen–Loève terms of a squared-exponential kernel under a
    near-normal input, less the constant and linear parts, scaled to unit variance. "kink" holds
    single hinges instead, each of unit variance.
    """
    mass = torch.softmax(-0.5 * GRID**2, 0)
    line = torch.stack([torch.ones_like(GRID), GRID])
    off_line = torch.eye(len(GRID), dtype=GRID.dtype) - line.T @ (line * mass)
    root = torch.softmax(-0.5 * (GRID / 1.2) ** 2, 0).sqrt()
    tables = {}
    for name, (length, count) in _CURVE_KERNELS.items():
        kernel = torch.exp(-0.5 * ((GRID[:, None] - GRID) / length) ** 2)
        kernel = off_line @ kernel @ off_line.T
        variances, vectors = torch.linalg.eigh(root[:, None] * kernel * root)
        table = ((kernel * root) @ vectors[:, -count:] / variances[-count:].sqrt()).T
        tables[name] = (table / (table**2 @ mass).sum().sqrt()).contiguous()
    hinges = (GRID - KINKS[:, None]).relu() @ off_line.T
    tables["kink"] = hinges / (hinges**2 @ mass).sqrt()[:, None]
    return tables
