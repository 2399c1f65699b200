"""What a 0/1 instrument says about a 0/1 treatment (Imbens and Angrist 1994)."""

import torch
from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.core.instruments import discrete_endogenous
from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, State
from bayesdml.targets import outcomes
from bayesdml.targets.question import Context, question
from bayesdml.targets.selection import Treatments, levers


@question
def late(fitted: Context) -> Estimand:
    """E[π(X)·β(X)]/E[π(X)]: the mean effect among the rows whose treatment the instrument moves."""
    problem = fitted.problem
    moved, first = _compliance(problem, "late")
    (lever,), _ = levers(problem, "late", Treatments(problem).column_behind(moved))
    assert lever.two_values is not None
    low, high = lever.two_values

    def moments(state: State) -> Tensor:
        share = state.theta[..., first, None]
        return outcomes.join([outcomes.change(state, lever, high, low) * share, share])

    return Estimand(
        "late",
        (lever.label,),
        outcomes.scale(problem),
        moments,
        outcomes.quotient,
        uses_treatment=len(problem.data.terms) > 1,
    )


@question
def compliers(fitted: Context) -> Estimand:
    """|E[π(X)]|: the share of rows whose treatment the instrument moves."""
    problem = fitted.problem
    moved, first = _compliance(problem, "compliers")
    data = problem.data
    assert data.z is not None
    size = float(
        (data.z.max() - data.z.min()) / (data.t.max(0) - data.t.min(0))[data.endogenous[0]]
    )
    return Estimand(
        "compliers",
        (moved,),
        "share of rows",
        lambda state: state.theta[..., first, None] * size,
        torch.abs,
        uses_treatment=False,
        bounds=(0.0, 1.0),
    )


def _compliance(problem: Problem, target: str) -> tuple[str, int]:
    """The treatment's term, and where its slope on the instrument lies in θ."""
    data = problem.data
    binary = data.z is not None and len(data.instruments) == 1 and len(set(data.z.ravel())) == 2
    if not (binary and len(data.endogenous) == len(discrete_endogenous(data)) == 1):
        given = listed(data.instruments) or "no instruments="
        raise ValueError(
            f"Target '{target}' needs one two-valued treatment with one two-valued instrument, and "
            f"this fit has {given}. Use 'slope', or 'ame' for a continuous treatment."
        )
    moved = data.terms[data.endogenous[0]]
    return moved, problem.likelihood.terms.index(f"{moved} ~ {data.instruments[0]}")
