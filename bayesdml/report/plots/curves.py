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


def lines_of(
    answers: Mapping[str | None, Answer], grids: Sequence[Grid], methods: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """By label, the rows of each fit, line of the target and method, in the order of their `x`."""
    curves = {}
    for (fit, answer), grid in zip(answers.items(), grids, strict=True):
        table = answer.to_frame().assign(
            x=np.repeat(grid.values, len(METHODS)), line=np.repeat(grid.lines, len(METHODS))
        )
        for (line, method), own in table.groupby(["line", "method"], sort=False):
            if method in methods:
                name = ", ".join(filter(None, [fit, line, method * (len(methods) > 1)]))
                curves[name or method] = own.sort_values("x", kind="stable")
    return curves


def draw_curves(
    ax: Axes, answers: Mapping[str | None, Answer], grids: Sequence[Grid], methods: Sequence[str]
) -> None:
    """A labelled line, with its shading, for each fit, line of the target and method."""
    curves = lines_of(answers, grids, methods)
    entries: dict[str, Artist] = {}
    for number, (name, own) in enumerate(curves.items()):
        x, colour = own["x"], canvas.COLOURS.get(name, f"C{number}")
        (entries[name],) = ax.plot(x, own["estimate"], ".-", color=colour)
        shade: dict[str, Any] = {"color": colour, "linewidth": 0}
        shades = {"pointwise": ax.fill_between(x, own["lower"], own["upper"], alpha=0.25, **shade)}
        if "band_lower" in own:
            ends = own["band_lower"], own["band_upper"]
            shades["simultaneous band"] = ax.fill_between(x, *ends, alpha=0.1, **shade)
    entries |= shades
    table = pd.concat(curves.values())
    if len(beyond := table[table["extrapolation"]]):
        (entries["extrapolation"],) = ax.plot(beyond["x"], beyond["estimate"], "x", color="C3")
    canvas.legend(ax, entries)
