"""How one term of θ(x) varies over the fitted rows."""

import numpy as np
from matplotlib.axes import Axes

from bayesdml.report.plots import canvas


def distribution(
    ax: Axes | None, values: np.ndarray, weights: np.ndarray, term: str, scale: str
) -> Axes:
    ax, mean = canvas.axes(ax), np.average(values, weights=weights)
    title = f"{term}: posterior mean of each row's effect"
    if np.ptp(values) > 1e-9 * np.abs(values).max():
        shares, edges = np.histogram(values, 50, weights=weights / weights.sum())
        ax.stairs(shares, edges, fill=True, alpha=0.6)
    else:
        title = f"{term}: the fit finds the same effect in every row"
        ax.plot([mean, mean], [0, 1], linewidth=8, alpha=0.6, solid_capstyle="butt")
    canvas.legend(ax, {f"mean {mean:.3g}": ax.axvline(mean, color="C1")})
    return canvas.label(ax, title, scale, "share of rows")


def behind_curve(ax: Axes, covariate: np.ndarray, values: np.ndarray) -> None:
    """Rows' own effects, over the range that the curve spans."""
    rows = canvas.sample_rows(len(values))
    low, high = ax.get_xlim()
    rows = rows[(covariate[rows] >= low) & (covariate[rows] <= high)]
    dots = canvas.dots(ax, covariate[rows], values[rows])
    canvas.extend_legend(ax, {"each row's posterior mean": dots})
    ax.set_xlim(low, high)
