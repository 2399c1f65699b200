"""A report's intervals: a forest over the posterior densities, or curves with their bands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d

from bayesdml.adoption import EventTimes
from bayesdml.debias import METHODS, Answer
from bayesdml.estimand import Grid
from bayesdml.report.plots import canvas
from bayesdml.report.plots.curves import draw_curves
from bayesdml.report.plots.events import draw_events

_MARKERS = dict(zip(METHODS, "osD", strict=True))
_MOST_DENSITIES, _MOST_CURVES = 12, 10
MAX_FOREST_ROWS = 300

# One target's answers, by the name of the fit.
Panel = dict[str | None, Answer]


@dataclass(frozen=True)
class Row:
    """A line of a forest: its three methods, and the plain posterior's draws."""

    name: str
    table: pd.DataFrame
    draws: np.ndarray

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.table["se"]).all())


def plot_report(
    targets: Sequence[Panel], ax: Axes | Sequence[Axes] | None, methods: Sequence[str], method: str
) -> Axes | np.ndarray:
    """See `Report.plot`. A forest shows all of `methods`, and a curve `method`."""
    if (count := sum(map(_row_count, targets))) > MAX_FOREST_ROWS:
        raise ValueError(
            f"The plot would have {count:,} rows, and the limit is {MAX_FOREST_ROWS}. Pick one "
            "target with target=, or ask the target for fewer terms."
        )
    if isinstance(ax, Axes) and len(targets) > 1:
        rows = [row for panel in targets for row in _rows(panel, named=True)]
        _forest(ax, rows, methods)
        return canvas.label(ax, _intervals(targets[0]), "each on its own scale")
    if ax is None:
        given = canvas.panels([_height(panel) for panel in targets])
    else:
        given = [canvas.checked(each) for each in np.ravel(np.array(ax, dtype=object))]
    if len(given) != len(targets):
        raise ValueError(f"ax= has {len(given)} axes; pass one, or {len(targets)}, one per target.")
    for each, panel in zip(given, targets, strict=True):
        estimand = _first(panel).estimand
        title = f"{estimand.name}: {_intervals(panel)}"
        if grids := _grids(panel):
            title += f" ({method})" * (method != "all")
            shown = methods if method == "all" else [method]
            scale = _scale(panel)
            if events := [grid for grid in grids if isinstance(grid, EventTimes)]:
                title += draw_events(each, panel, events, shown)
                scale = f"effect ({scale})"
            else:
                draw_curves(each, panel, grids, shown)
            canvas.label(each, title, grids[0].name, scale)
        else:
            _forest(each, _rows(panel, named=False), methods)
            canvas.label(each, title, _scale(panel))
    return given[0] if len(given) == 1 else np.array(given, dtype=object)


def _first(panel: Panel) -> Answer:
    return next(iter(panel.values()))


def _grids(panel: Panel) -> list[Grid]:
    """One for each fit; none if some answer is not a curve, or if colours would repeat."""
    stated = [answer.estimand.grid for answer in panel.values()]
    # Points at their event times read well however few or many they are.
    if len(events := [grid for grid in stated if isinstance(grid, EventTimes)]) == len(panel):
        return list(events)
    grids = [grid for grid in stated if grid and len(set(grid.values)) > 2]
    return grids if len(grids) == len(panel) and _curve_count(grids) <= _MOST_CURVES else []


def _curve_count(grids: Sequence[Grid]) -> int:
    return sum(len(set(grid.lines)) for grid in grids)


def _row_count(panel: Panel) -> int:
    return 0 if _grids(panel) else sum(len(each.estimand.terms) for each in panel.values())


def _height(panel: Panel) -> float:
    if grids := _grids(panel):
        each = 0.22 if isinstance(grids[0], EventTimes) else 0.6
        return max(canvas.HEIGHT, 1.6 + each * _curve_count(grids))  # room for the legend
    return canvas.rows_height([row.name for row in _rows(panel, named=False)])


def _intervals(panel: Panel) -> str:
    return f"{100 * _first(panel).debiased.level:g}% intervals"


def _scale(panel: Panel) -> str:
    scales = {answer.estimand.scale for answer in panel.values()}
    return scales.pop() if len(scales) == 1 else "each fit on its own scale"


def _rows(panel: Panel, named: bool) -> list[Row]:
    """Terms in order, each with its fits side by side. `named` adds the target to the labels."""
    mixed = named or len({answer.estimand.scale for answer in panel.values()}) > 1
    by_term: dict[str, list[Row]] = {}
    for fit, answer in panel.items():
        estimand, table = answer.estimand, answer.to_frame()
        for i, term in enumerate(estimand.terms):
            name = ", ".join(filter(None, [estimand.name * named, term, fit]))
            name += f" ({estimand.scale})" * mixed + " *" * (term in estimand.extrapolated)
            own = table.iloc[i * len(METHODS) : (i + 1) * len(METHODS)]
            by_term.setdefault(term, []).append(Row(name, own, answer.posterior[:, i]))
    return [row for rows in by_term.values() for row in rows]


def _forest(ax: Axes, rows: Sequence[Row], methods: Sequence[str]) -> None:
    entries: dict[str, Artist] = {}
    places = np.arange(len(rows))
    table = pd.concat([row.table for row in rows])
    for number, method in enumerate(methods):
        shift = 0.22 * (number - (len(methods) - 1) / 2)
        own, colour = table[table["method"] == method], canvas.COLOURS[method]
        ends = own[["lower", "upper"]].where(np.isfinite(own["se"]))
        ax.hlines(places + shift, ends["lower"], ends["upper"], colour, linewidth=2)
        (entries[method],) = ax.plot(
            own["estimate"], places + shift, _MARKERS[method], color=colour, markersize=5
        )
    if "posterior" in methods and len(rows) <= _MOST_DENSITIES:
        for place, row in enumerate(rows):
            if row.bounded and np.ptp(row.draws) > 1e-9 * np.abs(row.draws).max():
                x, height = _density(row.draws)
                base = place + 0.42
                entries["posterior density"] = ax.fill_between(
                    x, base, base - 0.84 * height, color="C0", alpha=0.18, linewidth=0, zorder=0
                )
    for place in (place for place, row in enumerate(rows) if not row.bounded):
        entries["unbounded"] = ax.axhline(place, color="C3", linestyle=":")
    low, high = ax.get_xlim()
    if low < 0 < high:
        ax.axvline(0, color=canvas.GREY, linewidth=0.8, zorder=0)
    if table["extrapolation"].any():
        (entries["* extrapolation"],) = ax.plot([], [], " ")
    canvas.name_rows(ax, [row.name for row in rows])
    ax.locator_params("x", nbins=5)
    canvas.legend(ax, entries)


def _density(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A smoothed histogram of height 1, over all but the far tails."""
    low, high = np.quantile(draws, [0.005, 0.995])
    margin = 0.15 * (high - low)
    counts, edges = np.histogram(draws, 150, (low - margin, high + margin))
    smooth = gaussian_filter1d(counts.astype(float), 7)
    return (edges[1:] + edges[:-1]) / 2, smooth / smooth.max()
