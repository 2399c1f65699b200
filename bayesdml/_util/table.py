"""A result's table as Markdown, LaTeX, HTML and CSV, in which users' labels stay plain text."""

import re
from abc import abstractmethod
from collections.abc import Callable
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
        """A pipe table."""
        return render(_relabelled(self._shown(), _markdown), "pipe")

    def to_latex(self) -> str:
        """A `tabular`, which needs no package."""
        return render(_relabelled(self._shown(), latex), "latex_raw")

    def to_html(self) -> str:
        """The title, table and notes, as a notebook shows them."""
        return printable_markup(self._repr_html_())

    def to_csv(self, path: str | PathLike[str] | None = None) -> str | None:
        """`to_frame` as CSV, written to `path` or else returned.

        A label that a spreadsheet would run as a formula gets a leading apostrophe.
        """
        return _relabelled(self.to_frame(), _inert).to_csv(path, index=False)

    def _shown(self) -> pd.DataFrame:
        return self.to_frame()


def _relabelled(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    texts = {name: cells.map(change) for name, cells in table.items() if cells.dtype.kind == "O"}
    return table.assign(**texts).rename(columns=change)


def _markdown(text: str) -> str:
    return printable_markup(_MARKDOWN.sub(r"\\\g<0>", text).translate(_ENTITIES))


def _inert(text: str) -> str:
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
