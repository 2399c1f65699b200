"""Phrases shared by errors and notes."""

import difflib
from collections.abc import Collection, Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(items: Iterable[object], limit: int = 8) -> str:
    texts = [str(item) for item in items]
    shown = ", ".join(map(repr, texts[:limit]))
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit:,} more"


def unknown_column(name: str, known: Collection[str]) -> str:
    folded = {column.strip().casefold(): column for column in known}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
    if len(known) == 1 and any(mark in next(iter(known)) for mark in ";,\t|"):
        hint = " The file seems to have been read with the wrong separator."
    elif 2 * sum(column.startswith("Unnamed: ") for column in known) >= max(len(known), 2):
        hint = " The file seems to have lines above its header, which should be skipped."
    return f"There is no column {name!r}.{hint} The columns are {listed(known, 30) or 'none'}."
