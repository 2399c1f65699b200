"""Put other rows in a problem's place, so that its levers and targets can be evaluated on them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from bayesdml.analysis.prediction import Unseen, check_seen
from bayesdml.core.problem import Problem
from bayesdml.data import NewRows
from bayesdml.estimand import State
from bayesdml.targets.combinations import CombinationLever
from bayesdml.targets.levers import LevelLever, Lever, SourceLever
from bayesdml.targets.sources import Source


def whole_rows(problem: Problem, new_data: Any, offset: Any, unseen: Unseen) -> Problem:
    """New rows with their own covariates and treatments."""
    new = problem.data.encoder.encode(new_data, **_roles(problem, offset))
    check_seen(new, unseen)
    return _holding(problem, new)


def covariate_rows(problem: Problem, new_data: Any, offset: Any, unseen: Unseen) -> Problem:
    """New rows, which need no treatments: they get the first fitted row's."""
    encoder = problem.data.encoder
    if problem.data.offset is None and offset is None:
        new = encoder.encode(new_data, treatments=False)
    else:
        # An offset is read along with the treatments, so the covariates stand in for those.
        encoder = replace(encoder, treatments=encoder.covariates)
        new = encoder.encode(new_data, **_roles(problem, offset))
    check_seen(new, unseen)
    return with_treatments_of(_holding(problem, new), problem, 0)


def with_treatments_of(rows: Problem, fitted: Problem, donor: int) -> Problem:
    """Every one of `rows` under the treatments of one fitted row."""
    own, source = rows.data, fitted.data
    picks = np.full(rows.n, donor)
    treatments = [name for name in source.columns if name not in source.sources]
    data = replace(
        own,
        t=source.t[picks],
        z=None,
        available=None if source.available is None else source.available[picks],
        attributes={name: values[picks] for name, values in source.attributes.items()},
        columns=own.columns.assign(
            **{name: source.columns[name].array[picks] for name in treatments}
        ),
    )
    return replace(rows, data=data)


def reading(lever: Lever, rows: Problem) -> Lever:
    """The lever with the levels and range of the fit, able to move these other rows."""
    if isinstance(lever, LevelLever):
        whole = reading(lever.whole, rows)
        assert isinstance(whole, SourceLever)
        return replace(lever, whole=whole)
    if isinstance(lever, SourceLever | CombinationLever) and rows is not lever.problem:
        sources = {name: _Shared(lever.problem, name, Source(rows, name)) for name in lever.sources}
        return replace(lever, sources=sources)
    return lever


@dataclass(frozen=True)
class _Shared(Source):
    other: Source

    def read(self, state: State, alternative: int | None) -> Tensor:
        if state.problem is self.other.problem:
            return self.other.read(state, alternative)
        return super().read(state, alternative)


def _roles(problem: Problem, offset: Any) -> dict[str, Any]:
    """A mean is per trial, so the number of trials is not asked for."""
    return {"offset": offset, "trials": None if problem.data.trials is None else 1}


def _holding(problem: Problem, new: NewRows) -> Problem:
    n = len(new.index)
    data = replace(
        problem.data,
        y=np.zeros(n),
        t=np.zeros((n, 0)) if new.t is None else new.t,
        x=new.x,
        z=None,
        weights=None,
        offset=new.offset,
        trials=new.trials if problem.data.trials is None else np.ones(n),
        censored=None,
        cluster=None,
        second_cluster=None,
        units=new.units,
        available=new.available,
        index=new.index,
        kept=np.arange(n),
        n_input=n,
        columns=new.columns,
        attributes={},
    )
    return replace(problem, data=data)
