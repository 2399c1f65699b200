"""Read "outcome ~ treatments | covariates" into terms over a table's columns."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, TypeAlias

import numpy as np

from bayesdml._util.wording import listed, unknown_column
from bayesdml.data.algebra import check_algebra, refuse_subtraction
from bayesdml.data.expressions import Expression, free_names, is_built_in
from bayesdml.data.tables import Table
from bayesdml.data.text import quoted
from bayesdml.data.zones import zones_of

Term: TypeAlias = tuple[Expression, ...]  # a product of factors

_SHAPE = (
    "Write 'outcome ~ treatments | covariates', or 'outcome ~ terms' for constant coefficients."
)
_STRING = r"""'[^']*'|"[^"]*\""""
_ALIAS = re.compile(r"_column_(\d+)_")
_NAME = r"[^\W\d][\w.]*"
_DOT = re.compile(r"(?<![\w.)\]])\.(?![\w.])")


@dataclass(frozen=True)
class Formula:
    outcome: Expression
    treatments: tuple[Term, ...]
    covariates: tuple[Term, ...]
    varying: Mapping[str, tuple[Term, ...]]
    swept: frozenset[str] = frozenset()  # columns that only "." brought in
    instruments: tuple[Term, ...] = ()
    endogenous: tuple[str, ...] | None = None  # None is every treatment

    @property
    def own_names(self) -> dict[str, Any]:
        """The user's functions and constants that it refers to."""
        terms = ((self.outcome,), *self.treatments, *self.all_covariates)
        parts = (part for term in terms for part in term)
        return {k: v for part in parts for k, v in {**part.functions, **part.constants}.items()}

    @property
    def all_covariates(self) -> tuple[Term, ...]:
        return (*self.covariates, *(term for terms in self.varying.values() for term in terms))


def sources_of(terms: Iterable[Term]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for term in terms for part in term for name in part.sources))


def term_label(term: Term) -> str:
    return ":".join(part.label for part in term)


