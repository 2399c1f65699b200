"""Time and memory with 10,000 stores and 100 weeks absorbed: `python -m benchmarks.panels`.

Each fit runs in a fresh process on one thread, and is timed in CPU seconds without its imports.
"""

import argparse
import time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.processes import in_fresh_process

CONTROLS = "x0 + x1 + x2 + x3 + x4"
BAR, CONSTANT = f"y ~ t | {CONTROLS}", f"y ~ t + {CONTROLS}"


def table(stores, weeks):
    rng, n = np.random.default_rng(2027), stores * weeks
    store, week = np.divmod(np.arange(n), weeks)
    x = rng.standard_normal((5, n))
    effect = rng.standard_normal(stores)[store] + rng.normal(0, 0.4, weeks)[week]
    t = 0.6 * effect + 0.5 * np.sin(x[0]) + rng.standard_normal(n)
    y = effect + np.sin(x[0]) + (-0.8 + 0.2 * np.tanh(x[2])) * t + rng.standard_normal(n)
    return pd.DataFrame(x.T).add_prefix("x").assign(t=t, y=y, store=store, week=week)


def ours(formula, absorb, *size):
    import bayesdml as bd

    data = table(*size)
    with threadpool_limits(1):
        start = time.process_time()
        fit = bd.fit(formula, data, absorb=absorb, cluster="store", n_jobs=1, progress=False)
        row = fit.compare(bd.targets.slope("t")).to_frame().iloc[1]
        return time.process_time() - start, row["estimate"], row["se"]


def pyfixest(*size):
    from pyfixest import feols

    data = table(*size)
    start = time.process_time()
    fit = feols(f"{CONSTANT} | store + week", data, vcov={"CRV1": "store"})
    return time.process_time() - start, fit.coef()["t"], fit.se()["t"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", type=int, default=10_000)
    parser.add_argument("--weeks", type=int, default=100)
    options = parser.parse_args()
    runs = {
        "a bar, no effects": (ours, BAR, None),
        "a bar, absorbed": (ours, BAR, "store + week"),
        "constant, no effects": (ours, CONSTANT, None),
        "constant, absorbed": (ours, CONSTANT, "store + week"),
        "constant, pyfixest": (pyfixest,),
    }
    rows = []
    for name, run in runs.items():
        found, peak = in_fresh_process(*run, options.stores, options.weeks)
        rows.append((name, *found, peak))
    frame = pd.DataFrame(rows, columns=["fit", "CPU seconds", "slope", "se", "peak GB"])
    print(frame.to_markdown(index=False, floatfmt=("", ".1f", ".4f", ".4f", ".2f")))


if __name__ == "__main__":
    main()
