"""Evaluate one factor of a formula, such as `np.log(price)`, from an allow-list of syntax.

Expressions are interpreted node by node and never given to `eval`. A formula that is read from a
file can therefore reach only the listed transforms and the functions the user passes in.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd

from bayesdml.data.columns import Column
from bayesdml.data.transforms import ATTRIBUTES, STATEFUL, STATELESS, stateful

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: np.float_power,  # Python's integer power can run for hours
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_LEVELS_OF_COLUMN = re.compile(r"C\(\w+[,)]")


@dataclass(frozen=True)
class Expression:
    """A column, or Python code over columns."""

    label: str
    code: str | None  # None for a column used as it is
    inputs: Mapping[str, str]  # name in the code -> column
    constants: Mapping[str, Any] = field(default_factory=dict)
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    zones: Mapping[str, tzinfo | str] = field(default_factory=dict)  # of the aware date columns

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(name, None, {name: name})

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.inputs.values()))

    def evaluate(self, columns: Mapping[str, Column], states: dict[str, Any]) -> Any:
        """Compute the values. Stateful transforms fill `states` once and reuse it afterwards."""
        if self.code is None:
            return columns[self.label]
        exact = bool(_LEVELS_OF_COLUMN.match(self.code))
        scope = {
            name: _operand(columns[source], self.zones.get(source), exact)
            for name, source in self.inputs.items()
        }
        scope = {**STATELESS, **self.functions, **self.constants, **scope}
        with np.errstate(all="ignore"):  # the caller counts and reports non-finite results
            return _interpret(ast.parse(self.code, mode="eval").body, scope, states)


def free_names(code: str, is_column: Callable[[str], bool]) -> list[tuple[str, bool]]:
    """Check the syntax of `code`; give each dotted name it uses and whether it is called."""
    found: list[tuple[str, bool]] = []

    def visit(node: ast.AST, called: bool = False) -> None:
        name = _dotted(node)
        if name is not None and ("." not in name or not is_column(name.partition(".")[0])):
            found.append((name, called))
        elif isinstance(node, ast.Call) and all(keyword.arg for keyword in node.keywords):
            visit(node.func, called=True)
            for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
                visit(argument)
        elif _is_allowed(node):
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr):
                    visit(child)
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            raise ValueError(
                f"{ast.unparse(node)!r} is not allowed in a formula. Write a power with **, as in "
                f"{code.replace(' ^ ', '^').replace('^', '**')}."
            )
        else:
            raise ValueError(
                f"{ast.unparse(node)!r} is not allowed in a formula. Use arithmetic, single "
                "comparisons joined by & or |, NumPy's elementwise functions or a function of "
                "your own, or compute the column first."
            )

    try:
        visit(ast.parse(code, mode="eval").body)
    except SyntaxError as error:
        raise ValueError(f"Cannot read {code!r} in the formula: {error.msg}.") from error
    return found


def is_built_in(name: str) -> bool:
    return name in STATELESS or name in STATEFUL


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp | ast.UnaryOp):
        return type(node.op) in _OPERATORS
    if isinstance(node, ast.Compare):
        return len(node.ops) == 1 and type(node.ops[0]) in _OPERATORS
    if isinstance(node, ast.Attribute):
        return node.attr in ATTRIBUTES
    return isinstance(node, ast.Constant | ast.List | ast.Tuple)


def _dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return None if owner is None else f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _operand(column: Column, zone: tzinfo | str | None, exact: bool) -> pd.Series:
    """A private copy. Unless `exact`, integers become floats, whose products cannot overflow."""
    if isinstance(column, pd.Categorical):
        if column.categories.dtype.kind not in "fiu":
            return pd.Series(column.as_unordered())
        column = np.asarray(column)
    as_floats = column.dtype.kind == "f" or (column.dtype.kind in "iu" and not exact)
    values = pd.Series(column.astype(float if as_floats else column.dtype))
    return values if zone is None else values.dt.tz_localize("UTC").dt.tz_convert(zone)


def _interpret(node: ast.AST, scope: Mapping[str, Any], states: dict[str, Any]) -> Any:
    def value(child: ast.AST) -> Any:
        return _interpret(child, scope, states)

    name = _dotted(node)
    if name is not None and name in scope:
        return scope[name]
    match node:
        case ast.Constant():
            return node.value
        case ast.List() | ast.Tuple():
            return [value(item) for item in node.elts]
        case ast.UnaryOp():
            return _OPERATORS[type(node.op)](value(node.operand))
        case ast.BinOp():
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        case ast.Compare():
            return _OPERATORS[type(node.ops[0])](value(node.left), value(node.comparators[0]))
        case ast.Attribute() if node.attr in ATTRIBUTES:
            return getattr(value(node.value), node.attr)
        case ast.Call():
            called = _dotted(node.func)
            # A column may share its name with a transform, as in log(log) or scale(scale).
            if called in STATEFUL:
                function = stateful(called, states.setdefault(ast.unparse(node), {}))
            else:
                function = STATELESS[called] if called in STATELESS else value(node.func)
            keywords = {str(keyword.arg): value(keyword.value) for keyword in node.keywords}
            return function(*map(value, node.args), **keywords)
    raise ValueError(f"{ast.unparse(node)!r} is not allowed in a formula")
