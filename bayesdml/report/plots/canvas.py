"""What every plot shares: its axes, labels that stay plain text, and a sample of many rows."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

# Labels come from the user's data, where a dollar sign or an underscore is not mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
GREY = "0.55"
WIDTH = 7.5


def axes(ax: Axes | None) -> Axes:
    """The user's axes, or those of a new figure."""
    return panels([4.2])[0] if ax is None else checked(ax)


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


def wrapped(text: object, width: int, lines: int = 2) -> str:
    """At most `lines` lines. Text is cut from the middle, since similar names differ at the ends."""
    text = " ".join(str(text).split())
    if len(text) > (room := width * lines):
        text = f"{text[: room // 2]}…{text[len(text) - (room - 1) // 2 :]}"
    words = textwrap.wrap(text, width)
    return "\n".join(words if len(words) <= lines else textwrap.wrap(text, width + 8))


def label(ax: Axes, title: str, x: str, y: str = "") -> Axes:
    ax.set_title(wrapped(title, 56), loc="left", fontsize="medium", **PLAIN)
    ax.set_xlabel(wrapped(x, 56), **PLAIN)
    ax.set_ylabel(wrapped(y, 36), **PLAIN)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes, entries: dict[str, Artist]) -> None:
    """Beside the axes, where it hides nothing and needs no search for an empty place."""
    box = ax.legend(
        entries.values(),
        ["."] * len(entries),  # set below, as matplotlib drops a label that starts with "_"
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
    )
    for text, name in zip(box.get_texts(), entries, strict=True):
        text.set(text=wrapped(name, 20), **PLAIN)


def sample_rows(n: int, most: int = 3_000) -> np.ndarray:
    """All rows, or a fixed random `most` of them, in order."""
    return np.sort(np.random.default_rng(0).choice(n, min(n, most), replace=False))


def dots(ax: Axes, x: Any, y: Any) -> Artist:
    return ax.scatter(x, y, s=8, color=GREY, alpha=0.4, linewidths=0, zorder=0)
