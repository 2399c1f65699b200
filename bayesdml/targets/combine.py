"""Targets made of other targets, with their joint uncertainty."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.estimand import Estimand, Grid, Guard, State
from bayesdml.targets import outcomes
from bayesdml.targets.names import Wanted, as_target, those_of
from bayesdml.targets.question import Context, question_about

# A ratio has no bounded 95% confidence set when its divisor is closer to zero (Fieller's theorem).
DIVISOR_MARGIN = 1.96


@question_about(those_of("a", "b"))
def difference(fitted: Context, a: Wanted, b: Wanted) -> Estimand:
    """a − b, term by term. A target with one term pairs with every term of the other."""
    first, second = fitted.bind(as_target(a)), fitted.bind(as_target(b))
    both = _paired(fitted, first, second, "-", torch.sub)
    scale = first.scale if first.scale == second.scale else both.scale
    linear_in = first.linear_in if first.linear_in == second.linear_in else None
    return replace(both, scale=scale, linear_in=linear_in)


@question_about(those_of("a", "b"))
def ratio(fitted: Context, a: Wanted, b: Wanted) -> Estimand:
    """a / b, term by term. It is refused if b is within 1.96 standard errors of zero."""
    first, second = fitted.bind(as_target(a)), fitted.bind(as_target(b))
    both = _paired(fitted, first, second, "/", torch.div)
    reason = "The ratio divides by it, and so has no bounded interval. Use targets.difference."
    scale = "ratio" if first.scale == second.scale else both.scale
    covers = tuple(frozenset([term]) for term in both.terms)
    guard = Guard(second, DIVISOR_MARGIN, reason, covers if len(second.terms) > 1 else None)
    return replace(both, scale=scale, guards=(*both.guards[: len(first.guards)], guard))


@question_about(those_of("target"))
def select(fitted: Context, target: Wanted, *terms: str) -> Estimand:
    """Some terms of a target."""
    whole = fitted.bind(as_target(target))
    if not terms or not set(terms) <= set(whole.terms) or len(set(terms)) < len(terms):
        raise ValueError(
            f"select needs distinct terms of '{whole.name}', which has "
            f"{listed(whole.terms, 30)}; got {listed(terms) or 'none'}."
        )
    at = [whole.terms.index(term) for term in terms]
    grid = whole.grid and Grid.of(whole.grid.name, (whole.grid.points[i] for i in at))
    part = replace(whole, terms=terms, grid=grid)
    if whole.finish is None:
        return replace(part, moments=lambda state: whole.moments(state)[..., at])
    return replace(part, finish=lambda means: whole.values(means)[..., at])


@question_about(those_of("target"))
def per_trial(fitted: Context, target: Wanted) -> Estimand:
    """A target of a `binomial` fit averaged over the trials, where the default is over the rows."""
    whole, trials = fitted.bind(as_target(target)), fitted.problem.rows.trials
    if trials is None:
        raise ValueError("Target 'per_trial' needs a fit with trials=.")

    def moments(state: State) -> Tensor:
        count = trials[state.part, None]
        return outcomes.join([whole.moments(state) * count, count])

    return replace(
        whole,
        name=f"{whole.name} per trial",
        moments=moments,
        finish=lambda means: whole.values(means[..., :-1] / means[..., -1:]),
    )


def _paired(
    fitted: Context,
    first: Estimand,
    second: Estimand,
    sign: str,
    operation: Callable[[Tensor, Tensor], Tensor],
) -> Estimand:
    sizes = len(first.terms), len(second.terms)
    if min(sizes) > 1 and sizes[0] != sizes[1]:
        raise ValueError(
            f"'{first.name}' has {sizes[0]} terms and '{second.name}' {sizes[1]}; they must have "
            "as many, or either just one. Narrow one with targets.select."
        )
    pairs = [(first.terms[i % sizes[0]], second.terms[i % sizes[1]]) for i in range(max(sizes))]
    labels = {(a, b): a if a == b else f"{a} {sign} {b}" for a, b in pairs}
    split = fitted.width(first)
    grids = {each.grid for each in (first, second) if len(each.terms) == max(sizes)}
    paired = Estimand(
        f"{first.name} {sign} {second.name}",
        tuple(labels.values()),
        f"({first.scale}) {sign} ({second.scale})",
        lambda state: outcomes.join([first.moments(state), second.moments(state)]),
        lambda means: operation(
            first.values(means[..., :split]), second.values(means[..., split:])
        ),
        uses_treatment=first.uses_treatment or second.uses_treatment,
        simultaneous=first.simultaneous or second.simultaneous,
        extrapolated=frozenset(
            label
            for (a, b), label in labels.items()
            if a in first.extrapolated or b in second.extrapolated
        ),
        notes=tuple(dict.fromkeys(first.notes + second.notes)),
        guards=tuple(replace(guard, covers=None) for guard in first.guards + second.guards),
        rough=first.rough or second.rough,
        grid=grids.pop() if len(grids) == 1 else None,
    )
    if operation is torch.sub and first.finish is None and second.finish is None:
        # A difference of averages is an average, which keeps it open to projection.
        return replace(paired, moments=lambda s: first.moments(s) - second.moments(s), finish=None)
    return paired
