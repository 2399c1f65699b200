"""CPU seconds of `bd.did` with 20 periods and 10 cohorts: `python -m benchmarks.did_speed`."""

import argparse
import time

import numpy as np
import pandas as pd

import bayesdml as bd
from benchmarks.did_designs import FORMULA, Staggered

TARGETS = ("att", "event_study", "cohort_period")


def measure(units):
    design = Staggered(units=units, periods=20, dates=tuple(range(6, 16)))
    data = design.sample(np.random.default_rng(2027))
    did, clock = bd.did, [time.process_time()]
    study = did(FORMULA, data, **design.options, progress=False)
    clock.append(time.process_time())
    for target in TARGETS:
        study.compare(target)
        clock.append(time.process_time())
    return {"rows": len(data), **dict(zip(("fit", *TARGETS), np.diff(clock), strict=True))}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", nargs="+", type=int, default=[1_000, 10_000])
    table = pd.DataFrame(map(measure, parser.parse_args(arguments).units))
    print(table.round(1).to_markdown(index=False))


if __name__ == "__main__":
    main()
