"""What stands behind an estimate: overlap, Λ, ψ and the optimiser's trace."""

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesdml.core.problem import Problem
from bayesdml.debias import Debiased
from bayesdml.debias.sampling import contributions
from bayesdml.estimation import Estimator
from bayesdml.report.plots import canvas

_NAMED_ROWS, _EXTREME_ROWS = 5, 300


def overlap(estimator: Estimator, column: int, ax: Axes | None) -> Axes:
    problem, law = estimator.problem, estimator.splits[0].law
    if law is None:
        raise ValueError(_no_covariates("overlap"))
    data, term = problem.data, problem.data.terms[column]
    mean = (law.centres * law.chances[..., None]).sum(0) + law.scale * (law.masses @ law.residuals)
    expected = (
        (mean.reshape(*data.t.shape[:-1], -1)[..., : len(data.terms)] + problem.t_centre)[
            ..., column
        ]
        .cpu()
        .numpy()
    )
    observed = data.t[..., column]
    if data.available is not None:
        expected, observed = expected[data.available], observed[data.available]
    ax, low, high = canvas.axes(ax), observed.min(), observed.max()
    if ((observed > low) & (observed < high)).any():
        rows = canvas.sample_rows(len(observed))
        canvas.dots(ax, expected[rows], observed[rows])
        centre = float(expected.mean())
        line = ax.axline((centre, centre), slope=1, color="C1")
        canvas.legend(ax, {"rows would lie here if there were no overlap": line})
        title = "Overlap: the treatment's spread given the covariates"
        return canvas.label(ax, title, f"{term}, expected from the covariates", term)
    chance, entries = (expected - low) / (high - low), {}
    for value, colour in (high, "C1"), (low, "C0"):
        own = chance[observed == value].clip(0, 1)
        counts, edges = np.histogram(own, 40, (0, 1))
        entries[f"rows at {value:g}"] = ax.stairs(counts, edges, fill=True, alpha=0.5, color=colour)
    canvas.legend(ax, entries)
    return canvas.label(
        ax, f"Overlap of {term}", f"chance of {high:g} given the covariates", "rows"
    )


def curvature(estimator: Estimator, ax: Axes | None) -> Axes:
    found = estimator.splits[0].curvature
    if found is None:
        raise ValueError(_no_covariates("Λ(x)"))
    # Zero has no place on a log axis, so the first bin takes everything far below the floor.
    smallest = found.eigenvalues[:, 0].clamp(min=found.floor / 100).cpu().numpy()
    edges = np.geomspace(min(smallest.min(), found.floor / 2), 2 * smallest.max(), 60)
    ax = canvas.axes(ax)
    ax.stairs(np.histogram(smallest, edges)[0], edges, fill=True, alpha=0.6)
    ax.set_xscale("log")
    canvas.legend(ax, {"floor": ax.axvline(found.floor, color="C1")})
    title = f"Λ(x): floored in {(smallest < found.floor).mean():.1%} of rows"
    return canvas.label(ax, title, "smallest eigenvalue, relative to a typical row's", "rows")


def influence(problem: Problem, debiased: Debiased, column: int, ax: Axes | None) -> Axes:
    psi = debiased.influence[:, column]
    parts = contributions(problem, torch.tensor(psi[:, None], device=problem.device))[:, 0]
    extreme = parts.abs().topk(min(_EXTREME_ROWS, problem.n)).indices.cpu().numpy()
    rows = np.union1d(canvas.sample_rows(problem.n), extreme)
    ax = canvas.axes(ax)
    canvas.dots(ax, rows, psi[rows])
    entries: dict[str, Artist] = {"estimate": ax.axhline(debiased.values[column], color="C0")}
    se = debiased.errors[column]
    for row, marker in zip(extreme[: _NAMED_ROWS * bool(se > 0)], "os^Dv", strict=False):
        name = f"row {problem.data.index[row]}: {float(parts[row]) / se:+.2f} se"
        (entries[name],) = ax.plot(row, psi[row], marker, color="C3")
    canvas.legend(ax, entries)
    title = f"{debiased.target}, {debiased.terms[column]}: ψ and the most influential rows"
    thinned = f" ({len(rows):,} shown, the extremes among them)" * (len(rows) < problem.n)
    ax.locator_params("x", nbins=5)
    return canvas.label(ax, title, f"position of the row{thinned}", f"ψ, {debiased.scale}")


def elbo(estimator: Estimator, ax: Axes | None) -> Axes:
    values = estimator.posterior.elbo.cpu().numpy()
    if not len(values):
        raise ValueError("A NUTS fit has no ELBO. Use az.plot_trace(fit.idata) for its chains.")
    ax = canvas.axes(ax)
    ax.plot(np.arange(1, len(values) + 1), values)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    title = estimator.posterior.note.partition(".")[0]
    return canvas.label(ax, title, "step", "ELBO, up to a constant")


def _no_covariates(wanted: str) -> str:
    return (
        f"Every coefficient of this fit is constant, so it has no {wanted} to plot. "
        "Name covariates after a '|' in the formula."
    )
