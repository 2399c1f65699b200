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


def rows_height(names: Sequence[str]) -> float:
    """The inches in which `name_rows` keeps its labels apart."""
    lines = max(_row_name(name).count("\n") + 1 for name in names)
    return 1.7 + len(names) * max(0.5, 0.17 * lines)


def _row_name(name: str) -> str:
    return wrapped(name, 36, 8)


def label(ax: Axes, title: str, x: str, y: str = "") -> Axes:
    ax.set_title(wrapped(title, 64), loc="left", fontsize="medium", **PLAIN)
    ax.set_xlabel(wrapped(x, 56), **PLAIN)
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


def sample_rows(n: int, most: int = 3_000) -> np.ndarray:
    """All rows, or a fixed random `most` of them, in order."""
    return np.sort(np.random.default_rng(0).choice(n, min(n, most), replace=False))


def dots(ax: Axes, x: Any, y: Any) -> Artist:
    return ax.scatter(x, y, s=8, color=GREY, alpha=0.4, linewidths=0, zorder=0)
