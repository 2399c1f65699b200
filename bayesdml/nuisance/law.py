"""The law of T given X, as a few weighted nodes per row over which expectations are sums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from bayesdml._util.runtime import make_contiguous
from bayesdml.core.problem import Problem
from bayesdml.families import Rows
from bayesdml.nuisance.stated import check_stated

_SCALAR_NODES = 7
_SIMULATED = 100_000


@dataclass(frozen=True)
class TreatmentLaw:
    """T is `centres[c] + scale · residuals[e]` with chance `chances[c] · masses[e]`.

    Shapes: centres (C, n, D), chances (C, n), scale (n, D), residuals (E, D), masses (E,). For a
    choice D is J·K, and `available` (E, J) goes with the residuals.
    """

    centres: Tensor
    chances: Tensor
    scale: Tensor
    residuals: Tensor
    masses: Tensor
    available: Tensor | None = None

    def __post_init__(self) -> None:
        make_contiguous(self)

    @property
    def size(self) -> int:
        return len(self.centres) * len(self.residuals)

    @property
    def discrete(self) -> bool:
        return len(self.residuals) == 1

    def without(self, columns: Sequence[int]) -> "TreatmentLaw":
        """For a function that reads none of these columns: one residual, if only they have any."""
        moving = self.residuals.ne(0).any(0).nonzero()[:, 0].tolist()
        if self.discrete or self.available is not None or not set(moving) <= set(columns):
            return self
        return replace(self, residuals=self.residuals[:1], masses=self.masses.new_ones(1))

    def nodes(self, rows: Rows, part: slice | Tensor) -> tuple[Rows, Tensor]:
        """`rows[part]` at every node, on a leading axis of K, and the nodes' masses (K, n)."""
        rows = rows.take(part)
        t = self.centres[:, None, part] + self.scale[part] * self.residuals[:, None]
        mass = self.chances[:, None, part] * self.masses[:, None]
        at = rows.at_nodes(t.flatten(0, 1))
        if self.available is not None:
            at = replace(at, available=self.available[:, None].expand(at.t.shape[:-1]))
        return at, mass.flatten(0, 1)


