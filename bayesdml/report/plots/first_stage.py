"""The first stage: the treatment against what the instruments make of it."""

import numpy as np
from matplotlib.axes import Axes

from bayesdml.debias.strength import Strength
from bayesdml.report.plots import canvas

_GROUPS, _GROUP_ROWS = 20, 15


def first_stage(strength: Strength, position: int, term: str, ax: Axes | None) -> Axes:
    """Means of the treatment in groups of rows, both it and the instruments net of the controls."""
    moved, observed = strength.partial[..., position]
    groups = np.array_split(moved.argsort(), np.clip(len(moved) // _GROUP_ROWS, 2, _GROUPS))
    x, mean, se = np.transpose(
        [(moved[g].mean(), observed[g].mean(), observed[g].std() / len(g) ** 0.5) for g in groups]
    )
    ax = canvas.axes(ax)
    ax.vlines(x, mean - 2 * se, mean + 2 * se, "C1")
    (points,) = ax.plot(x, mean, "o", color="C1")
    line = ax.axline((0, 0), slope=1, color="C0")
    canvas.legend(ax, {"observed ± 2 se": points, "fitted": line})
    title = f"First stage of {term}: F = {strength.f_statistics[position]:,.1f}"
    return canvas.label(ax, title, "the instruments' part", f"{term}, net of the controls")
