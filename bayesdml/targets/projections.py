"""Least-squares summaries of how a target varies with the covariates."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.estimand import Estimand, Grid, State
from bayesdml.targets import outcomes
from bayesdml.targets.arguments import finite_numbers, number_labels
from bayesdml.targets.covariates import numeric_covariate, regressors, require_determined
from bayesdml.targets.names import Wanted, as_target, those_of
from bayesdml.targets.question import Context, question_about
from bayesdml.targets.responses import Values

_MAX_COLUMNS, _GRID_POINTS = 30, 20


@question_about(those_of("target"))
def projection(
    fitted: Context, covariates: str | Sequence[str], target: Wanted = "slope"
) -> Estimand:
    """The best linear projection E[BBᵀ]⁻¹E[B·H] of each row's effect on B = (1, covariates)."""
    columns = {"Intercept": np.ones(fitted.problem.n)}
    for name in [covariates] if isinstance(covariates, str) else covariates:
        columns |= regressors(fitted.problem.data, name)
    basis, whole = (
        np.column_stack(list(columns.values())),
        row_average(fitted, target, "projection"),
    )
    found = _regression(fitted, "projection", whole, basis, np.eye(len(columns)), list(columns))
    return replace(found, scale=f"{whole.scale}, per unit of the covariate")


@question_about(those_of("target"))
def effect_curve(
    fitted: Context,
    covariate: str,
    target: Wanted = "slope",
    *,
    grid: Values | None = None,
    df: int = 5,
) -> Estimand:
    """E[H | covariate] on a grid, by projection on `df` B-splines, with a simultaneous band.

    The splines are cubic from df = 4, with knots at quantiles. The default grid has 20 points
    from the covariate's 5th to its 95th percentile.
    """
    values = numeric_covariate(fitted.problem.data, covariate)
    require_determined(fitted.problem.data, covariate, values)
    if not isinstance(df, Integral) or not 2 <= df <= _MAX_COLUMNS:
        raise ValueError(f"df must be a whole number from 2 to {_MAX_COLUMNS}; got {df!r}.")
    degree = min(df - 1, 3)
    knots = np.quantile(values, np.linspace(0, 1, df - degree + 1))
    if len(np.unique(values)) < df or len(np.unique(knots)) < len(knots):
        raise ValueError(
            f"{covariate!r} has too few distinct values for a curve with df={df}. Lower df, or "
            f"pass by={covariate!r}."
        )
    if grid is None:
        grid = np.unique(np.linspace(*np.quantile(values, [0.05, 0.95]), _GRID_POINTS))
    points = finite_numbers(grid, "grid")
    if points.min() < knots[0] or points.max() > knots[-1]:
        raise ValueError(
            f"grid runs from {points.min():g} to {points.max():g}; keep it within the range of "
            f"{covariate!r}, {knots[0]:g} to {knots[-1]:g}."
        )
    padded = np.pad(knots, degree, mode="edge")
    basis, readout = (BSpline.design_matrix(v, padded, degree).toarray() for v in (values, points))
    labels = [f"{covariate}={text}" for text in number_labels(points)]
    whole = row_average(fitted, target, "effect_curve")
    found = _regression(fitted, "effect_curve", whole, basis, readout, labels)
    lines = whole.terms if len(whole.terms) > 1 else ("",)
    places = Grid.of(covariate, ((point, line) for line in lines for point in points))
    return replace(found, simultaneous=True, grid=places)


def row_average(fitted: Context, target: Wanted, user: str) -> Estimand:
    """Bind a target that must be a plain mean of one value per row."""
    whole = fitted.bind(as_target(target))
    if whole.finish is not None:
        raise ValueError(
            f"'{user}' needs a target with a value for each row, such as 'slope', 'ate' or 'ame', "
            f"but '{whole.name}' is a function of several averages. Compare its groups with by=."
        )
    return fitted.for_breakdown(whole)


def _regression(
    fitted: Context,
    name: str,
    whole: Estimand,
    basis: np.ndarray,
    readout: np.ndarray,
    labels: list[str],
) -> Estimand:
    """`readout` (R, K) times the coefficients of H on `basis` (n, K)."""
    size = basis.shape[1]
    if size > _MAX_COLUMNS:
        raise ValueError(f"'{name}' has {size} columns; the limit is {_MAX_COLUMNS}. Name fewer.")
    lengths = np.sqrt(np.square(basis).mean(0)).clip(min=1e-300)
    columns, outputs = (fitted.state.phi.new_tensor(each / lengths) for each in (basis, readout))
    if torch.linalg.eigvalsh(columns.T * fitted.problem.weights @ columns)[0] < 1e-11 * len(
        columns
    ):
        raise ValueError(f"'{name}' is not unique: the columns for {listed(labels)} are collinear.")
    # Dummies and splines make most of BBᵀ zero in every row, and those entries need no moment.
    left, right = (columns.abs().T @ columns.abs()).triu().nonzero().T

    def moments(state: State) -> Tensor:
        here = columns[state.part]
        products = here[:, left] * here[:, right]
        return outcomes.join([outcomes.outer(here, whole.moments(state)), products])

    def finish(means: Tensor) -> Tensor:
        cross, products = means[..., : -len(left)], means[..., -len(left) :]
        gram = means.new_zeros(*means.shape[:-1], size, size)
        gram[..., left, right] = products
        gram = gram + gram.triu(1).mT
        return (outputs @ torch.linalg.solve(gram, cross.unflatten(-1, (size, -1)))).mT.flatten(-2)

    return replace(
        whole,
        name=f"{name}({whole.name})",
        terms=tuple(f"{term} | {label}" for term in whole.terms for label in labels),
        moments=moments,
        finish=finish,
        bounds=(-np.inf, np.inf),
        extrapolated=frozenset(f"{term} | {x}" for term in whole.extrapolated for x in labels),
        grid=None,
    )
