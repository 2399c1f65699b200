"""β(x) from embeddings, with and without `network=`: `python -m benchmarks.embeddings`.

The peers are deep-inference with 5 folds, stochtree's BCF, and a plain network that is tuned on
held-out rows. The columns are those of `benchmarks.rows`.
"""

import argparse
import copy
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import nn

from bayesdml.study import Sample
from benchmarks import rows
from benchmarks.contenders import _quiet
from benchmarks.designs.priors import random_network

_LATENT, _COLUMNS = 6, 64
_WIDTHS, _DECAYS, _RATES = (32, 128), (0.01, 0.3, 3.0), (0.003, 0.01)
_BATCH, _PATIENCE, _MAX_EPOCHS = 128, 10, 200


def embedding(rng, n=2000):
    """64 noisy, non-linear views of 6 latent traits, on which α and β are random networks.

    Each data set has its own networks.
    """
    traits = rng.standard_normal((n, _LATENT))
    loadings = rng.normal(0, _LATENT**-0.5, (_LATENT, _COLUMNS))
    x = np.tanh(traits @ loadings + rng.normal(0, 0.5, _COLUMNS))
    x += 0.05 * rng.standard_normal(x.shape)
    first, second = (random_network(rng, _LATENT)(traits) for _ in range(2))
    confounder, slope = (
        (first - first.mean()) / first.std(),
        (second - second.mean()) / second.std(),
    )
    slope = 0.5 + 0.5 * slope
    t = rng.normal(0.6 * confounder)
    arguments = {"y": rng.normal(confounder + slope * t), "t": t, "x": x}
    return Sample(arguments, {"slope": 0.5}, effects={"t": slope})


def _without_intervals(estimate):
    return estimate, estimate * np.nan, estimate * np.nan


def deep_inference(arguments, seed):
    from deep_inference import structural_dml

    torch.manual_seed(seed)
    with _quiet():
        result = structural_dml(*rows.arrays(arguments), family="linear", n_folds=5)
    return _without_intervals(result.theta_hat[:, 1])


def plain_network(arguments, seed):
    """Two ReLU layers to (α, β). A fifth of the rows choose the width, decay, rate and epoch."""
    torch.manual_seed(seed)
    y, t, x = (torch.tensor(each, dtype=torch.float32) for each in rows.arrays(arguments))
    x = (x - x.mean(0)) / x.std(0)
    held, used = torch.randperm(len(y)).tensor_split([len(y) // 5])

    def loss(network, at):
        alpha, beta = network(x[at]).T
        return (y[at] - alpha - beta * t[at]).square().mean()

    def trained(width, decay, rate):
        hidden = (nn.Linear(x.shape[1], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        network = nn.Sequential(*hidden, nn.Linear(width, 2))
        optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=decay)
        losses = []
        while len(losses) < _MAX_EPOCHS and np.argmin([*losses, np.inf]) + _PATIENCE >= len(losses):
            for batch in used[torch.randperm(len(used))].split(_BATCH):
                optimiser.zero_grad()
                loss(network, batch).backward()
                optimiser.step()
            losses.append(loss(network, held).item())
            if losses[-1] == min(losses):
                best = copy.deepcopy(network)
        return min(losses), best

    fits = (trained(*each) for each in product(_WIDTHS, _DECAYS, _RATES))
    _, network = min(fits, key=lambda each: each[0])
    return _without_intervals(network(x)[:, 1].detach().numpy())


CONTENDERS = {
    "bayesdml, network=(64, 64)": partial(rows.ours, network=(64, 64)),
    "bayesdml": rows.ours,
    "tuned plain network": plain_network,
    "deep-inference": deep_inference,
    "BCF": rows.bcf,
}
DESIGNS = {"embedding": embedding, "teacher_network": rows.ROW_DESIGNS["teacher_network"]}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--replications", type=int, default=5)
    parser.add_argument(
        "--seed", type=int, default=rows.SEED, help="those below 1000 are for tuning"
    )
    options = parser.parse_args(arguments)
    count, seed = options.replications, options.seed
    rows.show(
        {
            name: rows.score(CONTENDERS, rows.samples_of(name, DESIGNS[name], count, seed))
            for name in options.designs
        }
    )


if __name__ == "__main__":
    main()
