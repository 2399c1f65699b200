"""Targets whose terms lie on a grid, drawn as curves with their bands."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from bayesdml.debias import METHODS, Answer
from bayesdml.estimand import Grid
from bayesdml.report.plots import canvas


def draw_curves(ax: Axes, answers: Mapping[str | None, Answer], grids: Sequence[Grid]) -> None:
    """One curve shows all three methods; several show the debiased one, a colour each."""
    curves = {}
    for (fit, answer), grid in zip(answers.items(), grids, strict=True):
        table = answer.to_frame().assign(
            x=np.repeat(grid.values, len(METHODS)), line=np.repeat(grid.lines, len(METHODS))
        )
        for line, own in table.groupby("line", sort=False):
            curves[", ".join(filter(None, [fit, line]))] = own.sort_values("x", kind="stable")

    entries: dict[str, Artist] = {}
    alone = len(curves) == 1
    for number, (name, table) in enumerate(curves.items()):
        own = table[table["method"] == "debiased"]
        x, colour = own["x"], canvas.COLOURS["debiased"] if alone else f"C{number}"
        (entries["debiased" if alone else name],) = ax.plot(x, own["estimate"], ".-", color=colour)
        shade: dict[str, Any] = {"color": colour, "linewidth": 0}
        shades = {"pointwise": ax.fill_between(x, own["lower"], own["upper"], alpha=0.25, **shade)}
        if "band_lower" in own:
            ends = own["band_lower"], own["band_upper"]
            shades["simultaneous band"] = ax.fill_between(x, *ends, alpha=0.1, **shade)
    entries |= shades
    for method in ("posterior", "corrected") if alone else ():
        own, colour = table[table["method"] == method], canvas.COLOURS[method]
        (entries[method],) = ax.plot(x, own["estimate"], "--", color=colour, linewidth=1)
        ax.plot(x, own[["lower", "upper"]], ":", color=colour, linewidth=1)
    table = pd.concat(curves.values())
    if len(beyond := table[table["extrapolation"] & (table["method"] == "debiased")]):
        (entries["extrapolation"],) = ax.plot(beyond["x"], beyond["estimate"], "x", color="C3")
    canvas.legend(ax, entries)
