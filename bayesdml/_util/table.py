"""A result's table as Markdown, LaTeX, HTML and CSV, in which users' labels stay plain text."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from os import PathLike

import pandas as pd

from bayesdml._util.characters import latex, printable_markup
from bayesdml._util.display import Displayed, render

# An underscore inside a word is not emphasis, so names like "log_price" stay readable.
_MARKDOWN = re.compile(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_FORMULA = re.compile(r"^(?=[\t\r]|\s*[=+\-@])")
_NUMBER = re.compile(r"[+-]?[\d.]+(e[+-]?\d+)?")


class Tabular(Displayed):
    """A result whose main content is one table."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """The table at full precision."""

    def to_markdown(self) -> str:
        """A pipe table, and the notes as a list."""
        notes = "\n".join(f"- {_markdown(_one_line(note))}" for note in self._warnings())
        table = render(_relabelled(self._shown(), _markdown), "pipe")
        return f"{table}\n\n{notes}" if notes else table

    def to_latex(self) -> str:
        """A `tabular` with the notes at its foot, which needs no package."""
        table = self._shown()
        *lines, end = render(_relabelled(table, latex), "latex_raw").splitlines()
        if foot := table.attrs.get("foot"):
            lines.insert(-foot - 1, r"\hline")
        # As wide as the table is likely to be, so that the notes do not stretch its last column.
        width = min(len(render(table, "plain").partition("\n")[0]) + 2 * table.shape[1], 80) / 2
        cell = rf"\multicolumn{{{table.shape[1]}}}{{p{{{max(width, 18):g}em}}}}"
        notes = (latex(_one_line(note)) for note in self._warnings())
        return "\n".join([*lines, *(rf"{cell}{{\footnotesize {note}}} \\" for note in notes), end])

    def to_html(self) -> str:
        """The title, table and notes, as a notebook shows them."""
        return printable_markup(self._repr_html_())

    def to_csv(self, path: str | PathLike[str] | None = None) -> str | None:
        """`to_frame` as CSV, written to `path` or else returned.

        Any notes are in a last column, on every row. A label that a spreadsheet would run as a
        formula gets a leading apostrophe.
        """
        table, notes = self.to_frame(), " ".join(self._warnings())
        if notes:
            table.insert(table.shape[1], "notes", notes, allow_duplicates=True)
        return _relabelled(table, _inert).to_csv(path, index=False)

    def _warnings(self) -> Sequence[str]:
        return self._page().notes

    def _shown(self) -> pd.DataFrame:
        return self.to_frame()


def _relabelled(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    columns = [
        cells.map(change) if cells.dtype.kind == "O" else cells for _, cells in table.items()
    ]
    changed = pd.concat(columns, axis=1).rename(columns=change)
    changed.attrs = table.attrs
    return changed


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _markdown(text: str) -> str:
    return printable_markup(_MARKDOWN.sub(r"\\\g<0>", text).translate(_ENTITIES))


def _inert(text: str) -> str:
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
