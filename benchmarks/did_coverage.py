"""Coverage of `bd.did` on default settings: `python -m benchmarks.did_coverage`.

"att" is the share of 95% intervals that hold the overall effect, and "band" the share of
simultaneous bands that hold the whole event study. The other columns are about `debiased`: its
bias and mean standard error in units of its spread, and how often the pre-trend test rejects at 5%.
"""

import argparse
import time
import zlib

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesdml as bd
from benchmarks.did_designs import DESIGNS, FORMULA

SEED = 2027
METHODS = ("posterior", "debiased", "corrected")


def replicate(name, truth, seed, number):
    design = DESIGNS[name]
    data = design.sample(np.random.default_rng([seed, zlib.crc32(name.encode()), number]))
    start = time.process_time()
    formula = FORMULA if design.confounded else "y ~ on"
    study = bd.did(formula, data, **design.options, seed=number, progress=False)
    table = study.compare("att", "event_study").to_frame()
    found = {
        "seconds": time.process_time() - start,
        "rejects": study.pretrend_test().p_value < 0.05,
    }
    table["truth"] = [truth[key] for key in zip(table["target"], table["term"], strict=True)]
    for method, own in table.groupby("method"):
        att, events = own.iloc[0], own.iloc[1:]
        found[f"att {method}"] = att["lower"] <= att["truth"] <= att["upper"]
        inside = events["truth"].between(events["band_lower"], events["band_upper"])
        found[f"band {method}"] = inside.all()
        if method == "debiased":
            found |= {"error": att["estimate"] - att["truth"], "se": att["se"]}
    return found


def summary(name, results):
    table = pd.DataFrame(results)
    spread = table["error"].std()
    shares = {
        target: " / ".join(f"{table[f'{target} {method}'].mean():.1%}" for method in METHODS)
        for target in ("att", "band")
    }
    return {
        "design": name,
        "replications": len(table),
        **shares,
        "bias/spread": f"{table['error'].mean() / spread:+.2f}",
        "se/spread": f"{table['se'].mean() / spread:.2f}",
        "pre-trend test": f"{table['rejects'].mean():.1%}",
        "CPU seconds": f"{table['seconds'].median():.1f}",
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=SEED, help="seeds below 1000 are for tuning")
    parser.add_argument("--jobs", type=int, default=-1, help="workers; the default is all cores")
    options = parser.parse_args(arguments)
    rows = []
    for name in options.designs:
        shared = name, DESIGNS[name].truth(), options.seed
        tasks = (delayed(replicate)(*shared, number) for number in range(options.replications))
        rows.append(summary(name, Parallel(options.jobs)(tasks)))
    print(f"Coverage is for {' / '.join(METHODS)}.")
    print(pd.DataFrame(rows).to_markdown(index=False, disable_numparse=True))


if __name__ == "__main__":
    main()
