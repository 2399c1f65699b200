"""The data behind a difference-in-differences study: the cohorts' trends, and their overlap."""

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesdml.adoption import PanelEstimator
from bayesdml.adoption.panel import NEVER
from bayesdml.report.plots import canvas

_MOST_NAMED = 12


def trends(estimator: PanelEstimator, ax: Axes | None) -> Axes:
    ax, panel, problem = canvas.axes(ax), estimator.panel, estimator.problem
    shape, weights = (len(panel.adoption), len(panel.periods)), problem.weights.numpy()
    cells = np.ravel_multi_index((panel.row_cohort, panel.period), shape)
    mass, sums = (
        np.bincount(cells, w, np.prod(shape)) for w in (weights, weights * problem.data.y)
    )
    means = (sums / np.where(mass > 0, mass, np.nan)).reshape(shape)
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(panel.adopters)))
    entries: dict[str, Artist] = {}
    for cohort, (date, line) in enumerate(zip(panel.adoption, means, strict=True)):
        never = date == NEVER
        colour = "0.1" if never else colours[cohort]
        (drawn,) = ax.plot(line, color=colour, linewidth=2.5 if never else 1.3)
        ax.plot(np.arange(len(line))[date:], line[date:], "o", color=colour, markersize=4)
        if never or cohort % -(-len(colours) // _MOST_NAMED) == 0:
            entries[panel.cohort_name(cohort)] = drawn
    (entries["treated"],) = ax.plot([], [], "o", color=canvas.GREY, markersize=4)
    most = max(48 // (len(panel.periods[-1]) + 2), 2)
    ticks = MaxNLocator(most, integer=True).tick_values(0, shape[1] - 1)
    places = [int(at) for at in ticks if 0 <= at < shape[1]]
    ax.set_xticks(places, [panel.periods[at] for at in places], **canvas.PLAIN)
    canvas.legend(ax, entries)
    title = "The mean outcome of each cohort, by its date of adoption"
    return canvas.label(ax, title, panel.names[1], problem.data.outcome)


def overlap(estimator: PanelEstimator, ax: Axes | None) -> Axes:
    units, panel = estimator.units, estimator.panel
    # The last cohort is a control in every comparison.
    bands = np.unique(units.band_of[-1])
    inside = np.isin(units.band, bands)
    if not estimator.problem.wiring.varying or inside.all():
        raise ValueError(
            "This study weights all controls alike, as it has no covariates or too few units to "
            "learn the cohorts' chances from, so there is no overlap to plot."
        )
    chance = 1 - np.mean([each.chances.numpy()[:, bands].sum(1) for each in estimator.held_out], 0)
    alone = np.isin(units.band_of[:, 0], bands).sum() == 1 and panel.adoption[-1] == NEVER
    names = ("never treated", "adopters") if alone else ("latest cohorts", "earlier adopters")
    ax, entries = canvas.axes(ax), {}
    for name, flags, colour in zip(names, (inside, ~inside), ("C0", "C1"), strict=True):
        weights = units.mass[flags] / units.mass[flags].sum()
        heights, edges = np.histogram(chance[flags], 25, (0, 1), weights=weights)
        entries[name] = ax.stairs(heights, edges, fill=True, alpha=0.45, color=colour)
    canvas.legend(ax, entries)
    title = "Overlap: where adopters have no controls, the trend is extrapolated"
    return canvas.label(ax, title, f"chance of being among the {names[1]}, out of fold", "share")
