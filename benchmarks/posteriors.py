"""SVI's posterior of targets against NUTS's, on the same data: `python -m benchmarks.posteriors`.

The targets are means over the fitted rows, so no bootstrap weights hide a difference.
"""

import argparse

import numpy as np
from tabulate import tabulate

import bayesdml as bd
from benchmarks.designs import DESIGNS

SEED = 2027
NAMES = ("beta", "weak_overlap", "nonlinear_confounding", "many_controls", "logit", "skewed_counts")
TARGETS = ("slope", "ame")


def measure(name, seed):
    arguments = DESIGNS[name](np.random.default_rng(seed)).arguments
    svi, nuts = (
        bd.fit(**arguments, method=method, progress=False).to_idata(*TARGETS).posterior
        for method in ("svi", "nuts")
    )
    row = {"design": name}
    for target in TARGETS:
        guide, chains = svi[target].to_numpy(), nuts[target].to_numpy()
        row[f"{target}: sd ratio"] = f"{guide.std() / chains.std():.2f}"
        row[f"{target}: gap in sd"] = f"{(guide.mean() - chains.mean()) / chains.std():+.2f}"
    return row


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=SEED)
    seed = parser.parse_args(arguments).seed
    print(
        tabulate([measure(name, seed) for name in NAMES], "keys", "github", disable_numparse=True)
    )


if __name__ == "__main__":
    main()
