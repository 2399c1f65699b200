"""The text and HTML forms of a result: a title, tables and notes."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
from tabulate import SEPARATING_LINE, tabulate

from bayesdml._util.characters import printable

_TEXT_WIDTH = 100
# MathJax 2 and 3 skip these classes, so a "$" in a column's name stays a dollar sign.
_CLASSES = "bayesdml tex2jax_ignore mathjax_ignore"
# Text takes the page's colour and rules are translucent grey, so one sheet suits every theme.
_STYLE = """<style>
.bayesdml {overflow-x: auto; line-height: 1.4}
.bayesdml p, .bayesdml ul {margin: .5em 0; max-width: 60em}
.bayesdml table {border-collapse: collapse; margin: .5em 0; color: inherit; table-layout: auto;
  width: max-content; font-variant-numeric: tabular-nums}
.bayesdml th, .bayesdml td {padding: .2em .7em; text-align: left; max-width: 28em;
  overflow-wrap: break-word}
.bayesdml thead {border-bottom: 1px solid #888}
.bayesdml tbody tr:nth-child(odd) {background: #8882}
</style>"""


@dataclass(frozen=True)
class Page:
    """Every string is plain text, which the HTML form escapes."""

    title: str
    tables: Sequence[pd.DataFrame]
    notes: Sequence[str] = ()

    def text(self) -> str:
        notes = (
            textwrap.fill(printable(note), _TEXT_WIDTH, initial_indent="- ", subsequent_indent="  ")
            for note in self.notes
        )
        tables = (render(table, "simple", printable) for table in self.tables)
        return "\n\n".join(filter(None, [printable(self.title), *tables, "\n".join(notes)]))

    def html(self) -> str:
        tables = "".join(render(table, "html") for table in self.tables)
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        title = f"<p><strong>{escape(self.title)}</strong></p>" * bool(self.title)
        return f'{_STYLE}<div class="{_CLASSES}">{title}{tables}<ul>{notes}</ul></div>'


class Displayed(ABC):
    """A result that prints, and renders in a notebook. A dataclass needs `repr=False`."""

    @abstractmethod
    def _page(self) -> Page: ...

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()


def render(table: pd.DataFrame, style: str, spell: Callable[[str], str] = str) -> str:
    """The table in one of tabulate's styles, with numbers on the right and text on the left.

    Its `attrs` may give each column's "align", and the number of rows in its "foot".
    """
    rows = readable(table).map(spell).to_numpy().tolist()
    if style == "simple" and (foot := table.attrs.get("foot")):
        rows.insert(-foot, SEPARATING_LINE)
    natural = ["right" if dtype.kind in "fiu" else "left" for dtype in table.dtypes]
    return tabulate(
        rows,
        [spell(str(name)) for name in table.columns],
        style,
        disable_numparse=True,
        colalign=table.attrs.get("align", natural),
    )


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Every cell as one line of text."""
    return table.map(_cell)


def _cell(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else ""
    if isinstance(value, float):
        return _number(value)
    return " ".join(str(value).split())


def _number(value: float) -> str:
    if np.isnan(value):
        return ""
    if value == 0:
        return "0"
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e12 else f"{value:#.4g}"
