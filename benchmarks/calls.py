"""CPU seconds of every call on real tables: `python -m benchmarks.calls`.

Each table is run as it is and at ten times its rows, in a fresh process each time. The calls are
made in the order of the columns, so one may use what an earlier one has prepared. A dash is a call
that the fit refuses, as it does the sensitivity of a logit.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks.processes import in_fresh_process
from benchmarks.tables import TABLES

SEED = 2027


def _save_and_load(fit):
    import bayesdml as bd

    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder) / "fit")
        bd.load(Path(folder) / "fit")


def _plot(fit):
    import matplotlib.pyplot as plt

    fit.compare().plot()
    plt.gcf().canvas.draw()


CALLS = {
    "compare": lambda fit: str(fit.compare()),
    "ame": lambda fit: str(fit.compare("ame")),
    "summary": lambda fit: str(fit.summary()),
    "theta": lambda fit: fit.theta(interval=True),
    "effects": lambda fit: fit.effects(),
    "predict": lambda fit: fit.predict(),
    "test": lambda fit: str(fit.heterogeneity_test()),
    "sensitivity": lambda fit: str(fit.sensitivity()),
    "policy": lambda fit: str(fit.policy().compare()),
    "tree": lambda fit: str(fit.policy(depth=2).compare()),
    "ranking": lambda fit: str(fit.ranking()),
    "importance": lambda fit: str(fit.importance()),
    "balance": lambda fit: str(fit.balance()),
    "idata": lambda fit: fit.idata,
    "plot": _plot,
    "save, load": _save_and_load,
}


def measure(name, copies, seed):
    """The rows, the covariates' columns, and each call's seconds."""
    # Imports are not timed.
    import arviz  # noqa: F401
    import matplotlib.pyplot as plt

    from bayesdml import fit

    plt.switch_backend("agg")
    warnings.simplefilter("ignore")
    arguments, start = TABLES[name].arguments(copies, seed), time.process_time()
    result = fit(**arguments, seed=seed, progress=False)
    seconds = [f"{time.process_time() - start:.1f}"]
    for call in CALLS.values():
        start = time.process_time()
        try:
            call(result)
            seconds.append(f"{time.process_time() - start:.1f}")
        except ValueError:
            seconds.append("–")
    return [*(f"{size:,}" for size in result.estimator.problem.data.x.shape), *seconds]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args(arguments)

    headings = ["table", "rows", "columns", "fit", *CALLS, "peak GB"]
    print(f"| {' | '.join(headings)} |\n|---{'|--:' * (len(headings) - 1)}|", flush=True)
    for copies in options.copies:
        for name in options.tables:
            cells, peak = in_fresh_process(measure, name, copies, options.seed)
            print(f"| {' | '.join([name, *cells])} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    main()
