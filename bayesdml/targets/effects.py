"""Average effects of the treatments."""

import torch
from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, State
from bayesdml.families import Loss
from bayesdml.targets import outcomes
from bayesdml.targets.levers import Lever, lever, levers, require_free
from bayesdml.targets.question import Context, finite_number, question


@question
def slope(fitted: Context, term: str | None = None) -> Estimand:
    """E[β(X)] on the link scale, for every slope or for any one term of θ."""
    positions, terms, scale = _slopes(fitted.problem, term)
    return Estimand(
        "slope",
        terms,
        scale,
        lambda state: state.theta[..., positions],
        uses_treatment=False,
        linear_in="index",
    )


@question
def overlap(fitted: Context, term: str | None = None) -> Estimand:
    """E[w(X)β(X)]/E[w(X)] with w = 1/[Λ(X)⁻¹]ᵦᵦ, each row's information about its slope.

    For a normal outcome and a binary treatment w ∝ e(X)(1 − e(X)), the overlap weight. The
    weights are held at their estimates, so they are part of the question.
    """
    problem = fitted.problem
    positions, terms, scale = _slopes(problem, term)
    weights = fitted.state.phi.new_ones(problem.n, len(positions))
    for column, position in enumerate(positions):
        if fitted.inverse_curvature is not None and position in problem.wiring.varying:
            at = problem.wiring.varying.index(position)
            weights[:, column] = 1 / fitted.inverse_curvature[:, at, at]
    weights = weights / weights.mean(0)

    def moments(state: State) -> Tensor:
        here = weights[state.part]
        return outcomes.join([state.theta[..., positions] * here, here])

    note = "'overlap' weights each row by its information about the slope; it is not E[β(X)]."
    return Estimand(
        "overlap",
        terms,
        scale,
        moments,
        outcomes.quotient,
        uses_treatment=False,
        notes=(note,),
        linear_in="index",
    )


@question
def ate(fitted: Context, term: str | None = None, *, alternative: str | None = None) -> Estimand:
    """E[m(1, X) − m(0, X)] for the mean outcome m. Other treatments stay as observed."""
    chosen = levers(fitted.problem, "ate", term, alternative)
    return _contrasts("ate", chosen, [each.label for each in chosen], 1.0, 0.0)


@question
def contrast(
    fitted: Context,
    t1: float,
    t0: float,
    *,
    term: str | None = None,
    alternative: str | None = None,
) -> Estimand:
    """E[m(t1, X) − m(t0, X)] for the mean outcome m."""
    high, low = finite_number(t1, "t1"), finite_number(t0, "t0")
    chosen = lever(fitted.problem, "contrast", term, alternative)
    return _contrasts("contrast", [chosen], [f"{chosen.label}={high:g} vs {low:g}"], high, low)


@question
def att(fitted: Context, term: str | None = None) -> Estimand:
    """E[m(1, X) − m(0, X) | T = 1], the effect on the treated, for each two-valued treatment."""
    problem = fitted.problem
    if problem.data.alternatives:
        raise ValueError("Target 'att' needs treated cases, which a choice lacks. Use 'ate'.")
    chosen = levers(problem, "att", term)
    pairs = [(each, each.two_values) for each in chosen if each.two_values]
    if not pairs:
        raise ValueError(
            f"Target 'att' needs a treatment with two values, but {listed(c.name for c in chosen)} "
            "takes more. Use 'ame' or targets.contrast(t1, t0)."
        )

    def moments(state: State) -> Tensor:
        effects = outcomes.join([_change(state, each, high, low) for each, (low, high) in pairs])
        treated = [(each.read(state.t) - low) / (high - low) for each, (low, high) in pairs]
        stacked = torch.stack(treated, -1)
        return outcomes.join([effects * stacked, stacked])

    terms, bounds = tuple(each.label for each, _ in pairs), outcomes.difference_bounds(problem)
    return Estimand(
        "att",
        terms,
        problem.likelihood.centre,
        moments,
        outcomes.quotient,
        bounds=bounds,
        linear_in="mean",
    )


@question
def ame(fitted: Context, term: str | None = None, *, alternative: str | None = None) -> Estimand:
    """E[∂m(T, X)/∂t] at the observed T. A two-valued treatment gets its discrete change."""
    problem = fitted.problem
    chosen = levers(problem, "ame", term, alternative)
    for each in chosen:
        require_free(each, "ame")
    smooth = [each for each in chosen if each.two_values is None]

    def moments(state: State) -> Tensor:
        slopes = iter(outcomes.derivatives(state, state.t, smooth)[1].unbind(-2) if smooth else ())
        return outcomes.join(
            [
                _change(state, each, *each.two_values[::-1]) if each.two_values else next(slopes)
                for each in chosen
            ]
        )

    changes = {
        f"'ame' of {each.name} is the discrete change from {pair[0]:g} to {pair[1]:g}.": None
        for each in chosen
        if (pair := each.two_values)
    }
    return Estimand(
        "ame",
        outcomes.labelled(problem, [each.label for each in chosen]),
        problem.likelihood.centre + (" per unit" if smooth else ", discrete change"),
        moments,
        uses_treatment=bool(smooth) or any(each.leaves_some for each in chosen),
        notes=tuple(changes),
        linear_in="mean",
    )


def _slopes(problem: Problem, term: str | None) -> tuple[list[int], tuple[str, ...], str]:
    likelihood = problem.likelihood
    if term is not None and term not in likelihood.terms:
        raise ValueError(f"θ has no term {term!r}. Its terms are {listed(likelihood.terms, 30)}.")
    positions = list(likelihood.slopes) if term is None else [likelihood.terms.index(term)]
    terms = tuple(likelihood.terms[position] for position in positions)
    family = likelihood.family
    per_unit = not isinstance(family, Loss) and positions[0] in likelihood.slopes
    scale = family.link + (" per unit" if per_unit else "")
    further = [name for name in family.indices[1:] if any(t.startswith(f"{name}:") for t in terms)]
    if further and family.builtin and family.link != "log odds":
        scale += f" ({', '.join(further)}: log odds)"
    return positions, terms, scale


def _change(state: State, moved: Lever, high: float, low: float) -> Tensor:
    at_high, at_low = (outcomes.means(state, moved.set(state, value)) for value in (high, low))
    return at_high - at_low


def _contrasts(
    name: str, chosen: list[Lever], labels: list[str], high: float, low: float
) -> Estimand:
    problem = chosen[0].problem
    return Estimand(
        name,
        outcomes.labelled(problem, labels),
        problem.likelihood.centre,
        lambda state: outcomes.join([_change(state, each, high, low) for each in chosen]),
        uses_treatment=any(each.leaves_some for each in chosen),
        bounds=outcomes.difference_bounds(problem),
        linear_in="mean",
        extrapolated=outcomes.flagged(
            problem, labels, [any(c.outside([low, high])) for c in chosen]
        ),
    )
