"""A ranking's groups and curves, covariates' importance, and balance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bayesdml.report.plots import canvas

_SIGNIFICANT = 0.05


def ranking(
    groups: pd.DataFrame, curves: pd.DataFrame, scale: str, ax: Sequence[Axes] | None
) -> np.ndarray:
    first, *others = given = canvas.several(ax, 3) or canvas.panels([2.8] * 3)
    places, colour = np.arange(1, len(groups) + 1), canvas.COLOURS["debiased"]
    ends = groups[["lower", "upper"]].where(np.isfinite(groups["se"]))
    first.vlines(places, ends["lower"], ends["upper"], colour, linewidth=2)
    (seen,) = first.plot(places, groups["estimate"], "s", color=colour)
    (fitted,) = first.plot(places, groups["fitted"], "o--", color="C0", markersize=4, linewidth=1)
    first.set_xticks(places)
    canvas.legend(first, {"debiased": seen, "fitted, out of fold": fitted})
    canvas.label(first, "Effect by group", "group, from the highest fitted effect", scale)
    titles = {"TOC": "TOC: effect in the top share, over the average"}
    titles["Qini"] = "Qini: gain per row, over treating at random"
    for own, (name, title) in zip(others, titles.items(), strict=True):
        curve = curves[curves["curve"] == name]
        (line,) = own.plot(curve["share"], curve["estimate"], color=colour)
        band = own.fill_between(
            curve["share"], curve["lower"], curve["upper"], color=colour, alpha=0.25, linewidth=0
        )
        chance = own.axhline(0, color=canvas.GREY, linewidth=0.8)
        own.xaxis.set_major_formatter(PercentFormatter(1, 0))
        canvas.legend(own, {"debiased": line, "pointwise interval": band, "random order": chance})
        canvas.label(own, title, "share of rows treated", scale)
    return np.array(given, dtype=object)


def importance(table: pd.DataFrame, scale: str, ax: Sequence[Axes] | None) -> np.ndarray:
    names = list(table["covariate"])
    given = canvas.several(ax, 3) or canvas.side_by_side(3, canvas.rows_height(names, 0.28))
    units = {"effect": f"sd, {scale}", "baseline": "sd, outcome", "treatment": "sd, standardised"}
    clear = table["p_value"] < _SIGNIFICANT
    for own, (name, unit) in zip(given, units.items(), strict=True):
        colours = np.where(clear, "C1", canvas.GREY) if name == "effect" else "C0"
        own.barh(range(len(table)), table[name], 0.6, color=colours)
        canvas.name_rows(own, names)
        own.tick_params(labelleft=own is given[0])
        own.set_xlim(left=0)
        own.locator_params("x", nbins=3)
        canvas.label(own, name.title() + "; p<0.05 orange" * (name == "effect"), unit)
    return np.array(given, dtype=object)


def balance(table: pd.DataFrame, measure: str, limit: float, ax: Axes | None) -> Axes:
    several = table["comparison"].nunique() > 1
    names = list(table["covariate"] + (", " + table["comparison"] if several else ""))
    ax, places = canvas.axes(ax, canvas.rows_height(names, 0.28)), np.arange(len(table))
    band = ax.axvspan(-limit, limit, color=canvas.GREY, alpha=0.2, linewidth=0)
    ax.hlines(places, table["before"], table["after"], canvas.GREY, linewidth=0.8)
    (before,) = ax.plot(table["before"], places, "o", color="C0", fillstyle="none")
    (after,) = ax.plot(table["after"], places, "o", color="C1")
    canvas.name_rows(ax, names)
    canvas.legend(ax, {"before": before, "after": after, f"within {limit:g}": band})
    return canvas.label(ax, "Balance of the covariates", measure)
