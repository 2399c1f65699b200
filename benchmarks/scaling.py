"""CPU seconds and peak memory of every call by size of data: `python -m benchmarks.scaling`.

Each size is fitted by arrays in one fresh process, which then makes the other calls, and by formula
in another. Times are of the first call, as a user meets it. Peak memory includes the data.
"""

import argparse
import time
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

from benchmarks.processes import in_fresh_process

SEED = 2027
TRUTH = 0.6
CALLS = ("import", "fit, arrays", "fit, formula", "compare", "theta", "predict", "idata", "plot")
HEADINGS = ("rows", "covariates", *CALLS, "peak GB", "error in standard errors")


def simulate(n, covariates, seed):
    """A confounded purchase model that no coverage suite has, so nothing was tuned on it."""
    import numpy as np
    from scipy.special import expit

    rng = np.random.default_rng([seed, n, covariates])
    x = rng.standard_normal((n, covariates))
    demand = 0.5 * np.abs(x[:, 0]) - 0.4 + 0.4 * x[:, 1] * np.tanh(x[:, 2])
    t = rng.normal(0.8 * demand + 0.3 * x[:, 3])
    eta = demand - 0.3 * x[:, 3] + (TRUTH + 0.3 * np.sin(x[:, 4])) * t
    return rng.binomial(1, expit(eta)), t, x


@contextmanager
def _timed(seconds, call):
    start = time.process_time()
    yield
    seconds[call] = time.process_time() - start


def by_arrays(n, covariates, seed):
    seconds = {}
    with _timed(seconds, "import"):
        from bayesdml import fit
    y, t, x = simulate(n, covariates, seed)
    with _timed(seconds, "fit, arrays"):
        result = fit(y=y, t=t, x=x, family="logit", progress=False)
    with _timed(seconds, "compare"):
        report = result.compare("slope")
        debiased = report.to_frame().set_index("method").loc["debiased"]
    with _timed(seconds, "theta"):
        result.theta()
    with _timed(seconds, "predict"):
        result.predict()
    with _timed(seconds, "idata"):
        result.idata.posterior["mean_theta"].to_numpy()
    with _timed(seconds, "plot"):
        import matplotlib.pyplot as plt

        plt.switch_backend("agg")
        report.plot()
        plt.gcf().canvas.draw()
    return seconds, abs(debiased["estimate"] - TRUTH) / debiased["se"]


def by_formula(n, covariates, seed):
    import pandas as pd

    from bayesdml import fit

    y, t, x = simulate(n, covariates, seed)
    data = pd.DataFrame(x, copy=False).add_prefix("x").assign(y=y, t=t)
    seconds = {}
    with _timed(seconds, "fit, formula"):
        fit("y ~ t | .", data, family="logit", progress=False)
    return seconds


def measure(n, covariates, seed):
    """The cells of one row of the table, after its sizes."""
    try:
        (seconds, error), array_peak = in_fresh_process(by_arrays, n, covariates, seed)
        more_seconds, formula_peak = in_fresh_process(by_formula, n, covariates, seed)
    except (ValueError, MemoryError, BrokenProcessPool) as error:
        return [f"{type(error).__name__}: {error}"]
    seconds |= more_seconds
    peak = max(array_peak, formula_peak)
    return [*(f"{seconds[call]:.2f}" for call in CALLS), f"{peak:.2f}", f"{error:.1f}"]


def _print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = [200, 2_000, 20_000, 200_000, 1_000_000]
    parser.add_argument("--rows", type=int, nargs="+", default=sizes)
    parser.add_argument("--covariates", type=int, nargs="+", default=[5, 50, 500])
    parser.add_argument(
        "--max-cells", type=float, default=1e8, help="skip sizes with more rows × covariates"
    )
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args(arguments)
    if min(options.covariates) < 5:
        parser.error("the design needs 5 covariates or more")

    # Rows are printed as they finish, since the last ones take minutes.
    _print_row(HEADINGS)
    _print_row(["--:"] * len(HEADINGS))
    for n in options.rows:
        for covariates in options.covariates:
            fits = n * covariates <= options.max_cells
            cells = measure(n, covariates, options.seed) if fits else ["skipped"]
            _print_row([f"{n:,}", f"{covariates:,}", *cells])


if __name__ == "__main__":
    main()
