"""The Bayesian model of a fit: priors on the output layer and the globals, and the likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import biject_to
from torch.distributions.transforms import Transform, identity_transform

from bayesdml.core.problem import Problem
from bayesdml.network import Network


@dataclass(frozen=True)
class StatedPrior:
    """A constant with a prior of its own, in natural units.

    `natural` maps the constant's weight to those units, and `onto` the real line to the prior's
    support. They differ when a user's prior narrows the support.
    """

    position: int
    prior: Any  # a torch or a Pyro distribution
    natural: Transform
    onto: Transform


@dataclass(frozen=True)
class BayesianModel:
    """The Pyro model: call it, or give it to `pyro.render_model` or `Predictive`.

    Sites are one per constant (the mean of each θ term, and each global), "weights" for the
    output layer, and "y". The same density on unconstrained `coordinates` serves the samplers.
    """

    problem: Problem
    network: Network

    def __call__(self, observe: bool = True) -> Tensor:
        """Run the model on the training rows. With `observe=False`, "y" is drawn too."""
        problem = self.problem
        phi = self.network.design(problem.inputs).phi(self.sample_weights())
        # Outer plates leave a unit axis where the rows go.
        phi = phi.squeeze(-3) if phi.ndim > 2 else phi
        with pyro.plate("row", problem.n, dim=-1), pyro.poutine.scale(scale=self._row_scale):
            outcome = problem.likelihood.distribution(phi, problem.rows)
            return pyro.sample("y", outcome, obs=problem.rows.y if observe else None)

    def sample_weights(self) -> Tensor:
        """The model's latent sites, joined into the network's weights (..., M)."""
        problem, network = self.problem, self.network
        size, spread = network.n_parameters, network.variance.sqrt()
        stated = {each.position: each for each in self.stated}
        parts = []
        for p, name in enumerate(problem.likelihood.names):
            if p in problem.wiring.fixed:
                value = network.weights[p]
            elif p in stated:
                own = stated[p].prior
                # Pyro cannot sample a plain torch distribution until it is wrapped.
                own = own if callable(own) else dist.TransformedDistribution(own, [])
                value = stated[p].natural.inv(pyro.sample(name, own).to(spread))
            else:
                centred = bool(problem.to_raw[p].count_nonzero() > 1)
                prior = dist.Normal(network.prior_mean[p], spread[p])
                value = pyro.sample(f"{name} at mean T" if centred else name, prior)
            parts.append(value)
        weights = torch.stack(torch.broadcast_tensors(*parts), -1)
        if len(spread) > size:
            hidden = pyro.sample("weights", dist.Normal(0.0, spread[size:]).to_event(1))
            weights = torch.cat([weights, hidden.expand(*weights.shape[:-1], -1)], -1)
        return weights

    @property
    def _row_scale(self) -> Tensor:
        return self.problem.weights.clamp(min=torch.finfo(torch.float64).tiny)

    @cached_property
    def stated(self) -> tuple[StatedPrior, ...]:
        likelihood, given = self.problem.likelihood, self.problem.priors
        own = {each.name: each for each in likelihood.globals}
        stated = []
        for p, name in enumerate(likelihood.names):
            natural = own[name].transform if name in own else identity_transform
            if name in given:
                onto = biject_to(given[name].support)
                stated.append(StatedPrior(p, given[name], natural, onto))
            elif name in own:
                stated.append(StatedPrior(p, own[name].prior, natural, natural))
        return tuple(stated)

    @cached_property
    def free(self) -> Tensor:
        """Positions of the weights that are not fixed."""
        fixed = self.problem.wiring.fixed
        return torch.tensor([i for i in range(len(self.network.weights)) if i not in fixed]).to(
            self.problem.device
        )

    @cached_property
    def _normal_precision(self) -> Tensor:
        precision = 1 / self.network.variance
        precision[[each.position for each in self.stated] + list(self.problem.wiring.fixed)] = 0.0
        return precision

    def weights(self, coordinates: Tensor) -> Tensor:
        """The network's weights (..., M) at unconstrained coordinates (..., M)."""
        for each in self.stated:
            if each.onto != each.natural:
                value = each.natural.inv(each.onto(coordinates[..., each.position]))
                coordinates = coordinates.select_scatter(value, -1, each.position)
        return coordinates

    def log_prior(self, coordinates: Tensor) -> Tensor:
        """The prior's log density in the coordinates, up to a constant."""
        total = (coordinates - self.network.prior_mean).square() @ self._normal_precision * -0.5
        for each in self.stated:
            free = coordinates[..., each.position]
            value = each.onto(free)
            total = total + each.prior.log_prob(value) + each.onto.log_abs_det_jacobian(free, value)
        return total

    def initial_coordinates(self) -> Tensor:
        """The trained weights, with any that a prior rules out moved inside its support."""
        coordinates = self.network.weights.clone()
        for each in self.stated:
            free = each.onto.inv(each.natural(coordinates[each.position]))
            inside = each.prior.support.check(each.natural(coordinates[each.position]))
            coordinates[each.position] = free if inside and free.isfinite() else 0.0
        if not (finite := self.weights(coordinates).isfinite()).all():
            name = self.problem.likelihood.names[int((~finite).nonzero()[0])]
            raise ValueError(f"priors['{name}'] lies outside the values that '{name}' can take.")
        return coordinates
