"""An event study: effects by periods since adoption, each with its interval and the band."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesdml.adoption import EventTimes, pretrend_test
from bayesdml.debias import Answer
from bayesdml.report.plots import canvas
from bayesdml.report.plots.curves import lines_of

# The share of a period over which several lines are spread.
_SPREAD = 0.6


def draw_events(
    ax: Axes,
    answers: Mapping[str | None, Answer],
    grids: Sequence[EventTimes],
    methods: Sequence[str],
) -> str:
    """Draw each fit, line and method side by side. Returns what the title should add."""
    lines, grid = lines_of(answers, grids, methods), grids[0]
    width, entries = _SPREAD / max(len(lines), 2), dict[str, Artist]()
    for number, (name, own) in enumerate(lines.items()):
        own = own[np.isfinite(own["se"])]
        x = own["x"] + width * (number - (len(lines) - 1) / 2)
        colour = canvas.COLOURS.get(name, f"C{number}")
        if "band_lower" in own:
            height = own["band_upper"] - own["band_lower"]
            bars = ax.bar(x, height, width, own["band_lower"], color=colour, alpha=0.2)
            for bar in bars:
                bar.sticky_edges.y[:] = []
        ax.vlines(x, own["lower"], own["upper"], colour, linewidth=1.5)
        size = 5 if len(lines) < 4 else 3
        (entries[name],) = ax.plot(x, own["estimate"], "o", color=colour, markersize=size)
    (entries["pointwise"],) = ax.plot([], [], color=canvas.GREY, linewidth=1.5)
    if any("band_lower" in own for own in lines.values()):
        (entries["simultaneous band"],) = ax.plot([], [], color="0.85", linewidth=7)
    references = sorted({each.reference for each in grids if each.reference is not None})
    if references:
        (entries["reference"],) = ax.plot(references, [0] * len(references), "o", c="0.3", mfc="w")
    ax.axhline(0, color=canvas.GREY, linewidth=0.8, zorder=0)
    ax.axvline(-0.5, color=canvas.GREY, linewidth=0.8, linestyle="--", zorder=0)
    if grid.anticipation:
        start = -0.5 - grid.anticipation
        entries["anticipation"] = ax.axvspan(start, -0.5, color="0.95", zorder=-1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    canvas.legend(ax, entries)
    first, *others = answers.values()
    test = None if others else pretrend_test(first.estimand, first.debiased)
    return "" if test is None else f"; pre-trend p = {test.p_value:.2g}"
