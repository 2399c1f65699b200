"""Which targets are curves: those whose terms are labelled by the values of one variable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

# Such as "price=2.5", "price=2.5: bus" or "price | age=30": a term's parts are joined by " | ".
_POINT = re.compile(r"(?P<name>.+?)=(?P<value>-?[\d.]+(e[+-]\d+)?)(: (?P<entry>.+))?", re.DOTALL)
_LEAST_POINTS = 3


@dataclass(frozen=True)
class Grid:
    """Term by term, the variable's value and the name of the curve that it belongs to."""

    name: str
    values: tuple[float, ...]
    lines: tuple[str, ...]


def grid_of(terms: Sequence[str]) -> Grid | None:
    """The first part of the labels that runs over a grid, if there is one."""
    labels = [term.split(" | ") for term in terms]
    for position in range(min(map(len, labels))):
        points = [found for parts in labels if (found := _POINT.fullmatch(parts[position]))]
        names, values = {each["name"] for each in points}, [float(each["value"]) for each in points]
        if len(points) == len(terms) and len(names) == 1 and len(set(values)) >= _LEAST_POINTS:
            lines = (
                " | ".join(filter(None, [*parts[:position], each["entry"], *parts[position + 1 :]]))
                for parts, each in zip(labels, points, strict=True)
            )
            return Grid(names.pop(), tuple(values), tuple(lines))
    return None
