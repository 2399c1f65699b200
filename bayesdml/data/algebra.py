"""Refuse formula algebra that does nothing, since arithmetic was surely meant."""

from typing import Any

_POWERS = ("**", "^")


def check_algebra(tree: Any, has_dot: bool) -> None:
    """In formulaic's syntax tree, `p**2` and `p*p` are just p, and `p - cost` is too."""
    pending = [tree]
    while pending:
        node = pending.pop()
        operands = list(getattr(node, "args", ()))
        pending += operands
        if len(operands) != 2 or node.operator.symbol not in (*_POWERS, "*", ":", "-"):
            continue
        symbol, left = node.operator.symbol, _terms(operands[0])
        if symbol in _POWERS:
            if len(left) == 1:
                base = left[0] if ":" not in left[0] else f"({left[0].replace(':', '*')})"
                power = getattr(operands[1], "token", "...")
                _refuse(f"{base}{symbol}{power}", left[0], f"I({base}**{power})")
            continue
        right = _terms(operands[1])
        if len(right) != 1 or right[0].isdecimal():
            continue
        if symbol != "-" and left == right:
            _refuse(f"{left[0]}{symbol}{left[0]}", left[0], f"I({left[0]}**2)")
        # After a dot, a column that has another role may be removed a second time.
        parts = [set(term.split(":")) for term in left]
        if symbol == "-" and left and not has_dot and set(right[0].split(":")) not in parts:
            refuse_subtraction(left[-1], right[0])


def refuse_subtraction(left: str, right: str) -> None:
    _refuse(f"{left} - {right}", left, f"I({left} - {right})")


def _terms(node: Any) -> list[str]:
    return [":".join(factor.expr for factor in term.factors) for term in node.to_terms()]


def _refuse(written: str, meaning: str, arithmetic: str) -> None:
    raise ValueError(
        f"In a formula {written!r} combines terms, and means just {meaning!r}. For the arithmetic, "
        f"write {arithmetic}."
    )
