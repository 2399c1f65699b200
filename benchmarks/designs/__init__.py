"""Data-generating functions with known answers. Each is `design(rng, n=2000) -> Sample`."""

from benchmarks.designs.failures import FAILURES
from benchmarks.designs.families import FAMILIES
from benchmarks.designs.hard import HARD
from benchmarks.designs.misspecified import MISSPECIFIED
from benchmarks.designs.outside import OUTSIDE_HELD_OUT, OUTSIDE_TUNING
from benchmarks.designs.standard import STANDARD
from benchmarks.designs.structure import STRUCTURE

DESIGNS = STANDARD | HARD | MISSPECIFIED | FAILURES | FAMILIES

__all__ = [
    "DESIGNS",
    "FAILURES",
    "FAMILIES",
    "HARD",
    "MISSPECIFIED",
    "OUTSIDE_HELD_OUT",
    "OUTSIDE_TUNING",
    "STANDARD",
    "STRUCTURE",
]
