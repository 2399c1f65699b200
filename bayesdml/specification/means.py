"""Models of the mean alone, for the targets that the model as written would get wrong."""

from dataclasses import replace

from bayesdml import families
from bayesdml.core.problem import Problem, pose
from bayesdml.data import Dataset
from bayesdml.families import Loss
from bayesdml.families.family import (
    LATENT_OUTCOME,
    LOG_MEAN,
    LOG_MEAN_ABOVE_ZERO,
    LOG_SCALE,
    OUTCOME,
)
from bayesdml.network import Network
from bayesdml.specification.residuals import residual_p_value

# The test ignores that the fit absorbs much of the residual, so its true rate is lower still.
_FALSE_ALARMS = 0.02
# Their score is the mean's residual, so their fit already matches these moments.
_CANONICAL = ("normal", "logit", "fractional_logit", "binomial", "poisson", "multinomial")


def mean_misfit(problem: Problem, network: Network) -> bool:
    """Whether y − m has a mean, or a covariance with a treatment, that chance cannot explain."""
    likelihood, family, rows = problem.likelihood, problem.likelihood.family, problem.rows
    if family.has_levels:
        return not family.per_level and rows.offset is None and _shares_misfit(problem, network)
    canonical = family.builtin and family.name in _CANONICAL
    has_mean = not isinstance(family, Loss) and likelihood.centre in ("mean outcome", "probability")
    if (
        canonical
        or not has_mean
        or family.choice
        or rows.censored is not None
        or problem.data.instruments
    ):
        return False
    try:
        residuals = rows.outcome - likelihood.mean(network(problem.inputs), rows)
    except ValueError:  # The user's distribution has no mean, so no target will ask for one.
        return False
    return residual_p_value(problem, residuals) < _FALSE_ALARMS


def _shares_misfit(problem: Problem, network: Network) -> bool:
    """The same test of the share above each cut, which finds odds that are not proportional."""
    shares = problem.likelihood.mean(network(problem.inputs), problem.rows)
    below = shares.cumsum(1).T[:-1]
    tests = (
        residual_p_value(problem, (problem.rows.outcome <= k) * 1.0 - each, each * (1 - each))
        for k, each in enumerate(below)
    )
    return min(tests) * len(below) < _FALSE_ALARMS


def mean_problem(problem: Problem) -> Problem:
    """The same data under a quasi-likelihood, which needs only the mean to be right."""
    y, link = problem.data.y, problem.likelihood.family.link
    if problem.likelihood.family.has_levels:
        family = "categorical"
    elif link in (OUTCOME, LATENT_OUTCOME) or y.min() < 0:
        family = "normal"
    else:
        logged = link in (LOG_MEAN, LOG_MEAN_ABOVE_ZERO, LOG_SCALE)
        family = "poisson" if logged or y.max() > 1 else "fractional_logit"
    return _pose_like(problem, mean_data(problem.data), family)


def quantity_problem(problem: Problem) -> Problem:
    """A model of the mean of the quantity behind a transformed outcome.

    exp(E[log q]) falls short of E[q] by a factor that follows the noise, and so may follow T and X.
    A log link on q itself has no such factor (Manning and Mullahy 2001).
    """
    data = quantity_data(problem.data)
    logged = data.quantity is not None and data.quantity.kind == "log"
    # Only a Poisson's absorbed effects can be removed exactly.
    positive = data.y.min() > 0 and problem.absorbed is None
    family = "normal" if not logged else "gamma" if positive else "poisson"
    return _pose_like(problem, data, family)


def mean_data(data: Dataset) -> Dataset:
    """For a family with one index and nothing else: what varies in that index stays so."""
    varying = {
        name: own for name, own in data.varying.items() if name in ("Intercept", *data.terms)
    }
    return replace(data, varying=varying, trials=None)


def quantity_data(data: Dataset) -> Dataset:
    quantity = data.quantity
    assert quantity is not None
    values, logged = quantity.values(data.y), quantity.kind == "log"
    if quantity.kind == "unknown" or data.censored is not None or (logged and values.min() < 0):
        raise ValueError(
            f"This target is about a quantity in its own units, and the outcome {data.outcome!r} "
            "cannot be turned back into one. Fit the quantity itself, with family='poisson' or "
            "'gamma' for effects in proportion."
        )
    offset = data.offset
    if offset is not None:
        offset = offset / quantity.slope / (1.0 if logged else quantity.a)
    return replace(mean_data(data), y=values, outcome=quantity.name, offset=offset)


def _pose_like(problem: Problem, data: Dataset, family: str) -> Problem:
    """The user's priors are in the units of another index, and do not carry over."""
    posed = pose(data, families.resolve(family), {}, problem.device, problem.input_map)
    # T keeps its centre, so that a stated law of it serves both problems.
    return replace(posed, t_centre=problem.t_centre)
