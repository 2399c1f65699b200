"""Rules and the tests about them: `python -m benchmarks.decisions {regret,flat,varied,trees}`.

regret: our rules against EconML's. trees: a depth-2 tree on 100,000 rows. flat and varied: the
value's coverage and the tests' rejections, without and with heterogeneity; each replication is
logged to standard error.
"""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit
from tabulate import tabulate

import bayesdml as bd

SEED = 2027
NEW_ROWS = 10_000


@dataclass(frozen=True)
class Design:
    """Y is b + (T − ½)τ plus standard normal noise, or a 0/1 draw with that mean."""

    draw: Callable
    chance: Callable
    baseline: Callable
    effect: Callable
    cost: float
    family: str = "normal"

    def sample(self, rng, n):
        x = self.draw(rng, n)
        t = rng.binomial(1, self.chance(x.T), n)
        mean = self.baseline(x.T) + (t - 0.5) * self.effect(x.T)
        return x, t, rng.normal(mean) if self.family == "normal" else rng.binomial(1, mean)


def _uniform(width):
    return lambda rng, n: rng.random((n, width))


def _normal(width):
    return lambda rng, n: rng.standard_normal((n, width))


def _wave(x):
    return np.sin(np.pi * x[0] * x[1])


def _purchase(x, t):
    return expit(-0.7 + 0.8 * x[0] + 0.5 * np.sin(2 * x[2]) + t * (0.7 + 0.7 * np.tanh(x[1])))


# Each cost is near the mean effect, so that the best rule treats some rows and not others.
DESIGNS = {
    # Setups A, B and D of Nie and Wager (2021).
    "nie_wager_a": Design(
        _uniform(12),
        lambda x: _wave(x).clip(0.1, 0.9),
        lambda x: _wave(x) + 2 * (x[2] - 0.5) ** 2 + x[3] + 0.5 * x[4],
        lambda x: (x[0] + x[1]) / 2,
        0.5,
    ),
    "nie_wager_b": Design(
        _normal(12),
        lambda x: 0.5,
        lambda x: np.maximum(x[0] + x[1], x[2]).clip(0) + (x[3] + x[4]).clip(0),
        lambda x: x[0] + np.logaddexp(0, x[1]),
        0.8,
    ),
    "nie_wager_d": Design(
        _normal(12),
        lambda x: 1 / (1 + np.exp(-x[0]) + np.exp(-x[1])),
        lambda x: (x[:3].sum(0).clip(0) + (x[3] + x[4]).clip(0)) / 2,
        lambda x: x[:3].sum(0).clip(0) - (x[3] + x[4]).clip(0),
        0.1,
    ),
    # As in benchmarks/designs/outside.py.
    "athey_tibshirani_wager": Design(
        _uniform(10),
        lambda x: (1 + stats.beta.pdf(x[0], 2, 4)) / 4,
        lambda x: 2 * x[0] - 1 + (1 + expit(20 * (x[:2] - 1 / 3))).prod(0) / 2,
        lambda x: (1 + expit(20 * (x[:2] - 1 / 3))).prod(0),
        2.8,
    ),
    # The best rule is a tree of depth 2, which suits the peers.
    "segments": Design(
        _normal(10),
        lambda x: expit(0.5 * x[2]),
        lambda x: x[2] + np.abs(x[3]),
        lambda x: np.where(x[0] > 0.3, x[1] > -0.5, x[4] > 0.8) * 1.0,
        0.5,
    ),
    "purchase": Design(
        _normal(10),
        lambda x: 0.5,
        lambda x: (_purchase(x, 1) + _purchase(x, 0)) / 2,
        lambda x: _purchase(x, 1) - _purchase(x, 0),
        0.14,
        "logit",
    ),
}


def our_rules(design, x, t, y, new):
    """Each rule's name and decisions. Its time runs from the previous yield."""
    fit = bd.fit(y=y, t=t, x=x, family=design.family, progress=False)
    yield "ours", fit.policy(design.cost).assign(new).to_numpy()
    yield "our tree", fit.policy(design.cost, depth=2).assign(new).to_numpy()


def econml_rules(design, x, t, y, new):
    """The causal forest tunes itself. The policy learners are run over a grid of depths."""
    from econml.dml import CausalForestDML
    from econml.policy import DRPolicyForest, DRPolicyTree
    from lightgbm import LGBMClassifier, LGBMRegressor

    quiet = {"learning_rate": 0.06, "min_child_samples": 30, "verbose": -1, "n_jobs": 1}
    outcome = LGBMRegressor(n_estimators=100, num_leaves=8, **quiet)
    chance = LGBMClassifier(n_estimators=40, num_leaves=4, **quiet)
    net, shared = y - design.cost * t, {"cv": 3, "random_state": 0}
    forest = CausalForestDML(
        model_y=outcome, model_t=chance, discrete_treatment=True, n_jobs=1, **shared
    )
    forest.tune(net, t, X=x)
    forest.n_estimators = 200
    yield "causal forest", forest.fit(net, t, X=x).effect(new) > 0
    shared |= {"model_regression": outcome, "model_propensity": chance, "min_propensity": 0.05}
    for depth in 2, 4:
        tree = DRPolicyTree(max_depth=depth, min_samples_leaf=20, **shared)
        yield f"policy tree/{depth}", tree.fit(net, t, X=x).predict(new)
    for depth in 3, 8:
        many = DRPolicyForest(max_depth=depth, min_samples_leaf=10, n_jobs=1, **shared)
        yield f"policy forest/{depth}", many.fit(net, t, X=x).predict(new)


