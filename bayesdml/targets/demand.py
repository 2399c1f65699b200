"""How demand answers to price: elasticities, willingness to pay and consumer surplus."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bayesdml._util.wording import counted, listed
from bayesdml.estimand import Estimand, Guard, State
from bayesdml.families import Loss, Rows
from bayesdml.families.family import LOG_MEAN
from bayesdml.families.numerics import ndtr, normal_log_pdf
from bayesdml.targets import outcomes
from bayesdml.targets.combine import DIVISOR_MARGIN
from bayesdml.targets.effects import slope
from bayesdml.targets.levers import Lever, lever, levers, require_free
from bayesdml.targets.question import Context, finite_number, question
from bayesdml.targets.responses import Values, response

_LOGARITHM = re.compile(r"(?:np\.|numpy\.)?log\(([^()]*)\)")

# By link, the mean outcome's integral over the index from −∞ to η.
_AREAS: dict[str, Callable[[Tensor], Tensor]] = {
    "log odds": softplus,
    "probit index": lambda eta: eta * ndtr(eta) + normal_log_pdf(eta).exp(),
    LOG_MEAN: torch.exp,
}


@question
def elasticity(
    fitted: Context,
    t: float | None = None,
    *,
    term: str | None = None,
    alternative: str | None = None,
    logged: bool | None = None,
    aggregate: bool = False,
) -> Estimand:
    """E[∂ log m/∂ log t], at the observed treatments or at `t`. A choice gets own and cross.

    Args:
        logged: The term is already a logarithm. By default, whether it is written `log(...)`.
        aggregate: Report E[t·∂m/∂t]/E[m], the elasticity of total demand, instead.
    """
    problem = fitted.problem
    chosen = levers(problem, "elasticity", term, alternative)
    if term is None:
        chosen = [each for each in chosen if each.two_values is None] or chosen
    logs = [_is_logarithm(each) if logged is None else logged for each in chosen]
    for each, is_log in zip(chosen, logs, strict=True):
        _check_relative_change(each, is_log)
    labels, beyond, fixed = [each.label for each in chosen], [False] * len(chosen), None
    if t is not None:
        value = finite_number(t, "t")
        fixed = lever(
            problem, "elasticity", chosen[0].name if len(chosen) == 1 else term, alternative
        )
        labels, beyond = [f"{fixed.label}={value:g}"], fixed.outside([value])
    offered = problem.rows.available
    weighted = aggregate or (offered is not None and not bool(offered.all()))

    def moments(state: State) -> Tensor:
        at = state.t if fixed is None else fixed.set(state, value)
        mean, slopes = outcomes.derivatives(state, at, chosen)
        sizes = torch.stack([each.read(at) for each in chosen], -1)
        change = slopes * sizes.where(~at.new_tensor(logs, dtype=torch.bool), 1.0)[..., None]
        mean = mean[..., None, :].expand_as(change)
        if aggregate:
            return outcomes.join([change.flatten(-2), mean.flatten(-2)])
        if not weighted:
            return (change / mean).flatten(-2)
        # A case counts towards a pair of alternatives only if it offered both.
        available = state.rows.available
        assert available is not None
        both = available[..., [each.alternative for each in chosen], None] & available[..., None, :]
        ratios = (change / mean.where(both, 1.0)).where(both, 0.0)
        return outcomes.join([ratios.flatten(-2), both.to(ratios).flatten(-2)])

    _check_positive_mean(
        fitted, None if fixed is None else fixed.set(fitted.state, value), aggregate
    )
    return Estimand(
        "elasticity",
        outcomes.labelled(problem, labels),
        f"% change in {'total ' if aggregate else ''}{problem.likelihood.centre} per 1%",
        moments,
        outcomes.quotient if weighted else None,
        uses_treatment=fixed is None or fixed.leaves_some,
        extrapolated=outcomes.flagged(problem, labels, beyond),
    )


@question
def willingness_to_pay(
    fitted: Context, term: str | None = None, *, price: str | None = None
) -> Estimand:
    """E[−β_term(X)/β_price(X)]: the rise in price that offsets one unit of `term`.

    By default `term` is every other treatment. If price is the only one it is "Intercept", which
    gives the price at which the index is zero: for a purchase, the price of an even chance.
    """
    likelihood = fitted.problem.likelihood
    name, at, guard = _price_slope(fitted, "willingness_to_pay", price)
    if term is None:
        others = [each for each in fitted.problem.data.terms if each != name]
        terms = tuple(others or [each for each in likelihood.terms if each != name])
    elif term == name or term not in likelihood.terms:
        valid = listed(each for each in likelihood.terms if each != name)
        raise ValueError(f"Target 'willingness_to_pay' got term={term!r}; choose from {valid}.")
    else:
        terms = (term,)
    positions = [likelihood.terms.index(each) for each in terms]
    return Estimand(
        "willingness_to_pay",
        terms,
        f"units of {name}",
        lambda state: -state.theta[..., positions] / state.theta[..., at, None],
        uses_treatment=False,
        guards=(guard,),
    )


@question
def consumer_surplus(
    fitted: Context,
    t: Values | None = None,
    *,
    price: str | None = None,
    alternative: str | None = None,
) -> Estimand:
    """The area under each row's demand above the price `t`, or above the observed price.

    For a logit it is E[log(1 + exp η)/−β_price], and for a choice E[log Σⱼ exp ηⱼ/−β_price].
    """
    problem, likelihood = fitted.problem, fitted.problem.likelihood
    family = likelihood.family
    if not (
        family.builtin and len(family.indices) == 1 and (family.choice or family.link in _AREAS)
    ):
        raise ValueError(
            "Target 'consumer_surplus' needs a demand that falls to zero through a logit, probit "
            f"or log link, or a multinomial choice, which family '{family.name}' is not. Write "
            "the area with targets.custom."
        )
    name, at, guard = _price_slope(fitted, "consumer_surplus", price)

    def surplus(state: State, rows: Rows) -> Tensor:
        eta = likelihood.index(state.phi, rows)
        if rows.available is not None:
            eta = eta.masked_fill(~rows.available, -math.inf)
        area = eta.logsumexp(-1) if family.choice else _AREAS[family.link](eta)
        return (area / -state.theta[..., at])[..., None]

    term, scale = None if t is None else name, f"units of {name} per row"
    found = response(problem, "consumer_surplus", scale, surplus, t, term, alternative, ["surplus"])
    if family.choice:
        note = "A choice's surplus has an arbitrary zero; only its differences have meaning."
        return replace(found, guards=(guard,), notes=(note,))
    return replace(found, guards=(guard,), bounds=(0.0, math.inf))


def _is_logarithm(chosen: Lever) -> bool:
    return _LOGARITHM.fullmatch(chosen.name) is not None


def _check_relative_change(chosen: Lever, is_log: bool) -> None:
    column = chosen.columns.index(require_free(chosen, "elasticity"))
    if not is_log and (count := int((chosen.observed[:, column] < 0).sum())) > 0:
        raise ValueError(
            f"Target 'elasticity' needs a 1% rise in '{chosen.name}' to have meaning, but it has "
            f"{counted(count, 'negative value')}. Pass logged=True if it is a logarithm, term= "
            "for another treatment, or use 'ame'."
        )


def _check_positive_mean(fitted: Context, t: Tensor | None, aggregate: bool) -> None:
    if fitted.problem.data.alternatives:
        return
    mean = fitted.state.mean(t)
    if not aggregate and (count := int((mean <= 0).sum())) > 0:
        raise ValueError(
            f"Target 'elasticity' divides by the mean outcome, which is not positive on "
            f"{counted(count, 'row')}. Use aggregate=True, or a family with a log link."
        )
    if aggregate and (total := float(fitted.problem.weights @ mean) / len(mean)) <= 0:
        raise ValueError(f"Target 'elasticity' needs a positive mean outcome; it is {total:.3g}.")


def _price_slope(fitted: Context, target: str, price: str | None) -> tuple[str, int, Guard]:
    """The price's term, its position in θ, and the guard that its slope is not zero."""
    problem = fitted.problem
    terms, family = problem.data.terms, problem.likelihood.family
    if isinstance(family, Loss):
        raise ValueError(f"The loss '{family.name}' has no price slope. Use targets.custom.")
    if price is None:
        price = terms[0] if len(terms) == 1 else "price"
    if price not in terms:
        raise ValueError(
            f"Target '{target}' needs the price to be a treatment term, and {price!r} is none: "
            f"pass price= with one of {listed(terms)}."
        )
    chosen = levers(problem, target, price)[0]
    require_free(chosen, target)
    if _is_logarithm(chosen):
        raise ValueError(
            f"Target '{target}' needs an index that is linear in money, but the price enters as "
            f"'{price}'. Fit the price itself, or use targets.ratio of two slopes."
        )
    at = problem.likelihood.terms.index(price)
    if (count := int((fitted.state.theta[:, at] >= 0).sum())) > 0:
        raise ValueError(
            f"Target '{target}' divides by the slope of '{price}', which must be negative but "
            f"reaches or crosses zero on {count:,} of {problem.n:,} rows. Hold it constant with "
            f"varying={{{price!r}: '1'}}, or use targets.ratio of two average slopes."
        )
    reason = "The target divides by that slope, which the data do not tell from zero."
    return price, at, Guard(fitted.bind(slope(price)), DIVISOR_MARGIN, reason)
