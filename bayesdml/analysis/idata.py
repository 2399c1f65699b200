"""A fit's draws as ArviZ groups. Every array is a copy, so changing one leaves the fit whole."""

import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from pyro.infer import Predictive
from torch import Tensor

from bayesdml._util.runtime import isolated
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.analysis.draws import as_fitted, check_kept
from bayesdml.core.problem import Problem
from bayesdml.estimand import Target
from bayesdml.estimation import Estimator
from bayesdml.families import Likelihood

PRIOR_DRAWS = 500

# By name, the dimensions and the values.
Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]

_SAMPLE = ("chain", "draw")


def arviz() -> ModuleType:
    """ArviZ, imported on first use and without 0.23's notice of its successor."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        import arviz

    return arviz


def to_idata(
    estimator: Estimator,
    targets: Sequence[Target] = (),
    log_likelihood: bool = False,
    posterior_predictive: bool = False,
    prior: bool = False,
) -> Any:
    """See `Fit.to_idata`."""
    problem, posterior = estimator.problem, estimator.posterior
    if log_likelihood:
        check_likelihood(problem.likelihood)
    shape, weights = posterior.draws.shape[:2], posterior.draws.flatten(0, 1)
    kept = len(weights) * (log_likelihood + posterior_predictive) + PRIOR_DRAWS * prior
    check_kept(problem.n, kept, 1, "Ask for fewer groups, or fit with fewer draws= or rows.")
    coords = {"term": list(problem.likelihood.terms), "row": _row_labels(problem.data.index)}
    with isolated(child_seed(estimator.settings.seed, Stream.POSTERIOR_PREDICTIVE)):
        groups: dict[str, Variables] = {
            "posterior": parameters(problem, posterior.draws),
            "sample_stats": {k: (_SAMPLE, _copy(v)) for k, v in posterior.sample_stats.items()},
            "observed_data": {"y": (("row",), problem.data.y.copy())},
            "corrected": {},
        }
        for target in targets:
            answer = estimator.answer(target, 0.95)
            # netCDF and ArviZ 1 read a slash as a path.
            name = answer.estimand.name.replace(" / ", "/").replace("/", " over ")
            if name in groups["posterior"] or name in (*coords, *_SAMPLE):
                raise ValueError(
                    f"The name '{name}' is taken in these groups. Give each target its own name, "
                    "or call to_idata once for each."
                )
            dims = (*_SAMPLE, f"{name}_term")
            coords[dims[-1]] = list(answer.estimand.terms)
            averages = estimator.bootstrap.averages(answer.estimand, weights)
            groups["posterior"][name] = dims, _copy(averages.unflatten(0, shape))
            groups["corrected"][name] = dims, answer.corrected[None].copy()
        pointwise = {}
        if log_likelihood:
            pointwise["log_likelihood"] = as_fitted(
                estimator,
                problem,
                weights,
                lambda phi, part: -problem.likelihood.loss(phi, problem.rows.take(part)),
            )
        if posterior_predictive:
            pointwise["posterior_predictive"] = posterior_outcomes(estimator, problem, weights)
        for group, values in pointwise.items():
            groups[group] = {"y": ((*_SAMPLE, "row"), values.reshape(*shape, -1))}
        if prior:
            # Its own seed, so that it does not depend on which other groups were asked for.
            with isolated(child_seed(estimator.settings.seed, Stream.PRIOR_PREDICTIVE)):
                drawn, outcomes = prior_draws(estimator, problem, PRIOR_DRAWS)
            groups["prior"] = parameters(problem, drawn[None])
            groups["prior_predictive"] = {"y": ((*_SAMPLE, "row"), outcomes[None])}
    return _assemble(groups, coords)


def check_likelihood(likelihood: Likelihood) -> None:
    if likelihood.quasi:
        raise ValueError(
            f"Family '{likelihood.family.name}' is a quasi-likelihood, not a distribution "
            "of the outcome, so it has no log-likelihood for LOO or WAIC. Compare such fits by "
            "their targets, or use a full likelihood such as 'beta'."
        )


def parameters(problem: Problem, weights: Tensor) -> Variables:
    """Mean θ and the free globals in natural units, from weights (chains, draws, M)."""
    likelihood = problem.likelihood
    means = weights[..., : len(likelihood.names)]
    natural = likelihood.natural(means)
    return {
        "mean_theta": ((*_SAMPLE, "term"), _copy(problem.theta(means))),
        **{each.name: (_SAMPLE, _copy(natural[each.name])) for each in likelihood.globals},
    }


def posterior_outcomes(estimator: Estimator, problem: Problem, weights: Tensor) -> np.ndarray:
    """An outcome per draw and row of `problem`, (draws, n), from torch's current random state."""
    return as_fitted(
        estimator,
        problem,
        weights,
        lambda phi, part: problem.likelihood.distribution(phi, problem.rows.take(part)).sample(),
    )


@torch.no_grad()
def prior_draws(estimator: Estimator, problem: Problem, count: int) -> tuple[Tensor, np.ndarray]:
    """Weights (count, M) and outcomes (count, n), from torch's current random state."""
    if problem.absorbed is not None:
        raise ValueError("Absorbed effects have no prior, so this fit has no prior predictions.")
    model = estimator.posterior.model(problem)
    with pyro.poutine.block():
        sites = Predictive(model, num_samples=count, parallel=True)(observe=False)
        weights = pyro.condition(model.sample_weights, sites)()
    return weights.reshape(count, -1), sites["y"].reshape(count, -1).cpu().numpy()


def _copy(values: Tensor) -> np.ndarray:
    return values.detach().cpu().numpy().copy()


def _row_labels(index: pd.Index) -> np.ndarray:
    """The data's index, if it can be a coordinate: ArviZ selects rows by unique, flat labels.

    netCDF holds numbers, naive times and text, so any other label becomes text.
    """
    labels = np.array(index.to_flat_index())
    if labels.dtype.kind not in "iufM":
        labels = np.array([str(label) for label in labels], dtype=object)
    return labels if pd.Index(labels).is_unique else np.arange(len(index))


def _assemble(groups: dict[str, Variables], coords: dict[str, Any]) -> Any:
    az = arviz()
    import xarray as xr

    datasets = {}
    for group, variables in groups.items():
        if variables:
            dataset = xr.Dataset(variables, attrs={"inference_library": "bayesdml"})
            labels = {dim: coords.get(str(dim), np.arange(n)) for dim, n in dataset.sizes.items()}
            datasets[group] = dataset.assign_coords(labels)
    if az.__version__.startswith("0."):
        return az.InferenceData(**datasets)
    return xr.DataTree.from_dict(datasets)
