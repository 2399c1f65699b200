"""`simulation_study`: run the replications that are missing, and gather all of them."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from bayesdml._util.runtime import run_tasks, stage
from bayesdml._util.version import VERSION
from bayesdml.api.results import Fit
from bayesdml.core.settings import check_level
from bayesdml.estimand import Target
from bayesdml.study.fingerprint import fingerprint
from bayesdml.study.folder import claim, read_records, read_settings, write_record
from bayesdml.study.record import Record
from bayesdml.study.replication import Generated, Measure, Plan, Resimulated, replicate
from bayesdml.study.result import Study
from bayesdml.study.sample import Sample


def simulation_study(
    source: Callable[[np.random.Generator], Sample] | Fit,
    *targets: str | Target,
    replications: int = 200,
    seed: int = 0,
    level: float = 0.95,
    n_jobs: int = 1,
    folder: str | os.PathLike[str] | None = None,
    progress: bool = True,
    measure: Measure | None = None,
    **fit_options: Any,
) -> Study:
    """Fit many simulated data sets, and report how each method's estimates and intervals do.

    Args:
        source: A function from a NumPy generator to a `Sample`. Or a fit: each replication then
            resamples its rows, simulates their outcomes from it, and refits.
        targets: As for `Fit.compare`; "slope" if none.
        replications: The number of data sets. A longer study begins with those of a shorter one.
        seed: Fixes every data set and every fit.
        level: The intervals' nominal coverage.
        n_jobs: joblib workers. Results do not depend on it.
        folder: Where each replication is stored as it finishes. Calling again runs only the
            missing ones. A folder written with other settings is refused.
        progress: Show a bar.
        measure: From `(fit, sample)` to further rows, as a frame or a list of dicts. Each has
            `target`, `term` and `method`, and any of `estimate`, `se`, `lower`, `upper`, `truth`
            and `covered`.
        fit_options: Keywords for `fit`. They override those in the sample.

    Example:
        ```python
        import bayesdml as bd


        def trial(rng):
            t = rng.binomial(1, 0.5, 200)
            return bd.Sample({"y": rng.normal(2 * t), "t": t}, truth={"ate": 2.0})


        print(bd.simulation_study(trial, "ate", replications=20))
        ```
    """
    check_level(level)
    for name, value, least in ("replications", replications, 1), ("seed", seed, 0):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    targets = targets or ("slope",)
    origin, first = _source(source, targets, fit_options), None
    # The seed is fixed here so that a change of seed is not reported as a change of source.
    if folder is not None:
        first = origin.sample(seed=0, replication=0)
    elif n_jobs != 1:
        with suppress(Exception):  # it fails again in its replication, which reports it
            first = origin.sample(seed=0, replication=0)
    if first is not None and isinstance(origin, Generated):
        origin = origin.with_own_names(first)
    plan = Plan(origin, targets, float(level), int(seed), measure)

    done: dict[int, Record] = {}
    if folder is not None:
        claim(Path(folder), _settings(plan, first, fit_options))
        done = read_records(Path(folder))
    missing = [(plan, number) for number in range(replications) if number not in done]
    with stage("Replications", len(missing), progress) as advance:
        for record in run_tasks(replicate, missing, n_jobs):
            done[record.replication] = record
            if folder is not None:
                write_record(Path(folder), record)
            advance()

    study = Study(tuple(done[number] for number in range(replications)), plan.level)
    if errors := list(study.failures.values()):
        message = f"{len(errors)} of {replications} replications failed, the first with {errors[0]}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return study


def load_study(folder: str | os.PathLike[str]) -> Study:
    """The replications that a study, running or stopped, has stored in `folder` so far."""
    level = read_settings(Path(folder))["level"]
    return Study(tuple(read_records(Path(folder)).values()), level)


def _source(
    source: Any, targets: tuple[Any, ...], fit_options: dict[str, Any]
) -> Generated | Resimulated:
    if isinstance(source, Fit):
        if fit_options:
            raise TypeError(
                f"A study of a fit refits with that fit's settings; got {', '.join(fit_options)}. "
                "Pass them to the fit itself."
            )
        return Resimulated(source, dict(source.plug_in(*targets)))
    if not callable(source):
        raise TypeError(
            "source must be a fit, or a function from a NumPy generator to a Sample; "
            f"got {type(source).__name__}."
        )
    return Generated(source, fit_options)


def _settings(plan: Plan, drawn: Sample | None, fit_options: dict[str, Any]) -> dict[str, Any]:
    # A source is known by what it draws, which also reflects the global variables that it reads.
    own_names = plan.source.own_names if isinstance(plan.source, Generated) else {}
    return {
        "version": VERSION,
        "seed": plan.seed,
        "level": plan.level,
        "source": fingerprint((drawn, own_names) if own_names else drawn),
        "targets": fingerprint(plan.targets),
        "measure": fingerprint(plan.measure),
        "fit options": fingerprint(fit_options),
    }
