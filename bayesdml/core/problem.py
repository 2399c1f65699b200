"""A data set joined to a family: tensors, the likelihood, and which parameter reads what."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from bayesdml.absorption import AbsorbedLoss, Units
from bayesdml.core.instruments import add_first_stage, instrumented, stage_columns
from bayesdml.data import Dataset, NewRows
from bayesdml.families import Family, Likelihood, Loss, Rows, bind
from bayesdml.families.handlers import own_copy
from bayesdml.network import InputMap, WeightedLoss, Wiring, fit_inputs

MAX_VARYING = 64


@dataclass(frozen=True)
class Problem:
    """Everything that is fixed before training.

    Inside the package T is centred at `t_centre`, so φ's intercepts are the index at that
    treatment. `priors` holds the user's distributions; numbers that fix a parameter are in the
    likelihood or the wiring.
    """

    data: Dataset
    likelihood: Likelihood
    input_map: InputMap
    wiring: Wiring
    t_centre: Tensor
    priors: Mapping[str, Distribution]

    @property
    def n(self) -> int:
        return len(self.data.y)

    @property
    def device(self) -> torch.device:
        return self.t_centre.device

    @cached_property
    def to_raw(self) -> Tensor:
        """(P, P), from φ to the user's units."""
        matrix = torch.eye(len(self.likelihood.names)).to(self.t_centre)
        for p, pair in enumerate(self.likelihood.intercept_of):
            if pair is not None:
                matrix[pair[0], p] = -self.t_centre[pair[1]]
        return matrix

    @cached_property
    def rows(self) -> Rows:
        return tensor_rows(self.data, self.t_centre)

    @cached_property
    def inputs(self) -> Tensor:
        """The network's inputs, (d', n)."""
        return self.input_map(self.data.x, self.device)

    @cached_property
    def weights(self) -> Tensor:
        """Sampling weights of mean 1, (n,)."""
        given = as_tensor(self.data.weights, self.device)
        return self.t_centre.new_ones(self.n) if given is None else given

    @cached_property
    def cluster(self) -> Tensor | None:
        return as_tensor(self.data.cluster, self.device)

    @cached_property
    def second_cluster(self) -> Tensor | None:
        return as_tensor(self.data.second_cluster, self.device)

    @cached_property
    def objective(self) -> WeightedLoss:
        weights = None if self.data.weights is None else self.weights
        return WeightedLoss(self.likelihood, self.rows, weights, self.cluster)

    @cached_property
    def units(self) -> Units | None:
        codes, sets = as_tensor(self.data.units, self.device), self.data.encoder.absorbed
        return None if codes is None else Units.of(codes, tuple(each.size for each in sets))

    @cached_property
    def absorbed(self) -> AbsorbedLoss | None:
        """The objective with the units' effects removed, unless controls stand for them."""
        if self.units is None or self.data.controls:
            return None
        return AbsorbedLoss(self.objective, self.units)

    def theta(self, phi: Tensor) -> Tensor:
        """θ in the user's units, (..., terms), from φ (..., P)."""
        if phi.ndim > 1 and phi.shape[-2] > 1 and not phi.stride(-2):
            # Constant coefficients are one row, repeated.
            return self.theta(phi[..., :1, :]).expand(*phi.shape[:-1], -1)
        return phi @ self.to_raw[: len(self.likelihood.terms)].T


def as_tensor(values: np.ndarray | None, device: torch.device) -> Tensor | None:
    return None if values is None else torch.tensor(values, device=device)


def tensor_rows(data: Dataset | NewRows, t_centre: Tensor) -> Rows:
    """The likelihood's view of the data, with T centred."""
    names = ("y", "offset", "trials", "censored", "available")
    fields = {name: as_tensor(getattr(data, name, None), t_centre.device) for name in names}
    if isinstance(data, Dataset):
        fields["stage"] = as_tensor(stage_columns(data), t_centre.device)
    return Rows(t=torch.tensor(data.t, device=t_centre.device) - t_centre, **fields)


def pose(
    data: Dataset,
    family: Family,
    priors: Mapping[str, Any],
    device: torch.device,
    input_map: InputMap | None = None,
) -> Problem:
    """Check the family, priors and `varying` against the data, and join them."""
    for name, prior in priors.items():
        scalar = isinstance(prior, Distribution) and prior.batch_shape + prior.event_shape == ()
        if not (scalar and not prior.support.is_discrete) and not isinstance(prior, Real):
            raise TypeError(
                f"priors['{name}'] must be a scalar continuous distribution, such as "
                f"pyro.distributions.Normal(0., 1.), or a number that fixes it; got {prior!r}."
            )
    data, family = instrumented(data, family)
    numbers = {name: float(value) for name, value in priors.items() if isinstance(value, Real)}
    t_centre = torch.zeros(data.t.shape[-1], dtype=torch.float64, device=device)
    rows = tensor_rows(data, t_centre)
    bound = partial(
        bind, family, rows, outcome=data.outcome, terms=data.terms, alternatives=data.alternatives
    )
    likelihood = add_first_stage(bound(), data, rows)
    _check_names("priors", priors, likelihood.names)
    _check_names("varying", data.varying, likelihood.names)
    for name in numbers:
        if data.varying.get(name):
            raise ValueError(f"'{name}' is both fixed by priors= and given covariates by varying=.")
    held = {name: value for name, value in numbers.items() if name not in likelihood.terms}
    if held:
        likelihood = add_first_stage(bound(fixed=held), data, rows)

    fixed = {p: numbers[name] for p, name in enumerate(likelihood.terms) if name in numbers}
    columns = [
        data.varying.get(name, data.main_inputs if name in likelihood.terms else ())
        for name in likelihood.names
    ]
    for p, name in enumerate(likelihood.terms):
        if "Intercept" in name or (isinstance(family, Loss) and p not in likelihood.slopes):
            columns[p] = (*columns[p], *data.controls)
    input_map = input_map or fit_inputs(data.x)
    allowed = tuple(() if p in fixed else input_map.reading(c) for p, c in enumerate(columns))
    wiring = Wiring(allowed, input_map.curved, input_map.heavy, fixed)
    if len(wiring.varying) > MAX_VARYING:
        raise ValueError(
            f"θ(x) has {len(wiring.varying)} components that vary with the covariates, and the "
            f"limit is {MAX_VARYING}. Use fewer treatment terms, or hold some constant with "
            "varying={term: '1'}."
        )

    # Centring moves a slope into its intercept, which must be free to take it.
    pairs = [(p, *pair) for p, pair in enumerate(likelihood.intercept_of) if pair is not None]
    blocked = {
        column
        for p, intercept, column in pairs
        if likelihood.terms[intercept] in priors or not set(allowed[p]) <= set(allowed[intercept])
    }
    for column in {column for _, _, column in pairs} - blocked:
        t_centre[column] = rows.t[:, column].mean()
    laws = {name: own_copy(law, rows.t) for name, law in priors.items() if name not in numbers}
    return Problem(data, likelihood, input_map, wiring, t_centre, laws)


def _check_names(keyword: str, given: Iterable[str], names: tuple[str, ...]) -> None:
    for name in given:
        if name not in names:
            raise ValueError(
                f"{keyword}= names '{name}', which this model lacks. Its parameters: "
                f"{', '.join(names)}."
            )
