"""The sets of simulation studies that the coverage benchmark runs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from benchmarks import curve_designs, instrument_designs, panel_designs, thin_designs
from benchmarks import target_designs as asked
from benchmarks.designs import (
    DESIGNS,
    FAILURES,
    FAMILIES,
    HARD,
    MISSPECIFIED,
    OUTSIDE_HELD_OUT,
    OUTSIDE_TUNING,
    STANDARD,
    STRUCTURE,
)


class Case(NamedTuple):
    """The arguments of one simulation study."""

    design: Callable
    targets: tuple = ("slope",)
    measure: Callable | None = None


class Suite(NamedTuple):
    cases: dict[str, Case]
    replications: int = 200


def _slopes(designs):
    return {name: Case(design) for name, design in designs.items()}


def _three_way(design, rng):
    sample = design(rng)
    return replace(sample, arguments={**sample.arguments, "split": "three-way"})


_THREE_WAY = {name: partial(_three_way, DESIGNS[name]) for name in ("logit", "skewed_counts")}
_RESIZED = {
    f"{name}_{n}": partial(DESIGNS[name], n=n)
    for name in ("nonlinear_confounding", "gamma")
    for n in (300, 20_000)
}

SUITES = {
    "main": Suite(_slopes(STANDARD | HARD)),
    "sizes": Suite(_slopes(_RESIZED | MISSPECIFIED)),
    "three_way": Suite(_slopes(_THREE_WAY), replications=100),
    "failures": Suite(_slopes(FAILURES), replications=100),
    "structure": Suite(_slopes(STRUCTURE)),
    "outside_tuning": Suite(_slopes(OUTSIDE_TUNING)),
    "outside_held_out": Suite(_slopes(OUTSIDE_HELD_OUT)),
    "families": Suite(_slopes(FAMILIES), replications=80),
    "curves": Suite({name: Case(*case) for name, case in curve_designs.CASES.items()}),
    "thin": Suite({name: Case(*case) for name, case in thin_designs.CASES.items()}),
    "instruments": Suite({name: Case(*case) for name, case in instrument_designs.CASES.items()}),
    "panels": Suite({name: Case(*case) for name, case in panel_designs.CASES.items()}),
    "targets": Suite(
        {
            "demand": Case(asked.demand, asked.DEMAND_TARGETS, asked.demand_bands),
            "clusters": Case(asked.clusters),
            "weights": Case(asked.weights),
            "constant_effect": Case(asked.constant_effect, measure=asked.rejection),
        },
        # So that 200 remain after the few data sets on which willingness to pay is refused.
        replications=220,
    ),
}
