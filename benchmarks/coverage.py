"""Coverage of the 95% intervals on default settings: `python -m benchmarks.coverage main`.

A run can be stopped and resumed. Stored replications are reused whatever has changed in the
package since, so after a change delete the folder or name another with --folder.

In the table, se/spread, bias and RMSE are those of `debiased`. The oracle is the debiased estimate
given the true θ and Λ, on the same data.
"""

import argparse
import zlib
from pathlib import Path

from tqdm import tqdm

from bayesdml._util.seeds import child_seed
from bayesdml.study import load_study, simulation_study
from benchmarks.coverage_table import coverage_table
from benchmarks.suites import SUITES

SEED = 2027
BATCH = 10


def run(cases, folders, replications, seed, jobs):
    """Advance every case by a batch in turn, so that a stopped run is balanced."""
    totals = [*range(BATCH, replications, BATCH), replications]
    steps = tqdm([(total, name) for total in totals for name in cases], unit="batch")
    for total, name in steps:
        steps.set_description(f"{name} to {total}")
        simulation_study(
            cases[name].design,
            *cases[name].targets,
            measure=cases[name].measure,
            replications=total,
            # With one seed, designs would share their covariates and so their luck.
            seed=child_seed(seed, zlib.crc32(name.encode())),
            n_jobs=jobs,
            folder=folders[name],
            progress=False,
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--designs", nargs="+", help="only these designs of the suite")
    parser.add_argument("--replications", type=int, help="the default is the suite's own")
    parser.add_argument("--seed", type=int, default=SEED, help="seeds below 1000 are for tuning")
    parser.add_argument("--jobs", type=int, default=-1, help="workers; the default is all cores")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "runs")
    parser.add_argument("--report", action="store_true", help="only print what is finished")
    options = parser.parse_args(arguments)

    suite = SUITES[options.suite]
    if unknown := set(options.designs or ()) - set(suite.cases):
        parser.error(f"unknown designs {sorted(unknown)}; choose from {', '.join(suite.cases)}")
    cases = {name: suite.cases[name] for name in options.designs or suite.cases}
    root = options.folder / f"{options.suite}-{options.seed}"
    folders = {name: root / name for name in cases}
    if not options.report:
        run(cases, folders, options.replications or suite.replications, options.seed, options.jobs)
    studies = {name: load_study(folder) for name, folder in folders.items() if folder.exists()}
    if not studies:
        parser.error(f"nothing is stored under {root}")
    print(coverage_table(studies))


if __name__ == "__main__":
    main()
