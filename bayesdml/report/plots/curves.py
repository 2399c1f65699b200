"""Targets whose terms are labelled by the values of one variable, drawn as curves."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from bayesdml.debias import METHODS, Answer
from bayesdml.report.plots import canvas

# Such as "price=2.5", "price=2.5: bus" or "price | age=30": a term's parts are joined by " | ".
_POINT = re.compile(
    r"(?P<name>.+?)=(?P<value>-?\d+(\.\d+)?(e[+-]\d+)?)(: (?P<entry>.+))?", re.DOTALL
)
_LEAST_POINTS = 3


@dataclass(frozen=True)
class Grid:
    """Term by term, the variable's value and the name of the curve that it belongs to."""

    name: str
    values: tuple[float, ...]
    lines: tuple[str, ...]


def grid_of(terms: Sequence[str]) -> Grid | None:
    """The first part of the labels that runs over a grid, if there is one."""
    labels = [term.split(" | ") for term in terms]
    for position in range(min(map(len, labels))):
        points = [found for parts in labels if (found := _POINT.fullmatch(parts[position]))]
        names, values = {each["name"] for each in points}, [float(each["value"]) for each in points]
        if len(points) == len(terms) and len(names) == 1 and len(set(values)) >= _LEAST_POINTS:
            lines = (
                " | ".join(filter(None, [*parts[:position], each["entry"], *parts[position + 1 :]]))
                for parts, each in zip(labels, points, strict=True)
            )
            return Grid(names.pop(), tuple(values), tuple(lines))
    return None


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
