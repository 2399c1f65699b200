"""`bd.did` against its peers, which are black boxes here.

python -m benchmarks.did_peers castle     # the package `differences`, with no covariates
python -m benchmarks.did_peers doubleml   # DoubleML, on its own generators
"""

import argparse
import time
import warnings
import zlib
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesdml as bd

SEED, TUNING_SEED = 2027, 1
UNITS = 1_000
COVARIATES = ["Z1", "Z2", "Z3", "Z4"]
FORMULA = f"y ~ on | {' + '.join(COVARIATES)}"
# By generator, its types: 1 is linear in what is observed, 3 has a curved outcome, and 4 a curved
# propensity too. The names are the generators' own.
CASES = [*product(["SZ2020", "SZ2020 cross sections", "CS2021"], [1, 2, 3, 4])]
_AGGREGATIONS = {"att": "simple", "event_study": "event", "cohort": "cohort", "period": "time"}


def castle():
    """The largest gaps in the estimates, and in the errors less our small-sample part."""
    import causaldata
    from differences import ATTgt

    data = causaldata.castle.load_pandas().data[["sid", "year", "post", "l_homicide"]]
    data = data.astype({"year": int, "l_homicide": float})
    data["adopted"] = data["sid"].map(data[data["post"] == 1].groupby("sid")["year"].min())
    theirs = data.set_index(["sid", "year"])[["adopted", "l_homicide"]]
    rows = []
    for control, base in product(["never", "not_yet"], ["universal", "varying"]):
        options = {"unit": "sid", "time": "year", "control": control, "base": base}
        study = bd.did("l_homicide ~ post", data, **options, progress=False)
        peer = ATTgt(theirs, cohort_column="adopted", base_period=base)
        peer.fit("l_homicide", control_group=f"{control}_treated", progress_bar=False)
        tables = {name: peer.aggregate(theirs) for name, theirs in _AGGREGATIONS.items()}
        gaps = []
        for name, table in {**tables, "cohort_period": peer.results()}.items():
            ours, wanted = study.debias(name), table.iloc[:, :2].dropna().to_numpy(float)
            plain = np.sqrt(ours.errors**2 - ours.added_variance)
            gaps.append(np.abs(np.column_stack([ours.values, plain]) - wanted))
        gaps, att = np.concatenate(gaps), study.debias()
        estimate, se = tables["att"].iloc[0, :2]
        ours, peers = f"{att.estimate:.6f} ({att.se:.4f})", f"{estimate:.6f} ({se:.4f})"
        rows.append([control, base, ours, peers, len(gaps), *(f"{g:.0e}" for g in gaps.max(0))])
    columns = ["control", "base", "att", "peer's", "terms", "largest gap", "in HC0 errors"]
    return pd.DataFrame(rows, columns=columns)


def draw(generator, kind, seed):
    """DoubleML's frame, ours, our options, and the overall effect on the treated."""
    from doubleml.did import datasets

    np.random.seed(seed)  # the generators draw from NumPy's global state
    if generator == "CS2021":
        theirs = datasets.make_did_CS2021(UNITS, kind, time_type="float")
        ours = theirs.assign(on=theirs["t"] >= theirs["d"])
        truth = (ours["y1"] - ours["y0"])[ours["on"]].mean()
        return theirs, ours, {"unit": "id", "time": "t"}, truth
    sections = generator != "SZ2020"
    theirs = datasets.make_did_SZ2020(UNITS, kind, sections, return_type="DataFrame")
    if sections:
        return theirs, theirs.assign(on=theirs["d"] * theirs["t"]), {"group": "d", "time": "t"}, 0.0
    # Its outcome is the change between two periods.
    periods = [theirs.assign(t=0, y=0.0, on=0.0), theirs.assign(t=1, on=theirs["d"])]
    return theirs, pd.concat(periods).reset_index(), {"unit": "index", "time": "t"}, 0.0


