"""Average effects of the treatments."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, State, Subject
from bayesdml.families import Loss
from bayesdml.families.family import OUTCOME
from bayesdml.targets import outcomes
from bayesdml.targets.arguments import finite_number
from bayesdml.targets.follow_up import mean_is_unseen
from bayesdml.targets.levers import Lever
from bayesdml.targets.question import Context, question, question_about
from bayesdml.targets.selection import lever, levers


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


@question_about(Subject.MEAN)
def ate(fitted: Context, term: str | None = None, *, alternative: str | None = None) -> Estimand:
    """E[m(1, X) − m(0, X)] for the mean outcome m. Other treatments stay as observed.

    A treatment with two values is compared at those, and each level of one with its base.
    """
    probe = fitted.rows(slice(0, 1))

    def pair(moved: Lever) -> tuple[float, float]:
        return moved.two_values or (0.0, 1.0)

    def defined(moved: Lever) -> None:
        try:
            outcomes.change(probe, moved, *pair(moved))
        except ValueError as error:
            probe.mean()  # A model with no mean outcome gives its own reason.
            raise ValueError(
                f"Target 'ate' compares {moved.name}=1 with 0, where the formula is not defined. "
                f"Use 'ame', or targets.contrast(t1, t0, term={moved.name!r})."
            ) from error

    chosen, notes = levers(fitted.problem, "ate", term, alternative, defined)
    found = _contrasts("ate", chosen, [each.label for each in chosen], list(map(pair, chosen)))
    recoded = [each for each in chosen if each.two_values not in (None, (0, 1))]
    return replace(found, notes=(*_comparisons("ate", recoded), *notes))


@question_about(Subject.MEAN)
def contrast(
    fitted: Context, t1: Any, t0: Any, *, term: str | None = None, alternative: str | None = None
) -> Estimand:
    """E[m(t1, X) − m(t0, X)] for the mean outcome m, in the column's own units or levels."""
    chosen = lever(fitted.problem, "contrast", term, alternative)
    high, low = (finite_number(chosen.parse(v, name), name) for name, v in [("t1", t1), ("t0", t0)])
    texts = chosen.texts(np.array([high] if high == low else [high, low]))
    return _contrasts(
        "contrast", [chosen], [f"{chosen.label}={texts[0]} vs {texts[-1]}"], [(low, high)]
    )


@question_about(Subject.MEAN)
def att(fitted: Context, term: str | None = None) -> Estimand:
    """E[m(1, X) − m(0, X) | T = 1], the effect on the treated, for each two-valued treatment."""
    problem = fitted.problem
    if problem.likelihood.family.choice:
        raise ValueError("Target 'att' needs treated cases, which a choice lacks. Use 'ate'.")
    chosen, notes = levers(problem, "att", term)
    pairs = [(each, each.two_values) for each in chosen if each.two_values]
    if not pairs:
        raise ValueError(
            f"Target 'att' needs a treatment with two values, but {listed(c.name for c in chosen)} "
            "takes more. Use 'ame' or targets.contrast(t1, t0)."
        )

    width = len(problem.data.alternatives) or 1

    def moments(state: State) -> Tensor:
        effects = [outcomes.change(state, each, high, low) for each, (low, high) in pairs]
        treated = [
            ((each.read(state) - low) / (high - low))[..., None].repeat_interleave(width, -1)
            for each, (low, high) in pairs
        ]
        return outcomes.join([outcomes.join(effects) * outcomes.join(treated), *treated])

    return Estimand(
        "att",
        outcomes.labelled(problem, [each.label for each, _ in pairs]),
        outcomes.scale(problem),
        moments,
        outcomes.quotient,
        bounds=outcomes.difference_bounds(problem),
        extrapolated=frozenset(c.label for c, pair in pairs if mean_is_unseen(problem, c, pair)),
        notes=notes,
        linear_in="mean",
    )


@question_about(Subject.MEAN)
def ame(fitted: Context, term: str | None = None, *, alternative: str | None = None) -> Estimand:
    """E[∂m(T, X)/∂t] at the observed T. A two-valued treatment gets its discrete change."""
    problem = fitted.problem
    chosen, notes = levers(problem, "ame", term, alternative)
    smooth = [each for each in chosen if each.two_values is None]

    def effect(state: State, moved: Lever) -> Tensor:
        if moved.two_values:
            return outcomes.change(state, moved, *moved.two_values[::-1])
        return outcomes.derivative(state, moved, moved.read(state))[1]

    jumps = [each.name for each in smooth if each.stepped]
    if jumps:
        notes += (f"'ame' of {listed(set(jumps))} counts each jump by the share of rows near it.",)
    return Estimand(
        "ame",
        outcomes.labelled(problem, [each.label for each in chosen]),
        outcomes.scale(problem) + (" per unit" if smooth else ", discrete change"),
        lambda state: outcomes.join([effect(state, each) for each in chosen]),
        uses_treatment=bool(smooth) or any(each.leaves_some for each in chosen),
        extrapolated=frozenset(c.label for c in chosen if mean_is_unseen(problem, c, c.two_values)),
        notes=(*_comparisons("ame", chosen), *notes),
        linear_in="mean",
    )


def _comparisons(target: str, chosen: list[Lever]) -> tuple[str, ...]:
    ends = {each.name: each.texts(np.array(each.two_values)) for each in chosen if each.two_values}
    return tuple(
        f"'{target}' of {name} is the discrete change from {low} to {high}."
        for name, (low, high) in ends.items()
    )


def _slopes(problem: Problem, term: str | None) -> tuple[list[int], tuple[str, ...], str]:
    likelihood = problem.likelihood
    if term is not None and term not in likelihood.terms:
        raise ValueError(f"θ has no term {term!r}. Its terms are {listed(likelihood.terms, 30)}.")
    positions = list(likelihood.slopes) if term is None else [likelihood.terms.index(term)]
    terms = tuple(likelihood.terms[position] for position in positions)
    family = likelihood.family
    per_unit = not isinstance(family, Loss) and positions[0] in likelihood.slopes
    link = family.link
    if problem.data.quantity and link == OUTCOME:
        link = problem.data.outcome
    scale = link + (" per unit" if per_unit else "")
    further = [name for name in family.indices[1:] if any(t.startswith(f"{name}:") for t in terms)]
    if further and family.builtin and family.link != "log odds":
        scale += f" ({', '.join(further)}: log odds)"
    return positions, terms, scale


def _contrasts(
    name: str, chosen: list[Lever], labels: list[str], pairs: list[tuple[float, float]]
) -> Estimand:
    """Each lever moved from the first of its pair of values to the second."""
    problem, moves = chosen[0].problem, list(zip(chosen, pairs, strict=True))
    return Estimand(
        name,
        outcomes.labelled(problem, labels),
        outcomes.scale(problem),
        lambda state: outcomes.join(
            [outcomes.change(state, each, high, low) for each, (low, high) in moves]
        ),
        uses_treatment=any(each.leaves_some for each in chosen),
        bounds=outcomes.difference_bounds(problem),
        linear_in="mean",
        extrapolated=outcomes.flagged(
            problem,
            labels,
            [any(c.outside(pair)) or mean_is_unseen(problem, c, pair) for c, pair in moves],
        ),
    )
