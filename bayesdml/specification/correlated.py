"""Correlated random effects, for a likelihood from which the units' effects cannot be removed.

The intercepts read each unit's own level of every treatment (Mundlak 1978). What is left of a
treatment then varies only within units, so it is unrelated to their effects. That level is net of
a network in the covariates: the plain mean would carry their noise, and leave some confounding.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from bayesdml.absorption import unit_effects
from bayesdml.core.problem import Problem, pose
from bayesdml.core.training import grow_treatment, training_rows
from bayesdml.data import Dataset
from bayesdml.data.units import with_controls
from bayesdml.network import Activations

Controls = Sequence[Mapping[str, np.ndarray]]

# A set with fewer levels than this gets a covariate for each, which assumes nothing.
_FEW_LEVELS = 20
# Each costs a grown network. Further treatments are mostly dummies of controls.
_MAX_NETWORKS = 6


def correlated(problem: Problem) -> Problem:
    """The same model, with controls in place of its absorbed effects."""
    likelihood, terms = problem.likelihood, problem.likelihood.terms
    fixed = {terms[p]: value for p, value in problem.wiring.fixed.items()}
    priors = {**problem.priors, **fixed, **likelihood.model.fixed}
    data = data_with(problem.data, _controls(problem))
    return pose(data, likelihood.family, priors, problem.device)


def data_with(data: Dataset, controls: Controls) -> Dataset:
    """With these covariates, by name and for each absorbed set, after the formula's own."""
    assert data.units is not None
    pairs = zip(data.encoder.absorbed, controls, strict=True)
    sets = tuple(replace(each, controls=own) for each, own in pairs)
    encoder, x = replace(data.encoder, absorbed=sets), with_controls(data.x, sets, data.units)
    return replace(data, x=x, encoder=encoder, covariates=encoder.covariate_names)


def _controls(problem: Problem) -> Controls:
    data, units = problem.data, problem.units
    assert units is not None
    given = data.t if data.z is None else np.concatenate([data.t, data.z], -1)
    names = [*data.terms, *data.instruments]
    if given.ndim == 3:
        names = [f"{name}[{option}]" for option in data.alternatives for name in names]
    columns = torch.tensor(given.reshape(problem.n, -1), device=problem.device)
    allowed = max(problem.wiring.allowed, key=len)
    rows = training_rows(problem, np.ones(problem.n, dtype=bool), np.random.default_rng(0))
    activations = Activations(problem.inputs[:, rows])
    for column in columns.T[: _MAX_NETWORKS * bool(allowed)]:
        if (spread := column.std()) > 0:
            standard = (column[rows] - column.mean()) / spread
            network = grow_treatment(problem, rows, standard, activations, allowed)
            column -= spread * network(problem.inputs)[:, 0]
    centred = columns - columns.mean(0)
    effects = (
        unit_effects(units, centred, problem.weights).cpu().numpy()
        if names
        else centred.numpy(force=True)
    )
    sizes, found = units.sums(torch.ones_like(problem.weights)).cpu().numpy(), []
    for each, span in zip(data.encoder.absorbed, units.spans, strict=True):
        if 1 < each.size < _FEW_LEVELS:
            labels = (":".join(map(str, row)) for row in zip(*each.labels.values(), strict=True))
            own = {
                f"{each.name}[{label}]": row
                for label, row in zip(labels, np.eye(each.size), strict=True)
            }
        else:
            own = {
                f"{name} by {each.name}": effects[span, at].copy() for at, name in enumerate(names)
            }
            # A small unit's level says less about its effect.
            if np.ptp(sizes[span]) > 0 or not own:
                own[f"log rows by {each.name}"] = np.log(sizes[span].clip(1))
        found.append(own)
    return found
