"""Names for hidden units: equal for the same candidate, so that none is proposed twice."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from bayesdml.network.units import Unit


class Shared(Enum):
    """Many weights under one prior scale."""

    LINES = auto()
    SQUARES = auto()
    PRODUCTS = auto()
    DEEP = auto()
    CONTROLS = auto()


@dataclass(frozen=True)
class Levels:
    """All levels of a factor under one prior scale, by the input of the first."""

    first: int


@dataclass(frozen=True)
class Product:
    """A product of other candidates, in any order."""

    factors: frozenset["Key"]


@dataclass(frozen=True, eq=False)
class Ridge:
    """A learnt direction, as each input's weight in it."""

    direction: Mapping[int, float]


@dataclass(frozen=True)
class Shape:
    """A curve, kink or step of `source` at a grid position, times `parent` if there is one."""

    parent: "Key | None"
    source: "SourceName"
    kind: str
    position: int


# An int is the line in that input.
Key: TypeAlias = int | Shared | Levels | Product | Shape
# A Unit is the fitted function itself.
SourceName: TypeAlias = Key | Ridge | Unit
