"""A dot plot of one measure of performance, by term and method."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesdml.study.summary import MEASURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Z = 1.96
_AXIS_LABELS = {
    "bias": "Bias",
    "rmse": "Root mean squared error",
    "se_ratio": "Mean standard error over spread",
    "width": "Mean width of the {level} interval",
    "coverage": "Coverage of the {level} interval",
}


def plot_measure(table: pd.DataFrame, measure: str, level: float, ax: "Axes | None") -> "Axes":
    from matplotlib.ticker import PercentFormatter

    from bayesdml.report.plots import canvas

    if measure not in MEASURES:
        raise ValueError(f"Unknown measure {measure!r}. Valid values: {', '.join(MEASURES)}.")
    table = table.dropna(subset=measure)
    if table.empty:
        raise ValueError(f"Nothing to plot: too few replications succeeded to give {measure!r}.")
    places, labels = (table["target"] + ": " + table["term"]).str.removesuffix(": ").factorize()
    methods = table["method"].unique()
    height = max(canvas.rows_height(labels), 1.6 + 0.22 * len(labels) * len(methods))
    ax = canvas.axes(ax, height)

    entries = {}
    lower, upper = _monte_carlo_interval(table, measure)
    for number, method in enumerate(methods):
        own = (table["method"] == method).to_numpy()
        heights = places[own] + 0.7 * ((number + 0.5) / len(methods) - 0.5)
        ax.hlines(heights, lower[own], upper[own], color=f"C{number}")
        style = f"{'osD^vP'[number % 6]}C{number}"
        (entries[method],) = ax.plot(table[measure][own], heights, style, label=method)
    ideal = {"coverage": level, "se_ratio": 1.0}.get(measure, 0.0)
    ax.axvline(ideal, color="0.4", linestyle="--", linewidth=1, zorder=0)
    if measure == "coverage":
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    canvas.name_rows(ax, labels)
    name = _AXIS_LABELS[measure].format(level=f"{100 * level:g}%")
    ax.set_xlabel(f"{name} (bars: 95% Monte Carlo interval)")
    canvas.legend(ax, entries)
    return ax


def _monte_carlo_interval(table: pd.DataFrame, measure: str) -> tuple[np.ndarray, np.ndarray]:
    centre, error = table[measure].to_numpy(), table[f"{measure}_mcse"].to_numpy()
    if measure == "coverage":
        # Wilson's interval, since the normal one has no width at a coverage of 100%.
        count = table["replications"].to_numpy()
        shrink = 1 / (1 + _Z**2 / count)
        centre = shrink * centre + (1 - shrink) / 2
        error = shrink * np.hypot(error, _Z / (2 * count))
    return centre - _Z * error, centre + _Z * error