def regret(seeds):
    return regret_table([*regrets_of(our_rules, seeds), *regrets_of(econml_rules, seeds)])


def regrets_of(rules, seeds, n=2000):
    """For each design, data set and rule, the regret on new rows and the CPU seconds."""
    for (name, design), seed in product(DESIGNS.items(), seeds):
        rng = np.random.default_rng(seed)
        sample, new = design.sample(rng, n), design.draw(rng, NEW_ROWS)
        gain, start = design.effect(new.T) - design.cost, time.process_time()
        for rule, given in rules(design, *sample, new):
            yield name, rule, (gain.clip(0) - gain * given).mean(), time.process_time() - start
            start = time.process_time()


def regret_table(rows):
    """Each of EconML's policy learners gets the depth that was best in hindsight."""
    table = pd.DataFrame(rows, columns=["design", "rule", "regret", "seconds"])
    means = table.groupby(["design", "rule"], sort=False, as_index=False).mean()
    means["rule"] = means["rule"].str.partition("/")[0]
    best = means.groupby(["design", "rule"], sort=False).agg({"regret": "min", "seconds": "sum"})
    regrets = best["regret"].unstack(sort=False)
    regrets["ours / best peer"] = regrets["ours"] / regrets.iloc[:, 2:].min(axis=1)
    regrets.loc["CPU seconds"] = best["seconds"].groupby("rule").mean()
    return tabulate(regrets, "keys", "github", floatfmt=".4f")


def _checked_design(effect):
    """The mean effect equals the cost, so that with no heterogeneity every rule is as good."""
    return Design(
        _normal(5),
        lambda x: expit(0.6 * x[0]),
        lambda x: x[0] + np.sin(2 * x[1]) + effect(x) / 2,
        effect,
        0.5,
    )


# Each design, and the covariates that have a part in its effect.
CHECKED = {
    "flat": (_checked_design(lambda x: 0.5 + 0 * x[0]), []),
    "varied": (_checked_design(lambda x: 0.5 + 0.6 * np.tanh(x[2]) + 0.3 * np.sign(x[0])), [0, 2]),
}


def _one_replication(design, active, seed, n):
    rng = np.random.default_rng(seed)
    (x, t, y), new = design.sample(rng, n), design.draw(rng, NEW_ROWS)
    # One split is the default from 2,000 rows, and the harder case: nothing averages its luck.
    fit = bd.fit(y=y, t=t, x=x, repeats=1, progress=False)
    row = {"compare('ate') has a note": bool(fit.compare("ate").notes)}
    for kind, depth in ("rule", None), ("tree", 2):
        rule = fit.policy(design.cost, depth=depth)
        # The untreated mean is 0, so the rule's value is also its gain over treating none.
        truth = np.mean((design.effect(new.T) - design.cost) * rule.assign(new))
        table = rule.compare().to_frame()
        for label, start in ("value", "rule"), ("gain", "rule vs treat none"):
            own = table[table["term"].str.startswith(start)].iloc[0]
            row[f"{kind}: {label} covered"] = own["lower"] <= truth <= own["upper"]
            row[f"{kind}: {label}, mean se"] = own["se"]
            row[f"{kind}: {label}, bias"] = own["estimate"] - truth
    tests = fit.ranking().to_frame().set_index("term")["p_value"]
    for name in "TOC area", "Qini area", "calibration slope":
        row[f"{name} rejects"] = tests.get(name, 1.0) < 0.05
    p_values = fit.importance().to_frame().sort_values("covariate")["p_value"].to_numpy()
    row["importance names a null covariate"] = np.delete(p_values, active).min() < 0.05
    row["importance names a true one"] = (p_values[active] < 0.05).any()
    return row


def honesty(name, seeds, n=1000):
    rows = []
    for seed in seeds:
        rows.append(_one_replication(*CHECKED[name], seed, n))
        print(json.dumps({"seed": seed, **rows[-1]}, default=float), file=sys.stderr, flush=True)
    return tabulate(pd.DataFrame(rows).mean().items(), ["", name], "github", floatfmt=".3f")


def tree_time(seeds, n=100_000):
    design = replace(DESIGNS["segments"], draw=_normal(20))
    x, t, y = design.sample(np.random.default_rng(seeds[0]), n)
    marks = [time.process_time()]
    fit = bd.fit(y=y, t=t, x=x, progress=False)
    marks.append(time.process_time())
    rule = fit.policy(design.cost, depth=2)
    marks.append(time.process_time())
    rule.compare()
    seconds = np.diff([*marks, time.process_time()])
    return "{}\n\nCPU seconds: fit {:.1f}, tree {:.1f}, its value {:.1f}".format(rule, *seconds)


def main(arguments=None):
    studies = {"regret": (regret, 3), "trees": (tree_time, 1)}
    studies |= {name: (partial(honesty, name), 200) for name in CHECKED}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--replications", type=int)
    options = parser.parse_args(arguments)
    study, count = studies[options.study]
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    print(study(range(options.seed, options.seed + (options.replications or count))))


if __name__ == "__main__":
    main()
