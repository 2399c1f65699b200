"""What things are worth in money: willingness to pay and consumer surplus."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bayesdml._util.wording import listed
from bayesdml.estimand import Estimand, Guard, State, Subject
from bayesdml.families import Loss, Rows
from bayesdml.families.family import LOG_MEAN
from bayesdml.families.numerics import ndtr, normal_log_pdf
from bayesdml.targets import outcomes
from bayesdml.targets.combine import DIVISOR_MARGIN
from bayesdml.targets.levers import Lever
from bayesdml.targets.question import Context, question_about
from bayesdml.targets.responses import Values, response
from bayesdml.targets.selection import Treatments, levers

# By link, the mean outcome's integral over the index from −∞ to η.
_AREAS: dict[str, Callable[[Tensor], Tensor]] = {
    "log odds": softplus,
    "probit index": lambda eta: eta * ndtr(eta) + normal_log_pdf(eta).exp(),
    LOG_MEAN: torch.exp,
}


@question_about(Subject.DISTRIBUTION)
def willingness_to_pay(
    fitted: Context, term: str | None = None, *, price: str | None = None
) -> Estimand:
    """E[−β_term(X)/β_price(X)]: the rise in price that offsets one unit of `term`.

    By default `term` is every other treatment. If price is the only one it is "Intercept", which
    gives the price at which the index is zero: for a purchase, the price of an even chance.
    """
    problem, target = fitted.problem, "willingness_to_pay"
    family, theta_terms = problem.likelihood.family, problem.likelihood.terms
    if family.per_level:
        raise ValueError(
            f"Target '{target}' needs one index, and family '{family.name}' has one for each "
            "level. Use targets.ratio of two slopes."
        )
    money = _Price.of(fitted, target, price)
    money.require(money.linear)
    first = problem.data.alternatives[0] if family.choice else None
    known = [*Treatments(problem).columns, *problem.data.terms]
    if term == money.lever.name or term not in (None, *known, *theta_terms):
        valid = listed(t for t in dict.fromkeys([*known, *theta_terms]) if t != money.lever.name)
        raise ValueError(f"Target '{target}' got term={term!r}; choose from {valid}.")
    chosen, notes = levers(problem, target, term, first) if term in (None, *known) else ([], ())
    chosen = [each for each in chosen if each.name != money.lever.name]
    intercepts = [t for at, t in enumerate(theta_terms) if at not in problem.likelihood.slopes]
    others = [] if chosen else [term] if term else intercepts

    def gain(state: State, moved: Lever) -> Tensor:
        low, high = moved.two_values or moved.around(moved.read(state))
        per_unit = 1.0 if moved.levels else high - low
        return (_index(state, moved, high) - _index(state, moved, low)) / per_unit

    def at_no_price(state: State, name: str) -> Tensor:
        value = state.theta[..., theta_terms.index(name)]
        if name != "Intercept":
            return value
        # The formula may have shifted the price, which moves part of it into the intercept.
        free = state.t.new_zeros(())
        return value + _index(state, money.lever, free) - _index(state, money.lever, None)

    def moments(state: State) -> Tensor:
        gains = [gain(state, each) for each in chosen] + [at_no_price(state, t) for t in others]
        return outcomes.join([(-each / money.slope(state))[..., None] for each in gains])

    return Estimand(
        target,
        (*(each.name for each in chosen), *others),
        f"units of {money.lever.name}",
        moments,
        uses_treatment=problem.data.terms != tuple(dict.fromkeys(known))
        or bool(problem.likelihood.curves),
        notes=notes,
        guards=(money.guard(),),
    )


@question_about(Subject.QUANTITY)
def consumer_surplus(
    fitted: Context,
    t: Values | None = None,
    *,
    price: str | None = None,
    alternative: str | None = None,
) -> Estimand:
    """The area under each row's demand above the price `t`, or above the observed price.

    For a logit it is E[log(1 + exp η)/−β_price], and for a choice E[log Σⱼ exp ηⱼ/−β_price]. For
    a constant elasticity ε below −1 it is E[price·m/(−ε − 1)].
    """
    problem, family = fitted.problem, fitted.problem.likelihood.family
    if not (
        family.builtin and len(family.indices) == 1 and (family.choice or family.link in _AREAS)
    ):
        raise ValueError(
            "Target 'consumer_surplus' needs a demand that falls to zero through a logit, probit "
            f"or log link, or a multinomial choice, which family '{family.name}' is not. Write "
            "the area with targets.custom."
        )
    money = _Price.of(fitted, "consumer_surplus", price)
    money.require(money.linear or (money.logarithmic and family.link == LOG_MEAN))
    name = money.lever.name
    prices = None if t is None else money.lever.parse(t, "t")

    def surplus(state: State, rows: Rows) -> Tensor:
        eta = state.problem.likelihood.index(state.phi, rows)
        if rows.available is not None:
            eta = eta.masked_fill(~rows.available, -math.inf)
        area = eta.logsumexp(-1) if family.choice else _AREAS[family.link](eta)
        if not money.linear:
            area = area * (money.lever.read(state) if prices is None else state.along(prices))
        return (area / -money.slope(state))[..., None]

    term, scale = None if t is None else name, f"units of {name} per row"
    found = response(problem, "consumer_surplus", scale, surplus, t, term, alternative, ["surplus"])
    found = replace(found, guards=(money.guard(),))
    if family.choice:
        note = "A choice's surplus has an arbitrary zero; only its differences have meaning."
        return replace(found, notes=(note,))
    return replace(found, bounds=(0.0, math.inf))


def _index(state: State, moved: Lever, values: Tensor | float | None) -> Tensor:
    """η (..., n), of the lever's own alternative. None sets its terms, and not it, to zero."""
    if values is None:
        t = state.t.index_fill(-1, torch.tensor(moved.columns, device=state.t.device), 0.0)
    else:
        t = moved.set(state, values)
    eta = state.problem.likelihood.index(state.phi, state.at(t))
    return eta if moved.alternative is None else eta[..., moved.alternative]