def residual_nodes(residuals: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """Nodes (E, D) and masses (E,) with the moments of `residuals` (n, D), and the donor rows.

    One dimension gets Gauss quadrature (Golub and Welsch 1969). More get evenly spaced donor rows,
    transformed to the exact mean and covariance.
    """
    mass = weights / weights.sum()
    live = (residuals.abs().amax(0) > 0).nonzero()[:, 0]
    if len(live) == 0:
        return residuals[:1], mass.new_ones(1), None
    if len(live) == 1:
        points, masses = _gauss_quadrature(residuals[:, live[0]], mass)
        nodes = residuals.new_zeros(len(points), residuals.shape[1])
        return nodes.index_copy_(1, live, points[:, None]), masses, None
    count = min(max(24, 2 * len(live)), len(residuals))
    donors = (
        residuals.square()
        .sum(1)
        .argsort()[((torch.arange(count) + 0.5) * len(residuals) / count).long()]
    )
    centre = mass @ residuals
    spread = (residuals - centre).T * mass @ (residuals - centre)
    nodes = residuals[donors] - residuals[donors].mean(0)
    white = nodes @ _matrix_power(nodes.T @ nodes / count, -0.5)
    return centre + white @ _matrix_power(spread, 0.5), mass.new_full((count,), 1 / count), donors


def even_nodes(residuals: Tensor, weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Nodes (count, D) of equal mass for one moving column, with its mean and variance.

    Gauss's few nodes are exact for polynomials, and poor for a kink or a step.
    """
    mass = weights / weights.sum()
    order = residuals.sum(1).argsort()
    levels = (torch.arange(count).to(mass) + 0.5) / count
    nodes = residuals[order[torch.searchsorted(mass[order].cumsum(0), levels)]]
    centre = mass @ residuals
    stretch = (mass @ (residuals - centre).square() / nodes.var(0, correction=0)).sqrt()
    nodes = centre + (nodes - nodes.mean(0)) * stretch.nan_to_num(0.0, 0.0)
    return nodes, mass.new_full((count,), 1 / count)


def _matrix_power(matrix: Tensor, power: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * torch.where(values > 1e-10 * values[-1], values**power, 0.0) @ vectors.T


def _gauss_quadrature(values: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """Ritz values and weights of the Krylov space of diag(values), by the Lanczos process."""
    basis = mass.sqrt()[None]
    while len(basis) < _SCALAR_NODES:
        new = values * basis[-1]
        for _ in range(2):
            new = new - (basis @ new) @ basis
        if new.norm() < 1e-8:
            break
        basis = torch.cat([basis, (new / new.norm())[None]])
    points, vectors = torch.linalg.eigh(basis * values @ basis.T)
    return points, vectors[0].square()


def known_law(treatment: Any, problem: Problem) -> TreatmentLaw:
    """The law that the user states with `treatment=`; see `bayesdml.fit` for its forms."""
    law = _read_law(treatment, problem)
    mean = (law.chances[..., None] * law.centres).sum(0)
    between = (law.chances[..., None] * (law.centres - mean).square()).sum(0)
    within = law.scale.square() * (law.masses @ law.residuals.square())
    check_stated(problem, mean, between + within, law.discrete)
    return law


def _read_law(treatment: Any, problem: Problem) -> TreatmentLaw:
    data, t = problem.data, problem.rows.t
    if t.ndim != 2:
        raise ValueError("treatment= is not available for choice models; leave it out.")
    raw = torch.tensor(data.t, device=problem.device)
    if callable(treatment) and not isinstance(treatment, Distribution):
        treatment = treatment(data.columns.copy())
    if isinstance(treatment, Distribution) and not treatment.has_enumerate_support:
        return _location_scale(treatment, raw, problem)
    if isinstance(treatment, Distribution):
        _check_shape(treatment, problem.n, ())
        values = treatment.enumerate_support(expand=False).reshape(-1, 1)
        chances = treatment.log_prob(values).exp().to(t).expand(-1, problem.n)
        # A categorical treatment is drawn as its level's position.
        levels = torch.eye(t.shape[1] + 1).to(t)[:, 1:] if t.shape[1] > 1 else values.to(t)
    else:
        given = np.full(problem.n, float(treatment)) if isinstance(treatment, Real) else treatment
        chance = torch.tensor(np.asarray(data.align(given, "treatment"), dtype=float)).to(t)
        chances, levels = torch.stack([1 - chance, chance]), t.new_tensor([[0.0], [1.0]])
        if (wrong := int((~((chance > 0) & (chance < 1))).sum())) > 0:
            raise ValueError(
                f"treatment= has {wrong} probabilities that are not strictly between 0 and 1."
            )
    fits = levels.shape == (len(chances), t.shape[1])
    if not fits or not (raw[:, None] == levels).all(-1).any(-1).all():
        raise ValueError(
            f"treatment= describes {len(chances)} possible values, but {', '.join(data.terms)} "
            "takes others. A probability suits a 0/1 treatment; otherwise pass a distribution."
        )
    centres = (levels - problem.t_centre)[:, None].expand(-1, problem.n, -1)
    return TreatmentLaw(centres, chances, torch.zeros_like(t), t[:1] * 0, t.new_ones(1))


def _check_shape(law: Distribution, n: int, event: tuple[int, ...]) -> None:
    if law.batch_shape not in ((), (1,), (n,)) or law.event_shape != event:
        raise ValueError(
            f"treatment= must have batch shape () or ({n},) and event shape {event}; got "
            f"{tuple(law.batch_shape)} and {tuple(law.event_shape)}."
        )


def _location_scale(law: Distribution, raw: Tensor, problem: Problem) -> TreatmentLaw:
    """Each row's exact mean and variance, around the law's pooled standardised shape."""
    n, width = raw.shape
    _check_shape(law, n, (width,) if width > 1 else ())
    mean, scale = (each.to(raw).reshape(-1, width).expand(n, -1) for each in (law.mean, law.stddev))
    count = max(_SIMULATED // law.batch_shape.numel(), 1)
    drawn = ((law.sample((count,)) - law.mean) / law.stddev).to(raw).reshape(-1, width)
    drawn = (drawn - drawn.mean(0)) / drawn.std(0)
    nodes, masses, _ = residual_nodes(drawn, torch.ones_like(drawn[:, 0]))
    centres = (mean - problem.t_centre)[None]
    return TreatmentLaw(centres, raw.new_ones(1, n), scale, nodes, masses)
