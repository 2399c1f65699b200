"""Races against other packages, on the same data and cores: `python -m benchmarks.speed`.

Each repeat draws new data and runs the methods one after another. Every method first has an untimed
small fit, so imports are not counted. Cells give the median and, in brackets, the range. Times are
CPU seconds, summed over threads, unless they are called clock seconds.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from benchmarks import samplers
from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.processes import in_fresh_process

SEED = 2027
WARM_UP_ROWS = 400


class Run(NamedTuple):
    seconds: float
    clock_seconds: float
    estimate: float
    se: float


def race(design, peers, repeats, seed):
    """Fit and compare at n = 2,000."""
    samples = list(_samples(design, repeats, seed))
    runs = {name: [] for name in (OURS, *peers)}
    for name in runs:
        _warm_up(name, **samples[0].arguments)
    for sample in samples:
        for name, own in runs.items():
            own.append(_run(name, **sample.arguments))
    return _race_rows(runs, samples[0].truth["slope"])


def large_race(repeats, seed, rows=1_000_000):
    """Fit and compare on `nonlinear_confounding` with a million rows and 20 covariates."""
    runs = {name: [] for name in (OURS, "DoubleML, LightGBM")}
    peaks = {name: [] for name in runs}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.npz"
        for sample in _samples("nonlinear_confounding", repeats, seed, n=rows, covariates=20):
            np.savez(path, **{key: sample.arguments[key] for key in "ytx"})
            for name in runs:
                run, peak = in_fresh_process(_run_from_file, name, path, sample.arguments["family"])
                runs[name].append(run)
                peaks[name].append(peak)
    table = _race_rows(runs, sample.truth["slope"])
    return [{**row, "peak GB": f"{max(peaks[row['method']]):.2f}"} for row in table]


def second_target(repeats, seed):
    """Another named target on a fit that has already answered "slope", at n = 2,000."""
    import bayesdml as bd

    rows = []
    for design, target in ("beta", "ame"), ("logit", "ame"), ("weak_overlap", "ate"):
        fits, answers = [], []
        # The first pass is the warm-up.
        for sample in _samples(design, repeats + 1, seed):
            start = time.process_time()
            fit = bd.fit(**sample.arguments, progress=False)
            fits.append(time.process_time() - start)
            fit.compare("slope")
            start = time.process_time()
            fit.compare(target).to_frame()
            answers.append(time.process_time() - start)
        rows.append(
            {
                "design": design,
                "target": target,
                "fit, seconds": _spread(fits[1:], ".2f"),
                "target, seconds": _spread(answers[1:], ".3f"),
                "share of the fit": _spread(np.divide(answers, fits)[1:], ".1%"),
            }
        )
    return rows


def nuts_race(table, peers, repeats, seed):
    """The worse of bulk and tail ESS per second of E[β(X)], each in a fresh process.

    The data are those of the `beta` design, or else a real `table`.
    """
    import arviz as az
    import xarray as xr

    runs, summaries = {name: [] for name in (OURS, *peers)}, []
    for number, sample in enumerate(_samples("beta", repeats, seed)):
        arguments = sample.arguments if table is None else table()
        (chains, model, summary), _ = in_fresh_process(samplers.ours, arguments, number)
        runs[OURS].append(chains)
        summaries.append(summary)
        for name in peers:
            runs[name].append(in_fresh_process(samplers.PEERS[name], model, number)[0])

    def effective(chains):
        draws = {"slope": (("chain", "draw"), chains.slope)}
        return min(float(az.ess(xr.Dataset(draws), method=m)["slope"]) for m in ("bulk", "tail"))

    rates = {name: np.array([effective(c) / c.seconds for c in own]) for name, own in runs.items()}
    rows = [
        {
            "method": name,
            "seconds": _spread([c.seconds for c in own], ".1f"),
            "ESS per second": _spread(rates[name], ".0f"),
            "ours over it": "1" if name == OURS else _spread(rates[OURS] / rates[name], ".2f"),
            "mean of the posterior sd": f"{np.mean([c.slope.std() for c in own]):.4f}",
            "divergences": sum(c.divergences for c in own),
        }
        for name, own in runs.items()
    ]
    rows[0]["worst R-hat"] = f"{max(each['r_hat'].max() for each in summaries):.3f}"
    least = min(each[["ess_bulk", "ess_tail"]].min(axis=None) for each in summaries)
    rows[0]["least ESS"] = f"{least:.0f}"
    return rows


def _samples(design, count, seed, **size):
    # Imported here because the designs load bayesdml, which a peer's process must not hold.
    from benchmarks.designs import DESIGNS

    return (DESIGNS[design](rng, **size) for rng in np.random.default_rng(seed).spawn(count))


def _warm_up(name, y, t, x, family):
    CONTENDERS[name](y[:WARM_UP_ROWS], t[:WARM_UP_ROWS], x[:WARM_UP_ROWS], family)


def _run(name, y, t, x, family):
    start, clock = time.process_time(), time.perf_counter()
    estimate, se = CONTENDERS[name](y, t, x, family)
    return Run(time.process_time() - start, time.perf_counter() - clock, float(estimate), float(se))


def _run_from_file(name, path, family):
    arrays = dict(np.load(path))
    _warm_up(name, **arrays, family=family)
    return _run(name, **arrays, family=family)


def _race_rows(runs, truth):
    our_seconds = np.array([run.seconds for run in runs[OURS]])
    rows = []
    for name, own in runs.items():
        seconds, clock, estimates, errors = np.transpose(own)
        rows.append(
            {
                "method": name,
                "seconds": _spread(seconds, ".2f"),
                "time over ours": "1" if name == OURS else _spread(seconds / our_seconds, ".2f"),
                "clock seconds": _spread(clock, ".2f"),
                "RMSE": f"{np.sqrt(np.mean((estimates - truth) ** 2)):.4f}",
                "covered": f"{np.sum(np.abs(estimates - truth) < 1.96 * errors)} of {len(own)}",
                "error in standard errors": _spread(np.abs(estimates - truth) / errors, ".1f"),
            }
        )
    return rows


def _spread(values, style):
    return f"{np.median(values):{style}} ({min(values):{style}}–{max(values):{style}})"


_DOUBLEML = ["DoubleML, LightGBM", "DoubleML, tuned LightGBM"]
# Each takes `repeats` and `seed`, and returns the rows of a table.
RACES = {
    "beta": partial(race, "beta", ["deep-inference, 100 epochs, 50 folds"]),
    "weak_overlap": partial(
        race,
        "weak_overlap",
        ["deep-inference, defaults", "deep-inference, 5 folds"],
    ),
    "doubleml_binary": partial(race, "weak_overlap", _DOUBLEML),
    "doubleml_continuous": partial(race, "nonlinear_confounding", _DOUBLEML),
    "nuts": partial(nuts_race, None, ["NumPyro"]),
    "nuts_star": partial(nuts_race, samplers.star, ["NumPyro"]),
    "nuts_pyro": partial(nuts_race, None, ["Pyro"]),
    "second_target": second_target,
    "million_rows": large_race,
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", help=f"any of {', '.join(RACES)}; the default is all")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args(arguments)
    if unknown := set(options.races) - set(RACES):
        parser.error(f"unknown races {sorted(unknown)}; choose from {', '.join(RACES)}")
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    for name in options.races or RACES:
        print(f"## {name}, {options.repeats} repeats\n", flush=True)
        rows = RACES[name](repeats=options.repeats, seed=options.seed)
        print(tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
