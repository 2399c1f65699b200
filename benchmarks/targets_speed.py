"""CPU seconds for each target's three intervals: `python -m benchmarks.targets_speed`.

Each size is fitted once. A fit's first question also prepares draws that later ones share, so it
has a row of its own. Peak memory is that of a fresh process which fits and then asks for the curve.
"""

import argparse
import time
from functools import partial

import numpy as np
from tabulate import tabulate

import bayesdml as bd
from bayesdml import targets
from benchmarks.processes import in_fresh_process
from benchmarks.target_designs import COST, PRICE, demand

SEED = 2027
CURVE = targets.dose_response(np.linspace(1, 3, 50), term="price")
OF_DEMAND = {
    "first question (slope)": "slope",
    "slope": "slope",
    "overlap": "overlap",
    "ate": targets.ate("feature"),
    "att": "att",
    "ame": "ame",
    "contrast": targets.contrast(3, 1, term="price"),
    "mean_outcome": targets.mean_outcome(PRICE, term="price"),
    "mean_index": targets.mean_index(PRICE, term="price"),
    "dose_response, 50 points": CURVE,
    "elasticity": "elasticity",
    "willingness_to_pay": "willingness_to_pay",
    "consumer_surplus": "consumer_surplus",
    "profit": targets.profit(PRICE, COST, term="price"),
    "best_price": targets.best_price(COST, term="price"),
    "personalised_prices": targets.personalised_prices(COST, term="price"),
    "policy_value": targets.policy_value(lambda x: 2 + np.tanh(x["x0"]), COST, term="price"),
    "difference": targets.difference("att", targets.ate("feature")),
    "ratio": targets.ratio(targets.slope("feature"), targets.slope("price")),
    "groups": targets.groups("slope", "segment"),
    "projection": targets.projection(["x0", "x1", "segment"]),
    "effect_curve": targets.effect_curve("x2"),
    "custom": lambda x, theta, gamma: theta[:, 1] * x["x0"].exp(),
}
OF_SPENDING = {
    "quantile": targets.quantile(0.9, PRICE, term="price"),
    "exceedance": targets.exceedance(1.0, PRICE, term="price"),
}


def fit_demand(n, seed):
    return bd.fit(**demand(np.random.default_rng(seed), n).arguments, progress=False)


def fit_spending(n, seed):
    """A normal outcome on the same rows, for quantiles and sensitivity bounds."""
    rng = np.random.default_rng(seed)
    data = demand(rng, n).arguments["data"]
    return bd.fit(
        "buy ~ price + feature | .", data.assign(buy=rng.normal(data.buy)), progress=False
    )


def _timed(call):
    start = time.process_time()
    try:
        call()
    except ValueError:
        return "refused"
    return f"{time.process_time() - start:.2f}"


def _compare(fit, target):
    return fit.compare(target).to_frame()


def time_demand(n, seed):
    fit = fit_demand(n, seed)
    calls = {name: partial(_compare, fit, target) for name, target in OF_DEMAND.items()}
    calls["heterogeneity_test"] = fit.heterogeneity_test
    return {name: _timed(call) for name, call in calls.items()}


def time_spending(n, seed):
    fit = fit_spending(n, seed)
    fit.compare()
    calls = {name: partial(_compare, fit, target) for name, target in OF_SPENDING.items()}
    calls["sensitivity"] = fit.sensitivity
    return {name: _timed(call) for name, call in calls.items()}


def draw_curve(n, seed):
    _compare(fit_demand(n, seed), CURVE)


def measure(n, seed):
    """One column of the table, by row."""
    cells = in_fresh_process(time_demand, n, seed)[0] | in_fresh_process(time_spending, n, seed)[0]
    _, peak = in_fresh_process(draw_curve, n, seed)
    return {**cells, "peak GB, fit and 50-point curve": f"{peak:.2f}"}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000, 200_000])
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args(arguments)
    columns = [measure(n, options.seed) for n in options.rows]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    headings = ["target", *(f"{n:,} rows" for n in options.rows)]
    print(tabulate(rows, headings, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