def tuned_learners(generator, kind):
    """The outcome's and the propensity's: boosted trees or polynomials, by cross-validation."""
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn.linear_model import LogisticRegression, RidgeCV
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures, StandardScaler

    pilot = draw(generator, kind, TUNING_SEED)[0]
    if generator == "CS2021":
        change = pilot.groupby("id")["y"].diff()
        pilot = pilot.assign(y=change)[pilot["t"] == pilot["t"].max()]
        pilot = pilot[pilot["d"] >= pilot["t"]].assign(d=lambda f: f["d"] == f["t"])
    controls = pilot[(pilot["d"] == 0) & (pilot.get("t", 1) > 0)]

    def trees(model):
        grid = product([3, 8], [5, 20], [(30, 0.05), (100, 0.1), (300, 0.1)])
        return [
            model(num_leaves=a, min_child_samples=b, n_estimators=n, learning_rate=rate, **quiet)
            for a, b, (n, rate) in grid
        ]

    def polynomials(model):
        return [make_pipeline(PolynomialFeatures(d), StandardScaler(), model) for d in (1, 2, 3)]

    def best(models, frame, column, scoring):
        folds, rows = KFold(5, shuffle=True, random_state=0), (frame[COVARIATES], frame[column])
        return max(
            models, key=lambda m: cross_val_score(m, *rows, cv=folds, scoring=scoring).mean()
        )

    quiet = {"verbose": -1, "n_jobs": 1}
    outcome, chance = (controls, "y", "neg_mean_squared_error"), (pilot, "d", "neg_log_loss")
    ridges = polynomials(RidgeCV(np.logspace(-4, 3, 15)))
    logits = [m for c in (0.1, 10) for m in polynomials(LogisticRegression(C=c, max_iter=1000))]
    return (
        best([*trees(LGBMRegressor), *ridges], *outcome),
        best([*trees(LGBMClassifier), *logits], *chance),
    )


def doubleml_att(generator, frame, learners):
    import doubleml as dml

    if generator == "SZ2020":
        model = dml.did.DoubleMLDID(dml.DoubleMLDIDData(frame, "y", "d", COVARIATES), *learners)
        return model.fit().coef[0]
    if generator != "CS2021":
        data = dml.DoubleMLDIDData(frame, "y", "d", COVARIATES, t_col="t")
        return dml.did.DoubleMLDIDCS(data, *learners).fit().coef[0]
    sizes = frame[frame["t"] >= frame["d"]].groupby(["d", "t"]).size()
    cells = [(date, int(date) - 1, period) for date, period in sizes.index]
    data = dml.data.DoubleMLPanelData(frame, "y", "d", "t", "id", COVARIATES)
    model = dml.did.DoubleMLDIDMulti(data, *learners, gt_combinations=cells)
    return np.average(model.fit().coef, weights=sizes)


def replicate(generator, kind, learners, seed, number):
    state = np.random.SeedSequence([seed, zlib.crc32(generator.encode()), kind, number])
    theirs, ours, options, truth = draw(generator, kind, state.generate_state(1)[0])
    start = time.process_time()
    att = bd.did(FORMULA, ours, **options, seed=number, progress=False).debias()
    found = {"ours": att.estimate - truth, "covers": att.interval[0] < truth < att.interval[1]}
    found["seconds"] = time.process_time() - start
    with warnings.catch_warnings(action="ignore"):
        return found | {"theirs": doubleml_att(generator, theirs, learners) - truth}


def doubleml(cases, replications, seed, jobs):
    for generator, kind in cases:
        with warnings.catch_warnings(action="ignore"):
            learners = tuned_learners(generator, kind)
        tasks = (
            delayed(replicate)(generator, kind, learners, seed, k) for k in range(replications)
        )
        table = pd.DataFrame(Parallel(jobs)(tasks))
        ours, theirs = np.sqrt(np.square(table[["ours", "theirs"]]).mean())
        outcome = learners[0]
        yield {
            "generator": f"{generator}, type {kind}",
            "our RMSE": f"{ours:.3f}",
            "DoubleML's": f"{theirs:.3f}",
            "ratio": f"{ours / theirs:.2f}",
            "its outcome model": f"degree {outcome[0].degree}"
            if hasattr(outcome, "steps")
            else "trees",
            "our bias": f"{table['ours'].mean():+.3f}",
            "we cover": f"{table['covers'].mean():.0%}",
            "our CPU seconds": f"{table['seconds'].median():.1f}",
        }


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["castle", "doubleml"])
    parser.add_argument("--generators", nargs="+", default=[name for name, _ in CASES])
    parser.add_argument("--types", nargs="+", type=int, default=[1, 2, 3, 4])
    parser.add_argument("--replications", type=int, default=30)
    parser.add_argument("--seed", type=int, default=SEED, help="seeds below 1000 are for tuning")
    parser.add_argument("--jobs", type=int, default=-1, help="workers; the default is all cores")
    options = parser.parse_args(arguments)
    if options.peer == "castle":
        table = castle()
    else:
        cases = [(g, k) for g, k in CASES if g in options.generators and k in options.types]
        run = options.replications, options.seed, options.jobs
        table = pd.DataFrame(doubleml(cases, *run))
    print(table.to_markdown(index=False, disable_numparse=True))


if __name__ == "__main__":
    main()