@dataclass(frozen=True)
class _Price:
    """The price, for the targets that divide by its slope."""

    fitted: Context
    target: str
    lever: Lever

    @classmethod
    def of(cls, fitted: Context, target: str, price: str | None) -> "_Price":
        problem, treatments = fitted.problem, Treatments(fitted.problem)
        family, names = problem.likelihood.family, treatments.columns or list(problem.data.terms)
        if isinstance(family, Loss):
            raise ValueError(f"The loss '{family.name}' has no price slope. Use targets.custom.")
        if price is None:
            price = names[0] if len(names) == 1 else "price"
        if (name := treatments.column_behind(price)) not in names:
            raise ValueError(
                f"Target '{target}' needs the price to be a treatment, and {price!r} is none: "
                f"pass price= with one of {listed(names)}."
            )
        return cls(fitted, target, treatments.lever(target, name, 0 if family.choice else None))

    @cached_property
    def linear(self) -> bool:
        return self._is_straight(torch.linspace(*self._range, 7, dtype=torch.float64))

    @cached_property
    def logarithmic(self) -> bool:
        if self._range[0] <= 0:
            return False
        low, high = map(math.log, self._range)
        return self._is_straight(torch.linspace(low, high, 7, dtype=torch.float64).exp())

    def require(self, holds: bool) -> None:
        if not holds:
            terms = [self.fitted.problem.data.terms[at] for at in self.lever.columns]
            how = "has a curved effect" if self.lever.curves else f"enters as {listed(terms)}"
            raise ValueError(
                f"Target '{self.target}' needs an index that is linear in money, but "
                f"'{self.lever.name}' {how}. Use targets.ratio of two 'ame' targets, or "
                "targets.dose_response for the demand curve."
            )

    def slope(self, state: State) -> Tensor:
        """The index's change per unit of money; under a logarithm, the elasticity plus one."""
        low, high = self._range
        rise = _index(state, self.lever, high) - _index(state, self.lever, low)
        return rise / (high - low) if self.linear else rise / math.log(high / low) + 1

    def guard(self) -> Guard:
        """That the slope is not zero, in any row or on average."""
        name, problem = self.lever.name, self.fitted.problem
        what = f"the slope of '{name}'" if self.linear else f"1 plus the elasticity in '{name}'"
        if (count := int((self.slope(self.fitted.state) >= 0).sum())) > 0:
            term = problem.data.terms[self.lever.columns[0]]
            raise ValueError(
                f"Target '{self.target}' divides by {what}, which must be negative but reaches or "
                f"crosses zero on {count:,} of {problem.n:,} rows. Hold it constant with "
                f"varying={{{term!r}: '1'}}, or use targets.ratio of two average slopes."
            )
        slope = Estimand(
            "slope",
            (name,),
            "",
            lambda state: self.slope(state)[..., None],
            uses_treatment=len(self.lever.columns) > 1,
        )
        reason = "The target divides by that slope, which the data do not tell from zero."
        return Guard(slope, DIVISOR_MARGIN, reason)

    @cached_property
    def _range(self) -> tuple[float, float]:
        return self.lever.span(0.0, "price")

    def _is_straight(self, prices: Tensor) -> bool:
        """Its terms move by equal steps along these prices."""
        if self.lever.curves or self.lever.levels:
            return False
        state = self.fitted.rows(slice(0, 20))
        steps = self.lever.encode(state, prices.to(state.phi)[:, None]).diff(dim=0)
        return torch.allclose(steps, steps[0], rtol=1e-6, atol=0.0)
