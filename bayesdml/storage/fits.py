"""`save` and `load`: what goes in the file, and the check on code that is passed in again."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bayesdml import families
from bayesdml.data import Dataset
from bayesdml.families import Family, Likelihood
from bayesdml.problem import tensor_rows
from bayesdml.runtime import isolated
from bayesdml.settings import resolve_device
from bayesdml.storage import container, graph
from bayesdml.trained import Trained

_PROBE_ROWS = 200
# Loose enough for another processor's rounding.
_TOLERANCE = 1e-7


def save(trained: Trained, path: str | PathLike[str]) -> None:
    """Write a fit, with its training data, to one file. A failure leaves an existing file whole."""
    data, likelihood = trained.problem.data, trained.problem.likelihood
    family = likelihood.family
    nodes, arrays = graph.pack(trained, {"data": data, "likelihood": likelihood})
    data_body, data_arrays = data.to_state()
    with isolated():
        fingerprint = _fingerprint(trained)
    body = {
        "data": data_body,
        "family": {
            "name": family.name,
            "options": family.options if family.builtin else None,
            "theta_dim": family.theta_dim,
            "parameters": likelihood.names,
            "quasi": likelihood.quasi,
            "fixed": dict(likelihood.model.fixed),
        },
        "nodes": nodes,
    }
    container.write(Path(path).expanduser(), body, {**data_arrays, **arrays, **fingerprint})


def load(
    path: str | PathLike[str],
    *,
    family: str | Family | Callable[..., Any] | None = None,
    loss: Callable[..., torch.Tensor] | None = None,
    network: torch.nn.Module | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    device: str | torch.device = "cpu",
) -> Trained:
    """Open a saved fit. A file holds no code, so any of your own is passed in again.

    Args:
        family, loss: The fit's own Pyro function or loss, if it had one.
        network: A module built like the fit's own. It is copied, and given the saved weights.
        functions: Your functions that the formula calls, by name.
        device: Where the fit answers questions, whatever it was trained on.
    """
    where = resolve_device(device)
    body, arrays = container.read(Path(path).expanduser())
    with isolated():
        try:
            data = Dataset.from_state(body["data"], arrays, functions)
            saved = body["family"]
            likelihood = _bind(_family(saved, family, loss), saved, data, where)
            outside = {"data": data, "likelihood": likelihood}
            trained = graph.unpack(body["nodes"], arrays, outside, network, where)
            _check_fingerprint(trained, arrays)
        except (LookupError, AttributeError, TypeError) as error:
            raise ValueError(f"'{path}' is incomplete or damaged: {error!r}.") from error
    # The sampler's statistics stay on the CPU whatever the device.
    stats = {name: values.cpu() for name, values in trained.posterior.sample_stats.items()}
    return replace(trained, posterior=replace(trained.posterior, sample_stats=stats))


def _family(saved: Mapping[str, Any], family: Any, loss: Any) -> Family:
    name, is_loss = saved["name"], saved["theta_dim"] is not None
    keyword, given, other = ("loss", loss, family) if is_loss else ("family", family, loss)
    if other is not None:
        raise ValueError(f"This fit was made with {keyword}= '{name}'; pass only that keyword.")
    if given is None and saved["options"] is None:
        raise ValueError(
            f"This fit was made with your own {keyword} '{name}', and a file holds no code. Pass "
            f"it in again: bd.load(path, {keyword}={name})."
        )
    if is_loss:
        return families.from_loss(loss, saved["theta_dim"])
    return families.resolve(name, **saved["options"]) if given is None else families.resolve(given)


def _bind(
    family: Family, saved: Mapping[str, Any], data: Dataset, device: torch.device
) -> Likelihood:
    uncentred = torch.zeros(data.t.shape[-1], dtype=torch.float64, device=device)
    likelihood = families.bind(
        family,
        tensor_rows(data, uncentred),
        outcome=data.outcome,
        terms=data.terms,
        alternatives=data.alternatives,
        fixed=saved["fixed"],
    )
    for fact, found in ("parameters", list(likelihood.names)), ("quasi", likelihood.quasi):
        if found != saved[fact]:
            raise ValueError(
                f"'{family.name}' is not the saved fit's '{saved['name']}': it has {fact}={found}, "
                f"and the fit had {fact}={saved[fact]}."
            )
    return likelihood


def _fingerprint(trained: Trained) -> dict[str, np.ndarray]:
    """φ and the loss on some rows, which only the same network and likelihood reproduce."""
    problem = trained.problem
    probe = slice(0, None, -(-problem.n // _PROBE_ROWS))
    with torch.no_grad():
        inputs = problem.input_map(problem.data.x[probe], problem.device)
        phi = trained.posterior.network(inputs)
        loss = problem.likelihood.loss(phi, problem.rows.take(probe))
    return {
        "fingerprint.phi": phi.contiguous().numpy(force=True),
        "fingerprint.loss": loss.contiguous().numpy(force=True),
    }


def _check_fingerprint(trained: Trained, saved: Mapping[str, np.ndarray]) -> None:
    culprits = {
        "fingerprint.phi": "The network does not give the saved fit's θ(x)",
        "fingerprint.loss": f"'{trained.problem.likelihood.family.name}' does not give the saved "
        "fit's loss",
    }
    for key, found in _fingerprint(trained).items():
        slack = _TOLERANCE * np.abs(saved[key]).mean(0)
        if not np.isclose(found, saved[key], _TOLERANCE, slack, equal_nan=True).all():
            raise ValueError(
                f"{culprits[key]} on the training rows. Pass in the same definition that the fit "
                "was made with."
            )
