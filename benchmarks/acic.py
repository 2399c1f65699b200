"""The sample ATT on ACIC 2016: `python -m benchmarks.acic FOLDER`.

The folder holds replication 1 of the competition's 77 settings (Dorie, Hill, Shalit, Scott and
Cervone 2019), as covariates.csv.gz, instances.csv.gz (setting, z, y, effect), truth.csv (setting,
satt, sd_y) and competitors.csv (method, setting, est, lower, upper). Errors and lengths are in
units of sd_y. Odd settings are for tuning, and even ones for reporting.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tabulate import tabulate

import bayesdml as bd
from benchmarks import contenders

SEED = 2027
LISTED_COMPETITORS = 5
# Known for the methods that are run here: the RMSE of the rows' effects, and CPU seconds.
_OWN_RUNS = ["row_rmse", "seconds"]


def answers(covariates, instance, seed):
    """Our three rows for one setting, with the row effects' RMSE and the CPU seconds."""
    start = time.process_time()
    frame = covariates.assign(z=instance.z.to_numpy(), y=instance.y.to_numpy())
    fit = bd.fit("y ~ z | .", frame, seed=seed, progress=False)
    table = fit.compare("att", over="sample").to_frame().rename(columns={"estimate": "est"})
    return table[["method", "est", "lower", "upper"]].assign(
        setting=instance.setting.iloc[0],
        row_rmse=np.sqrt(np.mean((fit.theta().z.to_numpy() - instance.effect.to_numpy()) ** 2)),
        seconds=time.process_time() - start,
    )


def peer_answers(covariates, instance, seed):
    """Rows like those of `answers`, for BCF and for the causal forest's doubly robust ATT."""
    x = pd.get_dummies(covariates).to_numpy(float)
    y, z = instance.y.to_numpy(), instance.z.to_numpy()

    def bcf():
        draws = contenders.bcf_effects(y, z.astype(float), x, seed)
        att = draws[z == 1].mean(0)
        return att.mean(), *np.quantile(att, [0.025, 0.975]), draws.mean(1)

    def forest():
        model = contenders.causal_forest(y, z, x, seed)
        att, reach = model.att_(T=1).item(), 1.96 * model.att_stderr_(T=1).item()
        return att, att - reach, att + reach, model.effect(x)

    rows = []
    for method, run in ("BCF", bcf), ("causal forest", forest):
        start = time.process_time()
        *limits, effects = run()
        rmse = np.sqrt(np.mean((effects - instance.effect.to_numpy()) ** 2))
        rows.append([method, *limits, instance.setting.iloc[0], rmse, time.process_time() - start])
    columns = ["method", "est", "lower", "upper", "setting", "row_rmse", "seconds"]
    return pd.DataFrame(rows, columns=columns)


def scores(rows, truth):
    """A line for each method, from the least RMSE on."""
    rows = rows.merge(truth, on="setting")
    rows = rows.assign(
        bias=(rows.est - rows.satt) / rows.sd_y,
        covers=(rows.lower <= rows.satt) & (rows.satt <= rows.upper),
        length=(rows.upper - rows.lower) / rows.sd_y,
    )
    by_method = rows.groupby("method")
    table = by_method[["bias", "covers", "length", *rows.columns.intersection(_OWN_RUNS)]].mean()
    table.insert(0, "RMSE", by_method.bias.agg(lambda error: np.sqrt(np.mean(error**2))))
    return table.sort_values("RMSE")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--settings", type=int, nargs="+", default=list(range(2, 78, 2)))
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--jobs", type=int, default=-1, help="workers; the default is all cores")
    parser.add_argument("--output", type=Path, help="a CSV file for each setting's answers")
    parser.add_argument("--peers", action="store_true", help="also run BCF and a causal forest")
    options = parser.parse_args(arguments)

    names = "covariates.csv.gz", "instances.csv.gz", "truth.csv", "competitors.csv"
    covariates, instances, truth, rivals = (pd.read_csv(options.folder / name) for name in names)
    tasks = (
        delayed(run)(covariates, instances[instances.setting == setting], options.seed)
        for setting in options.settings
        for run in ([answers, peer_answers] if options.peers else [answers])
    )
    ours = pd.concat(Parallel(options.jobs)(tasks))
    if options.output:
        ours.to_csv(options.output, index=False)
    best = scores(rivals[rivals.setting.isin(options.settings)], truth).head(LISTED_COMPETITORS)
    print(tabulate(pd.concat([scores(ours, truth), best]), "keys", "github", floatfmt=".4f"))


if __name__ == "__main__":
    main()
