"""The model, reparameterised so that its posterior is nearly N(0, I).

A mean-field guide drops no correlation there, and NUTS needs no mass matrix. The weights are
whitened given the prior's scales, which removes the funnel between the two.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from bayesdml.inference.laplace import Laplace, approximate
from bayesdml.inference.model import BayesianModel, Quadratic
from bayesdml.inference.scales import Rescaling, rescaling


@dataclass(frozen=True)
class Whitened:
    """A Pyro model of one site, "u": an entry for each free weight, then one for each scale.

    Attributes:
        root: (F, F), from u to the weights' departures from the mode, at the mode's scales.
        rescale: From those to other scales, if the model has any.
    """

    model: BayesianModel
    laplace: Laplace
    root: Tensor
    rescale: Rescaling | None

    def __call__(self) -> None:
        u = pyro.sample("u", dist.Normal(self.origin, 1.0).to_event(1).mask(False))
        pyro.factor("posterior", self.log_density(u))

    @cached_property
    def origin(self) -> Tensor:
        return self.root.new_zeros(len(self.root) + self.model.network.n_scales)

    def log_density(self, u: Tensor) -> Tensor:
        """The log posterior at u (..., F + scales), up to a constant."""
        coordinates, log_jacobian = self.coordinates(u)
        return self.model.log_joint(coordinates) + log_jacobian

    def coordinates(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The model's coordinates, and the log determinant of the map up to a constant."""
        mode, free, size = self.laplace.mode, self.model.free, len(self.root)
        mean, departure, moves = mode[free], u[..., :size] @ self.root, u[..., size:]
        if self.rescale is None:
            drawn, log_jacobian = mean + departure, u.new_zeros(())
        else:
            drawn, moves, log_jacobian = self.rescale(mean, departure, moves)
        count = len(self.model.network.weights)
        weights = mode[:count].expand(*u.shape[:-1], -1).index_copy(-1, free, drawn)
        return torch.cat([weights, mode[count:] + moves], -1), log_jacobian

    def calibrate(self, coordinates: Tensor) -> Tensor:
        """Draws with the open-faced sandwich adjustment of Shaby (2014), where it is needed."""
        if self.laplace.noise is None:
            return coordinates
        values, vectors = torch.linalg.eigh(self.root @ self.laplace.noise @ self.root.T)
        stretch = (self.laplace.factor @ vectors * values.relu().sqrt()) @ (vectors.T @ self.root)
        free = coordinates[..., self.model.free]
        centre = free.flatten(0, -2).mean(0)
        return coordinates.index_copy(-1, self.model.free, centre + (free - centre) @ stretch)


def whiten(model: BayesianModel, exact_rows: int) -> Whitened:
    """Whiten at the mode on all rows. Past `exact_rows`, the others enter to second order."""
    network, free, laplace = model.network, model.free, approximate(model)
    identity = torch.eye(len(free)).to(laplace.mode)
    root = torch.linalg.solve_triangular(laplace.factor, identity, upper=False)
    rescale = None
    if network.scaled_by is not None:
        mean, log_scales = laplace.mode[free], laplace.mode[len(network.weights) :]
        spread = network.variance[free].sqrt()
        rescale = rescaling(mean, laplace.factor, network.scaled_by[free], spread, log_scales)
    if model.problem.n > exact_rows:
        model = _thinned(model, -(-model.problem.n // exact_rows), laplace.expansion)
    return Whitened(model, laplace, root, rescale)


def _thinned(model: BayesianModel, stride: int, whole: Quadratic) -> BayesianModel:
    design = replace(model, stride=stride).design
    objective = model.problem.objective.take(slice(0, None, stride))
    loss, score, curvature = objective.derivatives(design.phi(whole.at))
    others = Quadratic(
        whole.at,
        whole.loss - float(loss.sum()),
        whole.gradient - design.gradient(score),
        whole.hessian - design.hessian(curvature),
    )
    return replace(model, stride=stride, others=others)
