"""Decide whether text is a yes/no answer, a set of levels, or something else in disguise."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from bayesdml._util.wording import listed

# A column may mix a word with its initial, but not the two pairs: "N" and "T" could be anything.
_NO_YES_PAIRS = ((("no", "n"), ("yes", "y")), (("false", "f"), ("true", "t")))
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF)?"
_SIGN = r"[-+\u2212]?"
_NUMBER = re.compile(
    rf"\(?{_SIGN}{_CURRENCY}\s*{_SIGN}[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?%?{_CURRENCY}\)?-?"
)
_NUMBER_WITH_UNIT = re.compile(rf"{_SIGN}\d[\d.,]*\s*[^\d\s]{{1,6}}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\w{1,3}[-/.]\d{2,4}"
    rf"|(\w+, )?({_DAY} {_MONTH}|{_MONTH} {_DAY}),? \d{{4}})([T\s].*)?",
    re.IGNORECASE,
)
_PLAIN_NUMBER = re.compile(r"[-+]?\d*\.?\d+", re.ASCII)
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_PLACEHOLDER = re.compile(
    r"[-?.*_\u2013\u2014]+|#?n[./]?a\.?|<na>|nan|nat|null|\\n|#[a-z/0]+[!?]|\(?(blank|missing)\)?"
)
# Answers that may be worth a level of their own, though no other level is compared with them.
_NON_ANSWERS = frozenset({"unknown", "don't know", "dk", "refused", "no answer", "not applicable"})
FEW_LEVELS = 20


def label(level: object) -> str:
    """Name a level, so that 2 and 2.0 are the same one."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def yes_no_meanings(levels: Sequence[object]) -> np.ndarray | None:
    """Give True for each "yes" and False for each "no", or None if these are other levels."""
    for no, yes in _NO_YES_PAIRS:
        if all(_folded(level) in no + yes for level in levels):
            return np.array([_folded(level) in yes for level in levels], dtype=bool)
    return None


def is_placeholder(level: object) -> bool:
    """Whether a level is one of the usual ways to type a missing value."""
    return isinstance(level, str) and bool(_PLACEHOLDER.fullmatch(_folded(level)))


def placeholders_last(levels: Sequence[object]) -> list[object]:
    """Keep "?" from being the base. Beside one other level, a dash may well mean "no"."""
    last = [level for level in levels if is_placeholder(level) or _folded(level) in _NON_ANSWERS]
    if len(levels) - len(last) < 2:
        return list(levels)
    return [level for level in levels if level not in last] + last


def check_spelling(name: str, levels: Sequence[object]) -> None:
    seen: dict[str, object] = {}
    for level in levels:
        twin = seen.setdefault(_folded(level), level)
        if twin is level:
            continue
        if _plain_case(twin) == _plain_case(level):
            difference, pair = "case or spaces", f"{twin!r} and {level!r}"
            remedy = ".str.strip().str.lower()"
        else:  # escaped, since the two may look alike
            difference, pair = "encoding or a final full stop", f"{twin!a} and {level!a}"
            remedy = ".str.normalize('NFKC') or .replace()"
        raise ValueError(
            f"Column {name!r} has levels that differ only in {difference}: {pair}. Spell them one "
            f"way, for example with {remedy}, or rename one if they do differ."
        )


def check_text(name: str, levels: Sequence[object], rows: int, levels_allowed: bool = True) -> None:
    """Refuse numbers, dates and identifiers that would otherwise become categories."""
    sample = [str(level).strip() for level in levels[:: max(1, len(levels) // 500)]]
    as_levels = f" If they are categories, write C({quoted(name)})." if levels_allowed else ""
    filled = max(sum(not is_placeholder(text) for text in sample), 2 * (len(sample) > 1))
    dates = [text for text in sample if _DATE.fullmatch(text)]
    if 2 * len(dates) > filled:
        raise ValueError(
            f"Column {name!r} holds dates stored as text, such as {listed(dates[:3])}. Convert it "
            f"with pandas.to_datetime and the right format.{as_levels}"
        )
    # A few doses such as "5 mg" are levels; dozens are measurements.
    patterns = [_NUMBER, _NUMBER_WITH_UNIT] if len(levels) > FEW_LEVELS else [_NUMBER]
    numbers = [text for text in sample if any(pattern.fullmatch(text) for pattern in patterns)]
    if 2 * len(numbers) > filled:
        numbers.sort(key=lambda text: bool(_PLAIN_NUMBER.fullmatch(text)))  # the culprits first
        others = [text for text in sample if text not in numbers]
        strays = f" It also holds {listed(others, 3)}." if others else ""
        raise ValueError(
            f"Column {name!r} holds numbers stored as text ({len(levels):,} distinct), such as "
            f"{listed(numbers[:3])}.{strays} Convert it to numbers, for example with the decimal=, "
            "thousands= and na_values= options of pandas.read_csv, or with "
            f".str.strip('$%').astype(float).{as_levels}"
        )
    if levels_allowed and len(levels) > max(FEW_LEVELS, rows / 2):
        raise ValueError(
            f"Column {name!r} looks like an identifier or free text: {len(levels):,} distinct "
            f"values in {rows:,} rows. Leave it out; after a dot, write '. - {quoted(name)}'."
        )


def quoted(name: str) -> str:
    """Write a column's name as a formula needs it."""
    return name if name.isidentifier() else f"`{name}`"


def _plain_case(level: object) -> str:
    return " ".join(str(level).casefold().split())


def _folded(level: object) -> str:
    """One spelling for the ways in which people and programs type a word."""
    text = _plain_case(unicodedata.normalize("NFKC", str(level)).translate(_INVISIBLE))
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text
