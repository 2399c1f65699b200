"""The Bayesian model of a fit, as one Pyro function. Every density is read off that function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import biject_to
from torch.distributions.transforms import Transform, identity_transform

from bayesdml.absorption import LinearEffects, linearise
from bayesdml.core.problem import Problem
from bayesdml.families import Rows
from bayesdml.families.handlers import own_copy, unvalidated
from bayesdml.network import Design, Network

# A scale is log-normal around 1, and within a factor of 20 of it 19 times in 20.
LOG_SCALE_SD = 1.5


@dataclass(frozen=True, eq=False)
class Site:
    """A latent site, whose value is `onto` of some unconstrained coordinates."""

    name: str
    coordinates: int | slice
    onto: Transform


@dataclass(frozen=True)
class Quadratic:
    """The loss of some rows to second order around the weights `at`."""

    at: Tensor
    loss: float
    gradient: Tensor
    hessian: Tensor

    def change(self, weights: Tensor) -> Tensor:
        step = weights - self.at
        return (step * (self.gradient + 0.5 * step @ self.hessian)).sum(-1)


@dataclass(frozen=True)
class BayesianModel:
    """The Pyro model: call it, or give it to `pyro.render_model`, `Predictive`, `SVI` or `NUTS`.

    Its sites are one per constant (the mean of each θ term, and each global), "weight scales" for
    the wide layer, "weights" for the output layer, and "y".

    Attributes:
        temperature: Divides the log-likelihood, where the family overstates what a row tells.
        stride: Only one row in so many is in "y". The others enter through `others`.
        effects: Of any absorbed units, which are no sites: they follow the weights, from where
            they are best at the network's.
    """

    problem: Problem
    network: Network
    temperature: float = 1.0
    stride: int = 1
    others: Quadratic | None = None
    effects: LinearEffects | None = None

    def __post_init__(self) -> None:
        if self.effects is None and self.problem.absorbed is not None:
            effects = linearise(self.problem.absorbed, self.network, self.problem.inputs)
            object.__setattr__(self, "effects", effects)

    @property
    def divisor(self) -> float:
        """Of the rows' log-likelihood."""
        return self.temperature * (1.0 if self.effects is None else self.effects.stretch)

    def __call__(self, observe: bool = True) -> Tensor:
        """Run the model on the training rows. With `observe=False`, "y" is drawn too."""
        weights = self.sample_weights()
        if self.others is not None:
            pyro.factor("other rows", self.others.change(weights) / -self.divisor)
        phi = self.design.phi(weights)
        # Outer plates leave a unit axis where the rows go.
        phi = phi.squeeze(-3) if phi.ndim > 2 else phi
        with pyro.plate("row", phi.shape[-2], dim=-1), pyro.poutine.scale(scale=self._row_scale):
            outcome = self.problem.likelihood.distribution(phi, self._rows)
            return pyro.sample("y", outcome, obs=self._rows.y if observe else None)

    def sample_weights(self) -> Tensor:
        """The model's latent sites, joined into the network's weights (..., M)."""
        network, size = self.network, self.network.n_parameters
        constants = [
            natural.inv(pyro.sample(name, prior).to(network.weights)) if name else prior
            for name, prior, natural in self._constants
        ]
        weights = torch.stack(torch.broadcast_tensors(*constants), -1)
        if self.effects is not None and self.problem.likelihood.globals:
            # Integrating over a normal equation's effects leaves its scale once for each.
            log_scales = weights[..., len(self.problem.likelihood.terms) :].sum(-1)
            count = self.effects.units.count - len(self.effects.units.sizes)
            pyro.factor("absorbed effects", count * log_scales / self.divisor)
        if len(network.weights) == size:
            return weights
        spread = network.variance[size:].sqrt()
        if network.scaled_by is not None:
            scales = pyro.sample("weight scales", self._scale_prior)
            # The 1 at the end serves the weights whose scale is numbered −1.
            padded = torch.nn.functional.pad(scales, (0, 1), value=1.0)
            spread = spread * padded[..., network.scaled_by[size:]]
        hidden = pyro.sample("weights", dist.Normal(0.0, spread).to_event(1))
        return torch.cat([weights.expand(*hidden.shape[:-1], -1), hidden], -1)

    @cached_property
    def design(self) -> Design:
        return self.design_of(slice(0, None, self.stride))

    def design_of(self, rows: slice | Tensor) -> Design:
        plain = self.network.design(self.problem.inputs[:, rows])
        return plain if self.effects is None else self.effects.design(plain, rows)

    @cached_property
    def _rows(self) -> Rows:
        return self.problem.rows.take(slice(0, None, self.stride))

    @cached_property
    def _row_scale(self) -> Tensor:
        scale = self.problem.weights[:: self.stride] / self.divisor
        return scale.clamp(min=torch.finfo(scale.dtype).tiny)

    @cached_property
    def _scale_prior(self) -> Any:
        zeros = self.network.weights.new_zeros(self.network.n_scales)
        return dist.LogNormal(zeros, LOG_SCALE_SD).to_event(1)

    @cached_property
    def _constants(self) -> list[tuple[str, Any, Transform]]:
        """Each constant's site, its prior, and the map from its weight to the prior's units.

        A fixed constant has no site, and its value stands in for the prior.
        """
        problem, network = self.problem, self.network
        own = {each.name: each for each in problem.likelihood.globals}
        constants: list[tuple[str, Any, Transform]] = []
        for p, name in enumerate(problem.likelihood.names):
            natural = own[name].transform if name in own else identity_transform
            if p in problem.wiring.fixed:
                constants.append(("", network.weights[p], natural))
            elif name in problem.priors or name in own:
                stated = problem.priors[name] if name in problem.priors else own[name].prior
                prior = own_copy(stated, network.weights)
                # Pyro cannot sample a plain torch distribution until it is wrapped.
                prior = prior if callable(prior) else dist.TransformedDistribution(prior, [])
                constants.append((name, prior, natural))
            else:
                centred = bool(problem.to_raw[p].count_nonzero() > 1)
                prior = dist.Normal(network.prior_mean[p], network.variance[p].sqrt())
                constants.append((f"{name} at mean T" if centred else name, prior, natural))
        return constants

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        """The latent sites. Coordinates are laid out as the M weights, then the log scales."""
        size, total = self.network.n_parameters, len(self.network.weights)
        sites = [
            Site(name, p, biject_to(prior.support))
            for p, (name, prior, _) in enumerate(self._constants)
            if name
        ]
        if self.network.n_scales:
            sites.append(Site("weight scales", slice(total, None), dist.transforms.ExpTransform()))
        if total > size:
            sites.append(Site("weights", slice(size, total), identity_transform))
        return tuple(sites)

    @cached_property
    def free(self) -> Tensor:
        """Positions of the weights that are not fixed."""
        fixed = self.problem.wiring.fixed
        free = [i for i in range(len(self.network.weights)) if i not in fixed]
        return torch.tensor(free, dtype=torch.long, device=self.problem.device)

    def weights(self, coordinates: Tensor) -> Tensor:
        """The network's weights (..., M) at unconstrained coordinates (..., M + scales)."""
        values = {site.name: site.onto(coordinates[..., site.coordinates]) for site in self.sites}
        with unvalidated(), _AtValues(values):
            return self.sample_weights()

    def log_joint(self, coordinates: Tensor) -> Tensor:
        """The log density of the coordinates and the outcomes, (...)."""
        return self._log_density(self, coordinates)

    def log_prior(self, coordinates: Tensor) -> Tensor:
        return self._log_density(self.sample_weights, coordinates)

    def _log_density(self, program: Callable[[], Tensor], coordinates: Tensor) -> Tensor:
        values, terms = {}, []
        for site in self.sites:
            free = coordinates[..., None, site.coordinates]
            values[site.name] = site.onto(free)
            if site.onto != identity_transform:
                jacobian = site.onto.log_abs_det_jacobian(free, values[site.name])
                terms.append(jacobian.flatten(coordinates.ndim - 1))
        with unvalidated(), _AtValues(values, terms):
            program()
        return sum((term.sum(-1) for term in terms), coordinates.new_zeros(()))

    def initial_coordinates(self) -> Tensor:
        """The trained weights, with any that a prior rules out moved inside its support."""
        network = self.network
        coordinates = torch.cat([network.weights, network.weights.new_zeros(network.n_scales)])
        for p, (name, prior, natural) in enumerate(self._constants):
            if name:
                value = natural(coordinates[p])
                free = biject_to(prior.support).inv(value)
                coordinates[p] = free if prior.support.check(value) and free.isfinite() else 0.0
        if not (finite := self.weights(coordinates).isfinite()).all():
            name = self.problem.likelihood.names[int((~finite).nonzero()[0])]
            raise ValueError(f"priors['{name}'] lies outside the values that '{name}' can take.")
        return coordinates


class _AtValues(Messenger):
    """Give the latent sites these values, and add every site's log density to `terms`.

    It does what `condition` and `trace` do together, several times faster, and hides the sites
    from outer handlers.
    """

    def __init__(self, values: Mapping[str, Tensor], terms: list[Tensor] | None = None) -> None:
        super().__init__()
        self.values, self.terms = values, terms

    def _pyro_sample(self, msg: Any) -> None:
        msg["stop"] = True
        if not msg["is_observed"]:
            if msg["name"] not in self.values:
                return  # a plate's indices
            msg.update(value=self.values[msg["name"]], done=True)
        if self.terms is not None:
            self.terms.append(msg["fn"].log_prob(msg["value"]) * msg["scale"])
