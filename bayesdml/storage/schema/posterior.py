"""Schema of the posterior's draws."""

import torch

from bayesdml.inference import Posterior
from bayesdml.storage.schema.given import Given
from bayesdml.storage.schema.network import pack_network, unpack_network
from bayesdml.storage.tree import Tree, tensor


def pack_posterior(posterior: Posterior) -> Tree:
    return {
        "network": pack_network(posterior.network),
        "draws": posterior.draws,
        "elbo": posterior.elbo,
        "converged": posterior.converged,
        "sample_stats": dict(posterior.sample_stats),
        "calibrated": posterior.calibrated,
        "temperature": posterior.temperature,
        "unseen": posterior.unseen,
    }


def unpack_posterior(saved: Tree, given: Given) -> Posterior:
    return Posterior(
        network=unpack_network(saved["network"], given),
        draws=tensor(saved["draws"], given.device),
        elbo=tensor(saved["elbo"], given.device),
        converged=saved["converged"],
        # The sampler's statistics stay on the CPU whatever the device.
        sample_stats={name: torch.tensor(each) for name, each in saved["sample_stats"].items()},
        calibrated=saved["calibrated"],
        temperature=saved.get("temperature", 1.0),
        unseen=None if saved.get("unseen") is None else tensor(saved["unseen"], given.device),
    )
