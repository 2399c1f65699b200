"""Run one replication: draw, fit, compare, score."""

import inspect
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesdml._util.seeds import child_seed
from bayesdml.api import fitting
from bayesdml.api.results import Fit
from bayesdml.data.formula import Formula
from bayesdml.data.request import array_request, formula_request
from bayesdml.data.scope import caller_scope
from bayesdml.study import scoring
from bayesdml.study.record import Record
from bayesdml.study.sample import Sample

Measure = Callable[[Fit, Sample], scoring.Measurements]

# The two random streams of a replication.
_DATA, _FIT = 0, 1


@dataclass(frozen=True)
class Generated:
    """Data sets from the user's function.

    Attributes:
        own_names: The functions and constants that their formula uses. A worker sees none of the
            caller's variables, so these travel with the task.
    """

    function: Callable[[np.random.Generator], Sample]
    fit_options: Mapping[str, Any]
    own_names: Mapping[str, Any] = field(default_factory=dict)

    def sample(self, seed: int, replication: int) -> Sample:
        stream = np.random.SeedSequence(seed, spawn_key=(replication, _DATA))
        sample = self.function(np.random.default_rng(stream))
        if not isinstance(sample, Sample):
            raise scoring.StudyError(
                f"The source must return a Sample(arguments, truth); got {type(sample).__name__}."
            )
        return sample

    def fit(self, sample: Sample, seed: int) -> Fit:
        options = {**sample.arguments, **self.fit_options, "seed": seed, "progress": False}
        return fitting.fit(**{**options, "functions": self._scope(options)})

    def with_own_names(self, sample: Sample) -> "Generated":
        """Read one sample's formula here, where the caller's variables are in reach."""
        options = {**sample.arguments, **self.fit_options}
        # A formula that cannot be read fails again in the replications, which report it.
        with suppress(ValueError, TypeError, KeyError):
            return replace(self, own_names=_formula(options, self._scope(options)).own_names)
        return self

    def _scope(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        source = inspect.unwrap(getattr(self.function, "func", self.function))
        module = getattr(source, "__globals__", None)
        return caller_scope(options.get("functions"), self.own_names, module)


def _formula(options: Mapping[str, Any], scope: Mapping[str, Any]) -> Formula:
    varying = options.get("varying")
    if options.get("formula") is not None:
        return formula_request(options["formula"], options["data"], varying, {}, scope).formula
    return array_request(options["y"], None, options.get("x"), varying, {}, scope).formula


@dataclass(frozen=True)
class Resimulated:
    """Data sets from a fit, in whose world its own plug-in values are the truth."""

    original: Fit
    truth: Mapping[tuple[str, str], float]

    def sample(self, seed: int, replication: int) -> Sample:
        return Sample({}, self.truth)

    def fit(self, sample: Sample, seed: int) -> Fit:
        return self.original.replicate(seed)


@dataclass(frozen=True)
class Plan:
    source: Generated | Resimulated
    targets: tuple[Any, ...]
    level: float
    seed: int
    measure: Measure | None


def replicate(plan: Plan, replication: int) -> Record:
    """Warnings and errors go into the record, where the report counts them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            record = _attempt(plan, replication)
        except scoring.StudyError:
            raise
        except Exception as error:
            record = Record(replication, error=f"{type(error).__name__}: {error}")
    return record._replace(warnings=tuple(dict.fromkeys(str(each.message) for each in caught)))


def _attempt(plan: Plan, replication: int) -> Record:
    sample = plan.source.sample(plan.seed, replication)
    start = time.perf_counter()
    fit = plan.source.fit(sample, child_seed(plan.seed, replication, _FIT))
    comparison = fit.compare(*plan.targets, level=plan.level).to_frame()
    seconds = time.perf_counter() - start
    measured = plan.measure(fit, sample) if plan.measure else ()
    rows = scoring.score(comparison, measured, sample, plan.level)
    errors = scoring.effect_errors(fit.theta(), sample.effects) if sample.effects else {}
    return Record(replication, tuple(rows), tuple(errors.items()), seconds)
