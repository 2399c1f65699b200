"""What stands behind an estimate: overlap, Λ, ψ and the optimiser's trace."""

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import expit, logit

from bayesdml._util.wording import counted
from bayesdml.core.problem import Problem
from bayesdml.debias import Debiased
from bayesdml.debias.sampling import contributions
from bayesdml.estimation import Estimator
from bayesdml.report.plots import canvas

_NAMED_ROWS, _EXTREME_ROWS = 5, 300
# Zero has no place on a logit axis, so the end bins take everything beyond this.
_LEAST_CHANCE = 1e-4
_CHANCE_TICKS = np.array([0.0001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.9999])


def overlap(estimator: Estimator, column: int, ax: Axes | None) -> Axes:
    problem, law = estimator.problem, estimator.splits[0].law
    if law is None:
        raise ValueError(_no_covariates("overlap"))
    data, term = problem.data, problem.data.terms[column]
    mean = (law.centres * law.chances[..., None]).sum(0) + law.scale * (law.masses @ law.residuals)
    centred = mean.reshape(*data.t.shape[:-1], -1)[..., column]
    expected = (centred + problem.t_centre[column]).cpu().numpy()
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
    # Densities show a small arm as clearly as a large one, and log odds spread out the ends.
    odds = logit(((expected - low) / (high - low)).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))
    edges, entries = np.linspace(odds.min() - 0.25, odds.max() + 0.25, 41), {}
    for value, colour in (high, "C1"), (low, "C0"):
        own = odds[observed == value]
        heights = np.histogram(own, edges, density=True)[0]
        name = f"{counted(len(own), 'row')} at {value:g}"
        entries[name] = ax.stairs(heights, expit(edges), fill=True, alpha=0.5, color=colour)
    ax.set_xscale("logit")
    ax.set_xlim(*expit(edges[[0, -1]]))
    ticks = _CHANCE_TICKS if np.ptp(edges) > 6 else np.unique(_rounded(expit(edges[4::8])))
    ticks = ticks[(ticks > expit(edges[0])) & (ticks < expit(edges[-1]))]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    canvas.legend(ax, entries)
    axis = f"chance of {high:g} given the covariates, on a logit scale"
    return canvas.label(ax, f"Overlap of {term}", axis, "density within the arm")


def _rounded(chances: np.ndarray) -> list[float]:
    """To two figures of the distance from the nearer end."""
    return [round(p, 1 - int(np.floor(np.log10(min(p, 1 - p))))) for p in chances.tolist()]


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
