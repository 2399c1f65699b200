"""How demand answers to price: elasticities."""

from torch import Tensor

from bayesdml._util.wording import counted
from bayesdml.estimand import Estimand, State, Subject
from bayesdml.targets import outcomes
from bayesdml.targets.arguments import finite_number
from bayesdml.targets.levers import Lever
from bayesdml.targets.question import Context, question_about
from bayesdml.targets.selection import Treatments, lever, levers


@question_about(Subject.QUANTITY)
def elasticity(
    fitted: Context,
    t: float | None = None,
    *,
    term: str | None = None,
    alternative: str | None = None,
    logged: bool = False,
    aggregate: bool = False,
) -> Estimand:
    """E[∂ log m/∂ log t], at the observed treatments or at `t`. A choice gets own and cross.

    Args:
        logged: The data hold the treatment as a logarithm. One in the formula needs no saying.
        aggregate: Report E[t·∂m/∂t]/E[m], the elasticity of total demand, instead.
    """
    problem, treatments = fitted.problem, Treatments(fitted.problem)
    term = term and treatments.column_behind(term)

    def held_as_log(moved: Lever) -> bool:
        return bool(logged) and moved.name in problem.data.terms

    def check(moved: Lever) -> None:
        if moved.levels:
            raise ValueError(f"Target 'elasticity' needs a number, and '{moved.name}' has levels.")
        if not held_as_log(moved) and (count := int((moved.observed < 0).sum())) > 0:
            raise ValueError(
                f"Target 'elasticity' needs a 1% rise in '{moved.name}' to have meaning, but it "
                f"has {counted(count, 'negative value')}. Pass logged=True if it is a logarithm, "
                "term= for another treatment, or use 'ame'."
            )

    chosen, notes = levers(problem, "elasticity", term, alternative, check)
    if term is None:
        chosen = [each for each in chosen if each.two_values is None] or chosen
    labels, beyond, value = [each.label for each in chosen], [False] * len(chosen), None
    if t is not None:
        value = fitted.state.phi.new_tensor(finite_number(t, "t"))
        name = chosen[0].name if len({each.name for each in chosen}) == 1 else term
        chosen = [lever(problem, "elasticity", name, alternative)]
        labels, beyond = [f"{chosen[0].label}={value:g}"], chosen[0].outside(value[None])
    offered = problem.rows.available
    weighted = aggregate or (offered is not None and not bool(offered.all()))

    def mean_and_change(state: State, moved: Lever) -> tuple[Tensor, Tensor]:
        at = moved.read(state) if value is None else value
        mean, slope = outcomes.derivative(state, moved, at)
        return mean, slope if held_as_log(moved) else slope * at[..., None]

    def moments(state: State) -> Tensor:
        pairs = zip(*(mean_and_change(state, each) for each in chosen), strict=True)
        mean, change = (outcomes.join(each).unflatten(-1, (len(chosen), -1)) for each in pairs)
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

    at = None if value is None else chosen[0].set(fitted.state, value)
    _check_positive_mean(fitted, at, aggregate)
    return Estimand(
        "elasticity",
        outcomes.labelled(problem, labels),
        f"% change in {'total ' if aggregate else ''}{outcomes.scale(problem)} per 1%",
        moments,
        outcomes.quotient if weighted else None,
        uses_treatment=value is None or chosen[0].leaves_some,
        extrapolated=outcomes.flagged(problem, labels, beyond),
        notes=notes,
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
