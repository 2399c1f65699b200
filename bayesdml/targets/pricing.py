"""Profit at a price, the best prices, and the value of a policy."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.wording import counted
from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, Grid, Guard, OnGrid, State, Subject
from bayesdml.targets import outcomes
from bayesdml.targets.arguments import finite_number, finite_numbers
from bayesdml.targets.levers import Lever, SourceLever
from bayesdml.targets.maximise import Interpolant, row_maximum
from bayesdml.targets.question import Context, question_about
from bayesdml.targets.responses import Values, settings
from bayesdml.targets.selection import Treatments, lever


@question_about(Subject.QUANTITY)
def profit(
    fitted: Context,
    price: Values,
    cost: float = 0.0,
    *,
    term: str | None = None,
    alternative: str | None = None,
) -> Estimand:
    """E[(price − cost)·m(price, X)]. Several prices make a curve with a simultaneous band.

    For a programme, which a row gets or does not, it is the mean outcome less `cost` if treated.
    """
    moved = _price(fitted.problem, "profit", term, alternative)
    earned = _profit_function(moved, cost)
    grid, labels, beyond = settings(moved, price, "price")
    return Estimand(
        "profit",
        labels,
        _scale(moved),
        OnGrid(lambda state, prices: earned(state, prices)[..., None], grid),
        uses_treatment=moved.leaves_some,
        overwrites=moved.overwrites,
        simultaneous=len(grid) > 1,
        extrapolated=beyond,
        linear_in="mean",
        grid=None if moved.levels else Grid.of(moved.label, ((value, "") for value in grid)),
    )


@question_about(Subject.QUANTITY)
def best_price(
    fitted: Context,
    cost: float = 0.0,
    bounds: tuple[float, float] | None = None,
    *,
    term: str | None = None,
    alternative: str | None = None,
) -> Estimand:
    """The one price within `bounds` that maximises expected profit, and that profit.

    The bounds default to the observed range. The profit curve is debiased and then maximised.
    Bounds beyond that range mark the result as an extrapolation.
    """
    moved = _price(fitted.problem, "best_price", term, alternative)
    low, high = price_range(moved, bounds)
    interpolant = Interpolant(low, high, corners_of(moved))
    curve = fitted.bind(profit(interpolant.nodes, cost, term=moved.name, alternative=alternative))

    def clearance(means: Tensor) -> Tensor:
        price = interpolant.maximum(means)[..., :1]
        return torch.minimum(price - low, high - price)

    reason = (
        f"Profit is highest at an end of [{low:g}, {high:g}], where the price has no standard "
        "error. Widen bounds=, or ask for targets.profit at that end."
    )
    edge = replace(curve, terms=("the distance to the nearer bound",), finish=clearance, grid=None)
    terms = ("price", "profit")
    return Estimand(
        "best_price",
        terms,
        f"units of {moved.name}; {_scale(moved)}",
        curve.moments,
        interpolant.maximum,
        uses_treatment=curve.uses_treatment,
        overwrites=curve.overwrites,
        extrapolated=frozenset(terms if any(moved.outside([low, high])) else ()),
        guards=(Guard(edge, 0.0, reason),),
        rough=bool(moved.curves),
    )


@question_about(Subject.QUANTITY)
def personalised_prices(
    fitted: Context,
    cost: float = 0.0,
    bounds: tuple[float, float] | None = None,
    *,
    term: str | None = None,
    alternative: str | None = None,
) -> Estimand:
    """E[(p(X) − cost)·m(p(X), X)], for prices p(x) within `bounds` that are learnt row by row.

    Each row gets the price that is best under a network that never saw it, so mistaken prices
    cost what they would on new rows. `Fit.policy` gives the prices themselves.
    """
    moved = _price(fitted.problem, "personalised_prices", term, alternative)
    earned = _profit_function(moved, cost)
    low, high = price_range(moved, bounds)
    corners, held_out = corners_of(moved), fitted.state.phi

    def moments(state: State) -> Tensor:
        believed = replace(state, phi=held_out[state.part])
        with torch.no_grad():
            prices = row_maximum(lambda price: earned(believed, price), low, high, corners)
        return earned(state, prices)[..., None]

    return Estimand(
        "personalised_prices",
        ("profit",),
        _scale(moved),
        moments,
        uses_treatment=moved.leaves_some,
        extrapolated=frozenset(["profit"] if any(moved.outside([low, high])) else []),
    )


@question_about(
    lambda given: frozenset({Subject.MEAN if given["cost"] is None else Subject.QUANTITY})
)
def policy_value(
    fitted: Context,
    policy: Any,
    cost: float | None = None,
    *,
    term: str | None = None,
    alternative: str | None = None,
) -> Estimand:
    """E[m(t(X), X)] under a given policy; with `cost`, its profit, as in `profit`.

    Args:
        policy: A function from a frame of the covariates to each row's treatment, or those
            treatments. It must depend on the covariates alone, and not on these outcomes.
    """
    problem = fitted.problem
    choose = lever if cost is None else _price
    moved, data = choose(problem, "policy_value", term, alternative), problem.data
    given = policy(data.columns[list(data.sources)].copy()) if callable(policy) else policy
    if isinstance(given, str) and moved.levels and given not in data.columns:
        given = np.full(problem.n, given)
    if isinstance(given, str) and given not in data.sources:
        raise ValueError(f"A policy must be a function of the covariates; {given!r} is not one.")
    if isinstance(given, Tensor):
        given = given.numpy(force=True)
    if not isinstance(given, str) and np.ndim(given) == 0:
        given = np.full(problem.n, given)
    aligned = moved.numbers(data.align(given, "policy"), "policy")
    if aligned.dtype.kind not in "biuf":
        raise TypeError(f"policy must give numbers, such as 0 or 1; got {aligned[0]!r}.")
    assigned = fitted.state.phi.new_tensor(aligned.astype(float))
    outside = sum(moved.outside(assigned))
    notes = (f"The policy leaves the observed range of {moved.name} on {counted(outside, 'row')}.",)
    value = Estimand(
        "policy_value",
        outcomes.labelled(problem, [moved.label]),
        outcomes.scale(problem),
        lambda state: outcomes.means(state, moved.set(state, assigned[state.part])),
        uses_treatment=moved.leaves_some,
        bounds=outcomes.mean_bounds(problem),
        notes=notes if outside else (),
        linear_in="mean",
    )
    if cost is not None:
        earned = _profit_function(moved, cost)
        value = replace(
            value,
            terms=(moved.label,),
            scale=_scale(moved),
            moments=lambda state: earned(state, assigned[state.part])[..., None],
            bounds=(-np.inf, np.inf),
        )
    return replace(value, extrapolated=frozenset(value.terms if outside else ()))


def _price(problem: Problem, target: str, term: str | None, alternative: str | None) -> Lever:
    """The lever in money: the column itself, even where `term` names a transform of it."""
    if problem.likelihood.family.has_levels:
        raise ValueError(
            f"Target '{target}' needs an amount to count as demand, and '{problem.data.outcome}' "
            "has levels. Fit a 0/1 outcome for the level that earns, with family='logit'."
        )
    treatments = Treatments(problem)
    moved = lever(problem, target, term and treatments.column_behind(term), alternative)
    if treatments.columns and moved.name not in treatments.columns and not is_programme(moved):
        raise ValueError(
            f"Profit needs the price in money, but '{moved.name}' is computed in the formula. "
            f"Pass term= with the price's own column, one of: {', '.join(treatments.columns)}."
        )
    return moved


def is_programme(moved: Lever) -> bool:
    """Its values are no prices: text, or two numbers of which one is not above 0."""
    if isinstance(moved, SourceLever) and moved.source.schema.levels:
        return True
    return moved.two_values is not None and min(moved.two_values) <= 0


def _scale(moved: Lever) -> str:
    data = moved.problem.data
    if is_programme(moved):
        return f"{outcomes.scale(moved.problem)} less cost, per row"
    return "profit per row" + (f", on {data.outcome}" if data.quantity else "")


def _profit_function(moved: Lever, cost: float) -> Callable[[State, Tensor | float], Tensor]:
    """Each row's profit (..., n) at prices that broadcast against it."""
    unit_cost, programme = finite_number(cost, "cost"), is_programme(moved)
    untreated = (moved.two_values or moved.levels or (0.0,))[0]

    def earned(state: State, price: Tensor | float) -> Tensor:
        demand = outcomes.means(state, moved.set(state, price))[..., moved.alternative or 0]
        if programme:
            return demand - unit_cost * torch.as_tensor(price != untreated).to(demand)
        return (price - unit_cost) * demand

    return earned


def corners_of(moved: Lever) -> list[float]:
    """The prices at which a learnt demand curve may turn sharply."""
    return sorted(p for c in moved.curves for p in moved.in_own_units(c, c.corners).tolist())


def price_range(moved: Lever, bounds: tuple[float, float] | None) -> tuple[float, float]:
    if moved.levels or is_programme(moved):
        raise ValueError(
            f"'{moved.name}' has levels, so there is no range of prices to search. Compare "
            "targets.profit at each of them."
        )
    if bounds is None:
        return moved.span(0.0, "bounds")
    ends = finite_numbers(bounds, "bounds")
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError(f"bounds must be (lowest, highest); got {bounds!r}.")
    return float(ends[0]), float(ends[1])
