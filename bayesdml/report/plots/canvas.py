"""What every plot shares: its axes, labels that stay plain text, and a sample of many rows."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

# Labels come from the user's data, where a dollar sign or an underscore is not mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
GREY = "0.55"
COLOURS = {"posterior": "C0", "debiased": "C1", "corrected": "C2"}
WIDTH, HEIGHT = 7.5, 4.2
# Of the default font at 10 points.
_LETTERS_PER_INCH = 13


def axes(ax: Axes | None, height: float = HEIGHT) -> Axes:
    """The user's axes, or those of a new figure."""
    return panels([height])[0] if ax is None else checked(ax)


def checked(ax: Any) -> Axes:
    if not isinstance(ax, Axes):
        raise TypeError(
            f"ax must be matplotlib Axes, as from plt.subplots(); got {type(ax).__name__}."
        )
    return ax


def panels(heights: Sequence[float]) -> list[Axes]:
    """A new figure of stacked axes, with heights in inches."""
    figure = plt.figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    return list(figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])


def side_by_side(count: int, height: float) -> list[Axes]:
    figure = plt.figure(figsize=(WIDTH + 1.5, height), layout="constrained")
    return list(figure.subplots(1, count))


def several(ax: Any, count: int) -> list[Axes]:
    """The user's axes for a plot with `count` panels; none if they gave none."""
    given = [] if ax is None else [checked(each) for each in np.ravel(np.array(ax, dtype=object))]
    if ax is not None and len(given) != count:
        raise ValueError(f"This plot has {count} panels, and ax= has {len(given)} axes.")
    return given


def wrapped(text: object, width: int, most: int = 4) -> str:
    """At most `most` lines. The middle ones go first, since similar names differ at their ends."""
    lines = textwrap.wrap(" ".join(str(text).split()), width)
    if len(lines) > most:
        lines[most // 2 - 1] += " …"
        del lines[most // 2 : most // 2 - most]
    return "\n".join(lines)


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Label the heights 0, 1, ... from the top."""
    ax.set_yticks(range(len(names)), list(map(_row_name, names)), fontsize="small", **PLAIN)
    ax.set_ylim(len(names) - 0.5, -0.5)


def rows_height(names: Sequence[str], least: float = 0.5) -> float:
    """The inches in which `name_rows` keeps its labels apart."""
    lines = max(_row_name(name).count("\n") + 1 for name in names)
    return 1.7 + len(names) * max(least, 0.17 * lines)


def _row_name(name: str) -> str:
    return wrapped(name, 36, 8)


def label(ax: Axes, title: str, x: str, y: str = "") -> Axes:
    """Text is wrapped to the axes' own width, so that it stays out of a neighbouring panel."""
    inches = ax.get_position(original=True).width * ax.figure.bbox.width / ax.figure.dpi
    names = [line for tick in ax.get_yticklabels() for line in tick.get_text().splitlines()]
    room = max(int(_LETTERS_PER_INCH * inches - 0.8 * max(map(len, names), default=0)), 16)
    ax.set_title(wrapped(title, min(room, 64), 6), loc="left", fontsize="medium", **PLAIN)
    ax.set_xlabel(wrapped(x, min(room + 8, 56), 6), **PLAIN)
    ax.set_ylabel(wrapped(y, 36), **PLAIN)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes, entries: Mapping[str, Artist]) -> None:
    """Beside the axes, where it hides nothing, if the figure's layout will make room for it."""
    beside = ax.figure.get_constrained_layout()
    box = ax.legend(
        entries.values(),
        ["."] * len(entries),  # set below, as matplotlib drops a label that starts with "_"
        loc="upper left" if beside else "best",
        bbox_to_anchor=(1, 1) if beside else None,
        frameon=not beside,
        fontsize="small",
    )
    for text, name in zip(box.get_texts(), entries, strict=True):
        text.set(text=wrapped(name, 24), **PLAIN)


def extend_legend(ax: Axes, entries: Mapping[str, Artist]) -> None:
    box: Any = ax.get_legend()
    names = (text.get_text() for text in box.get_texts())
    legend(ax, {**dict(zip(names, box.legend_handles, strict=True)), **entries})


def sample_rows(n: int, most: int = 3_000) -> np.ndarray:
    """All rows, or a fixed random `most` of them, in order."""
    return np.sort(np.random.default_rng(0).choice(n, min(n, most), replace=False))


def dots(ax: Axes, x: Any, y: Any) -> Artist:
    return ax.scatter(x, y, s=8, color=GREY, alpha=0.4, linewidths=0, zorder=0)
