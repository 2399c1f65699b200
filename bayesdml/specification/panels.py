"""Choose how absorbed effects are handled, and refuse what they leave unidentified."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from bayesdml._util.wording import counted, listed
from bayesdml.absorption import within
from bayesdml.core.problem import Problem
from bayesdml.core.training import some_rows
from bayesdml.data.absorbed import described
from bayesdml.data.dependence import linear_dependence
from bayesdml.specification.correlated import correlated

_EXACT = {
    "normal": "are removed exactly",
    "poisson": "are removed exactly",
    "logit": "are removed by the conditional logit. Targets about the probability come from "
    "correlated random effects, since it leaves them open",
}
# Rows on which the treatments are screened against the covariates; all rows confirm.
_SCREENED_ROWS = 10_000
# The share of a column's spread that rounding can leave within the units.
_ROUNDING = 1e-6


def settle_units(problem: Problem, own_learner: bool) -> Problem:
    """The problem to train, with notes on its units. `own_learner` is a user's model of T."""
    if problem.absorbed is None:
        return problem
    family, sets = problem.likelihood.family, described(problem.data.encoder.absorbed)
    exact = _removable(problem) and not own_learner
    live = problem.absorbed.informative if exact else problem.weights > 0
    _check_variation(problem, live)
    if exact:
        notes = [f"Effects of {sets} {_EXACT[family.name]}.", *_uninformative(problem, live)]
    else:
        problem = correlated(problem)
        notes = [
            f"Effects of {sets} are correlated random effects: they may depend on a unit's "
            "treatments only through their level. Slopes are those of the average over units."
        ]
    return replace(problem, data=replace(problem.data, notes=(*problem.data.notes, *notes)))


def _removable(problem: Problem) -> bool:
    likelihood, data, absorbed = problem.likelihood, problem.data, problem.absorbed
    assert absorbed is not None
    family, stated = likelihood.family, "Intercept" in problem.priors or 0 in problem.wiring.fixed
    if not family.builtin or family.name not in _EXACT or data.censored is not None or stated:
        return False
    # A unit's conditional likelihood is one term, so it can have only one weight.
    uneven = data.weights is not None and data.units is not None
    return not (
        family.name == "logit"
        and uneven
        and (
            pd.Series(data.weights).groupby(absorbed.units.codes[:, 0].cpu().numpy()).nunique() > 1
        ).any()
    )


def _uninformative(problem: Problem, live: torch.Tensor) -> list[str]:
    assert problem.units is not None
    units, data, used = problem.units, problem.data, problem.weights > 0
    if not (lost := int((used & ~live).sum())):
        return []
    rows, left = (units.sums(flags.double()) for flags in (used, live))
    constant = "always 0" if problem.likelihood.family.name == "poisson" else "always the same"
    reasons = []
    for each, span in zip(data.encoder.absorbed, units.spans, strict=True):
        single, empty = (rows[span] == 1), (left[span] == 0) & (rows[span] > 1)
        others = "no other row that counts"
        if problem.likelihood.family.name != "normal":
            others = f"{data.outcome!r} {constant}"
        for flags, why in (single, "a single row"), (empty, others):
            if flags.any():
                reasons.append(f"{counted(int(flags.sum()), 'level')} of {each.name} with {why}")
    return [
        f"{lost:,} of {problem.n:,} rows say nothing about the slopes: {'; '.join(reasons)}. They "
        "still count in averages over the covariates."
    ]


def _check_variation(problem: Problem, live: torch.Tensor) -> None:
    """The outcome, treatments and instruments must move within the units, on their own."""
    data, units = problem.data, problem.units
    assert units is not None
    sets = " and ".join(each.name for each in data.encoder.absorbed)
    if int(live.sum()) <= units.take(live).count + len(problem.likelihood.names):
        raise ValueError(
            f"The effects of {sets} leave nothing to estimate from: {int(live.sum()):,} of "
            f"{problem.n:,} rows are in units with several rows and an outcome that varies. Absorb "
            "coarser sets."
        )
    if data.t.ndim != 2 or not data.terms:
        return
    rows = np.flatnonzero(live.cpu().numpy())
    screened = some_rows(problem, rows, _SCREENED_ROWS, np.random.default_rng(0))
    blocks = [("treatment", data.terms, data.t), ("outcome", (data.outcome,), data.y[:, None])]
    if data.z is not None:
        blocks.append(("instrument", data.instruments, data.z))
    for role, names, values in blocks:
        if _dependent(problem, screened, names, values) and (
            found := _dependent(problem, rows, names, values)
        ):
            name, causes = found
            how = f"is determined by {listed(causes)} within" if causes else "does not vary within"
            raise ValueError(
                f"The {role} {name!r} {how} the effects of {sets}"
                + ", in the rows whose outcome varies there" * (len(rows) < problem.n)
                + ", so they leave nothing to estimate from. Replace it, or absorb coarser sets."
            )


def _dependent(
    problem: Problem, rows: np.ndarray, names: tuple[str, ...], values: np.ndarray
) -> tuple[str, list[str]] | None:
    """The first of the columns that the units and the others determine, and those others."""
    assert problem.units is not None
    data, inputs = problem.data, list(problem.data.main_inputs)
    units = problem.units.take(torch.tensor(rows, device=problem.device))
    if len(inputs) + len(names) + 5 >= len(rows) - units.count:
        inputs = []
    columns = problem.weights.new_tensor(np.hstack([values[rows], data.x[rows][:, inputs]]))
    columns -= columns.mean(0)
    net = within(units, columns, torch.ones_like(columns[:, 0]))
    moves = (net.norm(dim=0) > _ROUNDING * columns.norm(dim=0)).tolist()
    if not all(moves[: len(names)]):
        return names[moves.index(False)], []
    t, x = np.hsplit(net.cpu().numpy(), [len(names)])
    found = linear_dependence(x, np.flatnonzero(moves[len(names) :]).tolist(), t)
    if found is None:
        return None
    position, from_x, from_t = found
    return names[position], [
        *(names[at] for at in from_t),
        *(data.covariates[inputs[at]] for at in from_x),
    ]
