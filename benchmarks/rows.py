"""Each row's effect β(x) against stochtree's BCF: `python -m benchmarks.rows`.

The table gives the RMSE over rows, the share of rows that their 95% intervals cover, and the mean
width. Every design has a normal outcome, which is the only kind that BCF fits.
"""

import argparse
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from tabulate import tabulate

import bayesdml as bd
from bayesdml.study import Sample
from benchmarks.designs import DESIGNS, STRUCTURE

SEED = 2027


def weak_heterogeneity(rng, n=2000):
    """A smooth effect whose variation is mostly too weak to be found."""
    x = rng.standard_normal((n, 8))
    t = rng.binomial(1, expit(0.6 * x[:, 0]))
    slope = 0.5 + 0.15 * np.sin(x[:, 0]) + 0.1 * x[:, 1] + 0.1 * np.tanh(x[:, 2] * x[:, 3])
    y = rng.normal(x[:, 0] + np.sin(x[:, 4]) + slope * t)
    return Sample({"y": y, "t": t, "x": x}, {"slope": 0.5}, effects={"t": slope})


_NAMES = ("weak_overlap", "nonlinear_confounding", "many_controls", "wavy", "rare_treatment")
ROW_DESIGNS = {"weak_heterogeneity": weak_heterogeneity} | {
    name: (DESIGNS | STRUCTURE)[name] for name in (*_NAMES, "teacher_network")
}


def acic_samples(folder, settings):
    """ACIC 2016's instances, from a folder with covariates.csv.gz and instances.csv.gz."""
    covariates = pd.read_csv(folder / "covariates.csv.gz")
    instances = pd.read_csv(folder / "instances.csv.gz")
    for setting in settings:
        own = instances[instances["setting"] == setting].reset_index()
        arguments = {"formula": "y ~ t | .", "data": covariates.assign(y=own["y"], t=own["z"])}
        yield Sample(arguments, {"slope": own["effect"].mean()}, effects={"t": own["effect"]})


def arrays(arguments):
    """y, t and x for a peer, with a dummy for each level of a factor."""
    if "data" not in arguments:
        return [np.asarray(arguments[name], dtype=float) for name in ("y", "t", "x")]
    frame = arguments["data"]
    columns = (frame["y"], frame["t"], pd.get_dummies(frame.drop(columns=["y", "t"])))
    return [np.array(each, dtype=float) for each in columns]


def ours(arguments, seed, **options):
    """Each row's estimate, and the ends of its interval."""
    table = bd.fit(**arguments, **options, seed=seed, progress=False).theta(interval=True)["t"]
    return table.to_numpy().T


def bcf(arguments, seed):
    """With 10 warm-start and 300 MCMC draws, and its defaults otherwise."""
    from stochtree import BCFModel

    y, t, x = arrays(arguments)
    model, general = BCFModel(), {"random_seed": seed, "num_threads": 1}
    model.sample(x, t, y, num_gfr=10, num_mcmc=300, general_params=general)
    draws = model.predict(x, t, terms="cate")
    return draws.mean(1), *np.quantile(draws, [0.025, 0.975], axis=1)


def score(contenders, samples):
    """A row per contender, averaged over the samples. One without intervals returns NaN ends."""
    records = []
    for seed, sample in enumerate(samples):
        truth = np.asarray(sample.effects["t"])
        for name, contender in contenders.items():
            start = time.process_time()
            estimate, lower, upper = contender(sample.arguments, seed)
            covered = np.where(np.isnan(lower), np.nan, (lower <= truth) & (truth <= upper))
            records.append(
                {
                    "method": name,
                    "RMSE": np.sqrt(np.mean((estimate - truth) ** 2)),
                    "rows covered": covered.mean(),
                    "width": np.mean(upper - lower),
                    "CPU seconds": time.process_time() - start,
                }
            )
    return pd.DataFrame(records).groupby("method", sort=False).mean().reset_index()


def samples_of(name, design, count, seed):
    return (
        design(np.random.default_rng([seed, zlib.crc32(name.encode()), k])) for k in range(count)
    )


def show(tables):
    table = pd.concat(tables, names=["design"]).reset_index("design")
    formats = ("", "", ".3f", ".1%", ".3f", ".1f")
    print(
        tabulate(table, "keys", "github", floatfmt=formats, showindex=False).replace("nan%", "nan ")
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="*", choices=ROW_DESIGNS, default=list(ROW_DESIGNS))
    parser.add_argument("--replications", type=int, default=5)
    parser.add_argument("--seed", type=int, default=SEED, help="seeds below 1000 are for tuning")
    parser.add_argument("--acic", type=Path, help="a folder with the ACIC 2016 instances")
    parser.add_argument(
        "--settings", type=int, nargs="+", default=range(4, 77, 8), help="odd ones are for tuning"
    )
    parser.add_argument("--only-ours", action="store_true")
    options = parser.parse_args(arguments)

    contenders = {"bayesdml": ours} | ({} if options.only_ours else {"BCF": bcf})
    samples = {
        name: samples_of(name, ROW_DESIGNS[name], options.replications, options.seed)
        for name in options.designs
    }
    if options.acic:
        samples["ACIC 2016"] = acic_samples(options.acic, options.settings)
    show({name: score(contenders, each) for name, each in samples.items()})


if __name__ == "__main__":
    main()
