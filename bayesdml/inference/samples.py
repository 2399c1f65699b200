"""A posterior from the user's own samples of the model's sites."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.inference.model import BayesianModel
from bayesdml.inference.posterior import Posterior
from bayesdml.inference.whitening import whiten

# As `draws=` requires.
_LEAST_DRAWS = 10


def posterior_from_samples(
    problem: Problem, posterior: Posterior, samples: Mapping[str, Any]
) -> Posterior:
    """`posterior` with other draws, which get the sandwich rescaling if its own did.

    `samples` holds each latent site of the model as (draws, ...) or (chains, draws, ...).
    """
    model = posterior.model(problem)
    coordinates = _coordinates(model, samples)
    if posterior.calibrated:
        coordinates = whiten(model, problem.n).calibrate(coordinates)
    weights = model.weights(coordinates)
    if not (finite := weights.isfinite().flatten(0, 1).all(0)).all():
        name = problem.likelihood.names[int((~finite).nonzero()[0])]
        raise ValueError(f"samples['{name}'] has values that '{name}' cannot take.")
    return replace(
        posterior,
        network=replace(posterior.network, weights=weights.mean((0, 1))),
        draws=weights,
        elbo=weights.new_zeros(0),
        converged=True,
        sample_stats={},
    )


def _coordinates(model: BayesianModel, samples: Mapping[str, Any]) -> Tensor:
    """The samples, checked and unconstrained: (chains, draws, M + scales)."""
    names = ", ".join(repr(site.name) for site in model.sites)
    if not isinstance(samples, Mapping):
        raise TypeError(
            f"samples must map the sites of fit.model ({names}) to their draws, as "
            f"MCMC.get_samples() does; got {type(samples).__name__}."
        )
    start, found = model.initial_coordinates(), {}
    for site in model.sites:
        if site.name not in samples:
            raise ValueError(f"samples lacks the site '{site.name}'. fit.model has {names}.")
        values = torch.as_tensor(samples[site.name]).detach().to(start)
        event = start[site.coordinates].shape
        batch = values.shape[: values.ndim - len(event)]
        # Plates leave unit axes, and a single chain needs none.
        axes = [size for size in batch if size > 1]
        if values.shape != batch + event or len(axes) > 2 or batch.numel() < _LEAST_DRAWS:
            each = "".join(f", {size}" for size in event)
            raise ValueError(
                f"samples['{site.name}'] has shape {tuple(values.shape)}. It must be "
                f"(draws{each or ','}) or (chains, draws{each}), with {_LEAST_DRAWS} draws or more."
            )
        found[site] = site.onto.inv(values).reshape(-1, axes[-1], *event)
        inside = site.onto.codomain.check(values).all() and found[site].isfinite().all()
        if not inside:
            raise ValueError(
                f"samples['{site.name}'] has values that are not finite, or that its prior rules "
                "out. Pass the site's own values, not unconstrained ones."
            )
    shapes = {site.name: tuple(values.shape[:2]) for site, values in found.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"The sites differ in their numbers of (chains, draws): {shapes}.")
    coordinates = start.repeat(*shapes.popitem()[1], 1)
    for site, values in found.items():
        coordinates[..., site.coordinates] = values
    return coordinates
