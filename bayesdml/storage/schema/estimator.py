"""Schema of a whole fit, and the check on code that is passed in again."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from bayesdml.core.problem import Problem
from bayesdml.core.settings import Settings
from bayesdml.data import Dataset
from bayesdml.estimand import Subject
from bayesdml.estimation import Estimator, Ready, with_waiting
from bayesdml.network import Network
from bayesdml.specification.correlated import data_with
from bayesdml.specification.means import mean_data, quantity_data
from bayesdml.storage.schema.dataset import pack_dataset, unpack_dataset
from bayesdml.storage.schema.encoder import Functions
from bayesdml.storage.schema.given import Given
from bayesdml.storage.schema.network import pack_architecture, unpack_architecture
from bayesdml.storage.schema.nuisances import pack_nuisances, unpack_nuisances
from bayesdml.storage.schema.posterior import pack_posterior, unpack_posterior
from bayesdml.storage.schema.problem import pack_problem, unpack_problem
from bayesdml.storage.tree import Tree

_SUBJECTS = {
    "curved": Subject.DISTRIBUTION,
    "mean": Subject.MEAN,
    "quantity": Subject.QUANTITY,
    "correlated": Subject.UNITS,
}
_PROBE_ROWS = 200
# Loose enough for another processor's rounding.
_TOLERANCE = 1e-7


def pack_estimator(estimator: Estimator) -> Tree:
    settings = estimator.settings
    return {
        "data": pack_dataset(estimator.problem.data),
        "settings": {
            "method": settings.method,
            "seed": settings.seed,
            "folds": settings.folds,
            "repeats": settings.repeats,
            "split": settings.split,
            "chains": settings.chains,
            "draws": settings.draws,
            "warmup": settings.warmup,
            "n_jobs": settings.n_jobs,
        },
        "architecture": pack_architecture(estimator.architecture),
        "known_treatment": estimator.known_treatment,
        "model": _pack_model(estimator),
        "companions": {
            key: _pack_model(companion)
            for key, subject in _SUBJECTS.items()
            if (companion := _companion(estimator, subject))
        },
        "notes": estimator.notes,
    }


def unpack_estimator(saved: Tree, given: Given, functions: Functions) -> Estimator:
    keys = ("method", "seed", "folds", "repeats", "split", "chains", "draws", "warmup", "n_jobs")
    settings = Settings(*(saved["settings"][key] for key in keys))
    architecture = unpack_architecture(saved["architecture"], given)

    def model(part: Tree, data: Dataset, given: Given) -> Estimator:
        problem = unpack_problem(part["problem"], data, given)
        posterior = unpack_posterior(part["posterior"], given)
        _check_fingerprint(problem, posterior.network, part["fingerprint"])
        splits = tuple(unpack_nuisances(split, problem) for split in part["splits"])
        return Estimator(
            problem, settings, architecture, posterior, splits, saved["known_treatment"]
        )

    written = model(saved["model"], unpack_dataset(saved["data"], functions), given)
    companions = {}
    for key, part in saved["companions"].items():
        subject, data, own = _SUBJECTS[key], written.problem.data, given
        if subject is Subject.UNITS:
            data = data_with(data, [dict(each) for each in part["controls"]])
        elif subject is not Subject.DISTRIBUTION:
            # Its family is a built-in one, whatever the user's is.
            derive = mean_data if subject is Subject.MEAN else quantity_data
            data, own = derive(data), replace(given, family=None, loss=None)
        found = model(part, data, own)
        companions[subject] = Ready(with_waiting(found) if subject is Subject.UNITS else found)
    return with_waiting(replace(written, companions=companions, notes=tuple(saved["notes"])))


def _companion(estimator: Estimator, subject: Subject) -> Estimator | None:
    """Trained now if it was waiting, so that the file opens whole. None if it cannot be."""
    with suppress(ValueError):
        if subject in estimator.companions:
            return estimator.model_of(subject)
    return None


def _pack_model(estimator: Estimator) -> Tree:
    return {
        "problem": pack_problem(estimator.problem),
        "controls": [
            list(each.controls.items()) for each in estimator.problem.data.encoder.absorbed
        ],
        "posterior": pack_posterior(estimator.posterior),
        "splits": [pack_nuisances(split) for split in estimator.splits],
        "fingerprint": _fingerprint(estimator.problem, estimator.posterior.network),
    }


@torch.no_grad()
def _fingerprint(problem: Problem, network: Network) -> dict[str, np.ndarray]:
    """φ and the loss on some rows, which only the same network and likelihood reproduce."""
    probe = slice(0, None, -(-problem.n // _PROBE_ROWS))
    phi = network(problem.input_map(problem.data.x[probe], problem.device))
    loss = problem.likelihood.loss(phi, problem.rows.take(probe))
    return {"phi": phi.numpy(force=True), "loss": loss.numpy(force=True)}


def _check_fingerprint(problem: Problem, network: Network, saved: Tree) -> None:
    culprits = {
        "phi": "The network does not give the saved fit's θ(x)",
        "loss": f"'{problem.likelihood.family.name}' does not give the saved fit's loss",
    }
    for key, found in _fingerprint(problem, network).items():
        slack = _TOLERANCE * np.abs(saved[key]).mean(0)
        if not np.isclose(found, saved[key], _TOLERANCE, slack, equal_nan=True).all():
            raise ValueError(
                f"{culprits[key]} on the training rows. Pass in the same definition that the fit "
                "was made with."
            )