class FormulaReader:
    """Parses formulas against the names of a table's columns and the caller's variables."""

    def __init__(self, table: Table, context: Mapping[str, Any] | None) -> None:
        self._table = table
        self._columns = columns = list(table.names)
        self._positions = {name: position for position, name in enumerate(columns)}
        # Python normalises identifiers, so a column with a micro sign is looked up as a mu.
        self._identifiers = {unicodedata.normalize("NFKC", name): name for name in columns}
        self._context = {} if context is None else context
        self._named: set[str] = set()

    def read(self, text: str, varying: Mapping[str, str] | None, skip: Iterable[str]) -> Formula:
        """Parse a whole formula; "." leaves out the columns in `skip`."""
        sides = _split(self._hide_backticks(text), "~")
        parts = _split(sides[-1], "|")
        if len(sides) != 2 or len(parts) > 2 or not all(s.strip() for s in [sides[0], *parts]):
            raise ValueError(f"Cannot read the formula {text!r}. {_SHAPE}")
        outcomes = self._terms(sides[0], ())
        if len(outcomes) != 1 or len(outcomes[0]) != 1:
            raise ValueError(
                f"The formula {text!r} must have one outcome. Put arithmetic inside I(), as in "
                "'I(rate / 100) ~ ...'."
            )
        bar = parts[1] if len(parts) == 2 else "1"
        others = self._others([*skip, *sources_of(outcomes)])
        named_covariates = sources_of(self._terms(bar, ()))
        treatments = self._terms(parts[0], [c for c in others if c not in named_covariates])
        others = self._others([*skip, *sources_of(outcomes), *sources_of(treatments)])
        covariates = self._terms(bar, others)
        own = self.read_varying(varying, others)
        swept = frozenset(self._columns) - self._named
        return Formula(outcomes[0][0], treatments, covariates, own, swept)

    def read_varying(
        self, varying: Mapping[str, str] | None, dot: Sequence[str]
    ) -> dict[str, tuple[Term, ...]]:
        if varying is None:
            return {}
        if not isinstance(varying, Mapping) or not all(
            isinstance(text, str) and text.strip("~ ") for text in varying.values()
        ):
            raise TypeError(
                "varying must map parameter names to formulas, such as "
                f"{{'price': '1', 'scale': 'age + income'}}; got {varying!r}."
            )
        return {
            parameter: self._terms(self._hide_backticks(text).strip().removeprefix("~"), dot)
            for parameter, text in varying.items()
        }

    def read_instruments(self, texts: Iterable[str]) -> tuple[Term, ...]:
        terms = (term for text in texts for term in self._terms(self._hide_backticks(text), ()))
        return tuple({term_label(term): term for term in terms}.values())

    def _others(self, used: Iterable[str]) -> list[str]:
        taken = set(used)
        return [name for name in self._columns if name not in taken]

    def _hide_backticks(self, text: str) -> str:
        """Swap quoted names for identifiers, so that no character in a name acts as syntax."""

        def alias(match: re.Match[str]) -> str:
            name = match[1] if match[1] is not None else match[2] and match[2][1:-1]
            if name is None:
                return match[0]
            self._named.add(self._column(name))
            return f"_column_{self._positions[name]}_"

        return re.sub(rf"`([^`]*)`|\bQ\(({_STRING})\)|{_STRING}", alias, text)

    def _show_backticks(self, code: str) -> str:
        return _ALIAS.sub(lambda match: quoted(self._columns[int(match[1])]), code)

    def _lookup(self, name: str) -> str | None:
        if name in self._positions:
            return name
        alias = _ALIAS.fullmatch(name)
        return self._columns[int(alias[1])] if alias else self._identifiers.get(name)

    def _column(self, name: str) -> str:
        column = self._lookup(name)
        if column is None:
            raise ValueError(
                f"{unknown_column(name, self._columns)} Put a name with spaces or symbols in "
                "backticks."
            )
        return column

    def _terms(self, text: str, dot: Sequence[str]) -> tuple[Term, ...]:
        try:
            return self._parse(text, dot)
        except ValueError as error:  # the user knows the columns' names, not their aliases
            raise ValueError(self._show_backticks(str(error))) from None

    def _parse(self, text: str, dot: Sequence[str]) -> tuple[Term, ...]:
        self._named.update(filter(None, map(self._lookup, re.findall(_NAME, text))))
        if text.strip() == "1":
            return ()
        # A list of columns needs no algebra, which is slow on thousands of terms.
        if re.fullmatch(rf"\s*({_NAME}|\.)(\s*[-+]\s*({_NAME}|\.))*\s*", text):
            chosen: dict[str, None] = {}
            for sign, name in re.findall(rf"([-+]?)\s*({_NAME}|\.)", text):
                for column in dot if name == "." else [self._column(name)]:
                    if sign == "-":
                        if chosen and column not in chosen and not _DOT.search(text):
                            refuse_subtraction(quoted([*chosen][-1]), quoted(column))
                        chosen.pop(column, None)
                    else:
                        chosen[column] = None
            return tuple((Expression.of_column(column),) for column in chosen)
        return self._expand(text, dot)

    def _expand(self, text: str, dot: Sequence[str]) -> tuple[Term, ...]:
        from formulaic.errors import FormulaicError  # slow to import; array fits never need it
        from formulaic.parser import DefaultFormulaParser

        shown = text.strip()
        everything = " + ".join(f"_column_{self._positions[name]}_" for name in dot) or "1"
        pieces = re.split(f"({_STRING})", text)
        pieces[::2] = [_DOT.sub(f"({everything})", piece) for piece in pieces[::2]]
        # One spelling for each column, so that ". - age" cancels.
        parser = DefaultFormulaParser(feature_flags=set())
        try:
            aliased = self._alias_names("".join(pieces))
            check_algebra(parser.get_ast(aliased), has_dot="".join(pieces) != text)
            parsed = list(parser.get_terms(aliased).root)
        except (FormulaicError, SyntaxError) as error:
            reason = str(error).splitlines()[0]
            raise ValueError(
                f"Cannot read {shown!r} in the formula: {reason} Put "
                "arithmetic inside I(), and a name with spaces or symbols in backticks."
            ) from error
        if "1" not in map(str, parsed):
            raise ValueError(f"Every model has an intercept; remove '0' or '- 1' from {shown!r}.")
        return tuple(
            tuple(self._factor(factor.expr) for factor in term.factors)
            for term in parsed
            if str(term) != "1"
        )

    def _alias_names(self, text: str) -> str:
        def alias(match: re.Match[str]) -> str:
            known = match[0] in self._positions
            return f"_column_{self._positions[match[0]]}_" if known else match[0]

        return re.sub(rf"{_STRING}|(?<![\w.]){_NAME}(?![\w.]|\s*\(|\s*=[^=])", alias, text)

    def _factor(self, code: str) -> Expression:
        if re.fullmatch(_NAME, code):
            return Expression.of_column(self._column(code))
        label = self._show_backticks(code)
        inputs, constants, functions = {}, {}, {}
        for name, called in free_names(code, lambda name: self._lookup(name) is not None):
            column = None if called else self._lookup(name)
            if column is not None:
                inputs[name] = column
            elif not is_built_in(name):
                value = self._variable(name, called)
                if callable(value):
                    functions[name] = value
                else:
                    constants[name] = _constant(name, value)
        if not inputs:
            raise ValueError(f"{label!r} in the formula uses no column. Put arithmetic inside I().")
        return Expression(label, code, inputs, constants, functions, self._zones(label, inputs))

    def _zones(self, label: str, inputs: Mapping[str, str]) -> dict[str, tzinfo]:
        found = {name: zones_of(self._table.column(name)) for name in inputs.values()}
        for name, zones in found.items():
            if len(zones) > 1:
                raise ValueError(
                    f"Column {name!r} mixes time zones ({listed(zones, 3)}), so {label!r} is "
                    "ambiguous. Choose one with pandas.to_datetime(..., utc=True).dt.tz_convert()."
                )
        return {name: zones[0] for name, zones in found.items() if zones}

    def _variable(self, name: str, called: bool) -> Any:
        if name in self._context:  # by its dotted name too, as `functions=` may give it
            return self._context[name]
        root, *path = name.split(".")
        try:
            owner = np if root in ("np", "numpy") else self._context[root]
            return functools.reduce(getattr, path, owner)
        except (KeyError, AttributeError):
            if called:
                raise ValueError(
                    f"The formula calls {name}(), which is not defined. If it is your own, pass "
                    f"functions={{{name!r}: ...}}."
                ) from None
            raise ValueError(unknown_column(name, self._columns)) from None


def _constant(name: str, value: Any) -> Any:
    """A caller's number, text or short list (knots, levels), kept by value."""
    array = np.asarray(value)
    if array.dtype.kind not in "fiubU" or array.ndim > 1 or array.size > 200:
        raise TypeError(
            f"{name!r} in the formula is not a column but a variable of type "
            f"{type(value).__name__}. Add it to the data as a column."
        )
    return array.tolist()


def _split(text: str, separator: str) -> list[str]:
    """Split at a separator that is outside brackets and strings."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(rf"{_STRING}|[][(){{}}~|]", text):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[0] == separator and depth == 0:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]
