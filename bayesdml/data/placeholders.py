"""Values that people type where they have none: "?", "N/A", -999."""

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.data.columns import Column
from bayesdml.data.text import is_placeholder, quoted, yes_no_meanings

_NINES = frozenset(10.0**digits - 1 for digits in range(1, 10))
_FAR = 5  # ranges of the other values; no tail leaves such a gap and then ends on all nines
_FEW_CODES = 12


def check_placeholders(column: Column, name: str) -> None:
    """Refuse a stand-in for a missing value that would be fitted as an arm or as a number."""
    if isinstance(column, pd.Categorical):
        _check_answers(column, name)
    elif column.dtype.kind in "fi":
        _check_numbers(column, name)


def _check_answers(column: pd.Categorical, name: str) -> None:
    """Among other levels "NA" may be a region. Beside yes and no it is no answer."""
    levels = column.categories.tolist()
    gaps = [level for level in levels if is_placeholder(level)]
    meanings = yes_no_meanings([level for level in levels if level not in gaps])
    if gaps and meanings is not None and len(set(meanings)) == 2:
        raise ValueError(
            f"Column {name!r} holds yes/no answers, and {listed(gaps)} in "
            f"{counted(int(column.isin(gaps).sum()), 'row')}, which looks like a missing value. "
            f"Replace it with NaN and pass missing='drop', or write C({quoted(name)}) if it is a "
            "level of its own."
        )


def _check_numbers(column: np.ndarray, name: str) -> None:
    for end in float(column.min()), float(column.max()):
        if abs(end) not in _NINES:
            continue
        rest = column[column != end]
        if not rest.size or rest.min() == rest.max():
            continue
        low, high = float(rest.min()), float(rest.max())
        far = max(low - end, end - high) > _FAR * (high - low)
        if end < 0:
            suspect = far or low >= 0
        else:  # 999 is a common price, so it counts only among a few codes
            suspect = far and high < _FEW_CODES and bool((rest == np.round(rest)).all())
        if suspect:
            raise ValueError(
                f"Column {name!r} has {end:.0f} in {counted(len(column) - len(rest), 'row')}, and "
                f"otherwise runs from {low:g} to {high:g}, so that looks like a code for a missing "
                f"value. Replace it with NaN and pass missing='drop', or write I({quoted(name)}) "
                "if it is real."
            )
