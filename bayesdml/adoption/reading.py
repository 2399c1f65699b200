"""Read the units, the periods and the dates of adoption, and refuse what is not such a design."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.adoption.panel import NEVER, Panel, Rules
from bayesdml.adoption.periods import Periods, read_periods
from bayesdml.core.sufficiency import MIN_CLUSTERS
from bayesdml.data import Dataset, prepare
from bayesdml.data.columns import Column, as_column, as_labels
from bayesdml.data.missing import describe_gaps, find_gaps
from bayesdml.data.roles import rescale_weights
from bayesdml.data.tables import frame_table
from bayesdml.data.text import label, quoted

# With fewer never-treated units than this, every comparison would rest on them alone.
_FEW_NEVER = 5


@dataclass(frozen=True)
class Roles:
    """The columns of time and of the `unit` of a panel, or of the `group` of cross sections."""

    time: Any
    unit: Any
    group: Any

    def __post_init__(self) -> None:
        if (self.unit is None) == (self.group is None):
            raise TypeError(
                "Pass unit=, the column of the units that a panel follows over time; or for "
                "repeated cross sections group=, the column whose values adopt the treatment. "
                f"Got {'neither' if self.unit is None else 'both'}."
            )
        for role, name in ("time", self.time), (self.noun, self.adopter):
            if not isinstance(name, str):
                raise TypeError(f"{role}= must name one column; got {type(name).__name__}.")
        if self.time == self.adopter:
            raise ValueError(f"time= and {self.noun}= both name {self.time!r}; they must differ.")

    @property
    def adopter(self) -> str:
        return self.group if self.unit is None else self.unit

    @property
    def noun(self) -> str:
        return "group" if self.unit is None else "unit"


@dataclass(frozen=True)
class _Adopters:
    """Each row's unit or group (n,), and their labels."""

    codes: np.ndarray
    labels: pd.Index
    roles: Roles

    def named(self, codes: np.ndarray) -> str:
        found = np.unique(codes)
        names = listed(map(label, self.labels[found].tolist()), 6)
        return f"{counted(len(found), self.roles.noun)} of {self.roles.adopter!r} ({names})"


def read_panel(
    formula: str,
    table: Any,
    roles: Roles,
    rules: Rules,
    given: Mapping[str, Any],
    missing: str,
    context: Mapping[str, Any],
) -> tuple[Dataset, Panel, pd.Index]:
    """The rows that can be used, their layout, and the units' labels.

    `given` holds the cluster, weights and offset, for `prepare`. In the result, a panel's
    covariates and weights are those of each unit's first row, and `cluster` has its default.
    """
    data, drop = _prepared(formula, table, roles, given, missing, context), missing == "drop"
    _check_formula(data, roles)
    data, adopters, periods, notes = _identify(data, table, roles, drop)
    paired, count = roles.unit is not None, len(periods.labels)
    keys = adopters.codes * count + periods.codes
    if paired:
        _check_one_row_each(keys, adopters, periods, drop)
    adoption = _adoption_dates(data, keys, adopters, periods)

    entry = np.full(len(adoption), count)
    np.minimum.at(entry, adopters.codes, periods.codes)
    always = adoption - rules.anticipation <= entry
    undated = (
        ~always & (adoption < NEVER) & ~np.isin(np.arange(len(entry)) * count + adoption - 1, keys)
    )
    reasons = {
        "with no period before the treatment"
        + " is anticipated" * (rules.anticipation > 0): always,
        "whose date of adoption is unknown, as the period before is missing": undated,
    }
    for reason, flags in reasons.items():
        if flags.any():
            notes.append(f"Left out {adopters.named(np.flatnonzero(flags))} {reason}.")
    usable = ~always & ~undated
    if not (usable & (adoption < NEVER)).any():
        raise ValueError(
            f"No {roles.noun} is seen both before and after it adopts {data.terms[0]!r}. The "
            "treatment must be 0 before adoption and 1 from then on, as in I(treated * post). "
            + " ".join(notes)
        )
    rules = _with_control(rules, adoption[usable], roles, notes)

    order = np.argsort(keys, kind="stable")
    order = order[usable[adopters.codes[order]]]
    data, codes = data.take(order), adopters.codes[order]
    unit = pd.factorize(codes)[0] if paired else np.arange(len(order))
    first = np.flatnonzero(np.diff(unit, prepend=-1))
    dates, cohort = np.unique(adoption[codes[first]], return_inverse=True)
    names = roles.adopter, roles.time, data.terms[0]
    panel = Panel(unit, periods.codes[order], cohort, dates, periods.labels, paired, rules, names)
    data = _clustered(data, panel, replace(adopters, codes=codes), notes)
    if paired:
        data = _at_first_rows(data, first[unit], notes)
    labels = adopters.labels[codes[first]].rename(roles.adopter) if paired else data.index
    return replace(data, notes=(*data.notes, *notes)), panel, labels


def _prepared(
    formula: str,
    table: Any,
    roles: Roles,
    given: Mapping[str, Any],
    missing: str,
    context: Mapping[str, Any],
) -> Dataset:
    cluster = given["cluster"]
    # Standing in as the clusters keeps the units out of ".", and equal rows from passing as copies.
    stand_in = roles.adopter
    if stand_in not in frame_table(table).names:
        stand_in = _fetch(table, stand_in).to_numpy()
    options = {**given, "cluster": stand_in if cluster is None else cluster}
    data = prepare(formula, table, **options, missing=missing, context=context)
    if data.second_cluster is not None:
        raise ValueError(
            "cluster= must be one column here, and has two. Shocks to a whole period cancel in "
            "each comparison, so cluster by the level that adopts the treatment."
        )
    return replace(data, cluster=None) if cluster is None else data


def _check_formula(data: Dataset, roles: Roles) -> None:
    if len(data.terms) != 1:
        raise ValueError(
            "The formula must have one treatment, which is 1 in the rows where it is on, as in "
            f"'y ~ on | x1 + x2' or 'y ~ I(treated * post)'; got {listed(data.terms) or 'none'}. "
            "Covariates go after the '|', and the effects of units and periods need no terms."
        )
    if (other := (data.t != 0) & (data.t != 1)).any():
        raise ValueError(
            f"The treatment {data.terms[0]!r} must be 0/1 or True/False in each row; found "
            f"{listed(map(label, pd.unique(data.t[other]).tolist()), 4)} in "
            f"{counted(int(other.sum()), 'row')}. Write I({quoted(data.terms[0])} > 0) for a dose, "
            f"or I({quoted(roles.time)} >= first_treated) for a date of adoption."
        )
    # A panel's time is constant once each unit is held at its first row.
    for name in [roles.adopter] if roles.unit else [roles.adopter, roles.time]:
        if name in data.sources:
            raise ValueError(
                f"{name!r} is among the covariates, and would tell the treated from their "
                "controls. The comparison already allows for its effects, so remove it, or write "
                f"'. - {quoted(name)}'."
            )


def _identify(
    data: Dataset, table: Any, roles: Roles, drop: bool
) -> tuple[Dataset, _Adopters, Periods, list[str]]:
    """The rows that have a weight, a time and a unit or group, and those two."""
    raw = {name: _fetch(table, name) for name in (roles.adopter, roles.time)}
    columns: dict[str, Column] = {
        name: read(raw[name], name)[data.kept]
        for name, read in ((roles.adopter, as_labels), (roles.time, as_column))
    }
    keep, notes = np.ones(len(data.y), dtype=bool), []
    if gaps := find_gaps(columns):
        description = describe_gaps(gaps, columns, data.index)
        keep = ~np.any(list(gaps.values()), axis=0)
        lost = counted(int((~keep).sum()), "row")
        if not drop:
            raise ValueError(
                f"Column {description}. Fill them in, or pass missing='drop' to leave out {lost}."
            )
        notes.append(f"Dropped {lost}: {description}.")
    kind = raw[roles.time].dtype
    periods = read_periods(
        columns[roles.time][keep], roles.time, kind if isinstance(kind, pd.PeriodDtype) else None
    )
    if data.weights is not None and (weightless := keep & (data.weights == 0)).any():
        notes.append(f"Left out {counted(int(weightless.sum()), 'row')} of weight 0.")
        periods = replace(periods, codes=periods.codes[~weightless[keep]])
        keep &= ~weightless
    codes, labels = pd.factorize(columns[roles.adopter][keep], sort=True)
    adopters = _Adopters(codes, pd.Index(np.asarray(labels)), roles)
    return data if keep.all() else data.take(keep), adopters, periods, notes


def _fetch(table: Any, name: str) -> Any:
    """A column, or a level of a pandas index."""
    if isinstance(table, pd.DataFrame) and name not in table and name in table.index.names:
        return pd.Series(table.index.get_level_values(name))
    return frame_table(table).column(name)


def _check_one_row_each(
    keys: np.ndarray, adopters: _Adopters, periods: Periods, drop: bool
) -> None:
    count, time = len(periods.labels), adopters.roles.time
    unit, period = np.divmod(np.sort(keys), count)
    steps = np.where(np.diff(unit) == 0, np.diff(period), 1)
    if (twice := np.flatnonzero(steps == 0)).size:
        raise ValueError(
            f"There are duplicate rows for one {time!r} in {adopters.named(unit[twice])}, first in "
            f"{periods.labels[period[twice[0]]]}. A panel has one row for each unit and period. "
            f"For repeated cross sections, pass group={adopters.roles.adopter!r} in place of unit=."
        )
    if not drop and (skips := np.flatnonzero(steps > 1)).size:
        raise ValueError(
            f"There is a gap in {time!r} for {adopters.named(unit[skips])}, first at "
            f"{periods.labels[period[skips[0]] + 1]}. Add those rows, or pass missing='drop' to "
            "compare each unit only in the periods that it has."
        )


def _adoption_dates(
    data: Dataset, keys: np.ndarray, adopters: _Adopters, periods: Periods
) -> np.ndarray:
    """The first treated period of each unit or group, or NEVER."""
    on, name = data.t[:, 0] == 1, data.terms[0]
    if (mixed := np.intersect1d(keys[on], keys[~on])).size:
        group, period = np.divmod(mixed, len(periods.labels))
        raise ValueError(
            f"{name!r} is both 0 and 1 within one period for {adopters.named(group)}, first in "
            f"{periods.labels[period[0]]}. group= must name the level at which it is adopted."
        )
    adoption = np.full(len(adopters.labels), NEVER)
    np.minimum.at(adoption, adopters.codes[on], periods.codes[on])
    if (off := ~on & (periods.codes > adoption[adopters.codes])).any():
        earliest = keys[off].min() % len(periods.labels)
        raise ValueError(
            f"{name!r} switches off in {adopters.named(adopters.codes[off])}, first in "
            f"{periods.labels[earliest]}. It must stay 1 once adopted. Remove the rows from then "
            "on, or make it 1 from first adoption, for the effect of having ever been treated."
        )
    return adoption


def _with_control(rules: Rules, adoption: np.ndarray, roles: Roles, notes: list[str]) -> Rules:
    never, dates = int((adoption == NEVER).sum()), len(np.unique(adoption[adoption < NEVER]))
    if not never and (dates == 1 or rules.control == "never"):
        advice = "There are no controls." if dates == 1 else "Pass control='not_yet'."
        when = " in the same period" * (dates == 1)
        raise ValueError(f"Every {roles.noun} adopts the treatment{when}. {advice}")
    if rules.control is not None:
        return rules
    if never >= _FEW_NEVER or dates == 1:
        return replace(rules, control="never")
    notes.append(
        f"With {counted(never, f'never-treated {roles.noun}')}, the controls are all those that "
        "are not yet treated."
    )
    return replace(rules, control="not_yet")


def _clustered(data: Dataset, panel: Panel, adopters: _Adopters, notes: list[str]) -> Dataset:
    """With `cluster` as given, or else by unit or group."""
    cluster, roles = data.cluster, adopters.roles
    if cluster is None:
        cluster = pd.factorize(adopters.codes)[0]
        if not panel.paired and (groups := int(cluster.max()) + 1) < MIN_CLUSTERS:
            notes.append(
                f"{roles.adopter!r} has {groups} groups, too few to cluster by, so the intervals "
                "take rows as independent and leave out shocks to a whole group in a period."
            )
            return data
    elif (moved := cluster != cluster[panel.first_rows][panel.unit]).any():
        raise ValueError(
            f"cluster= changes within {adopters.named(adopters.codes[moved])}. Each unit must stay "
            "in one cluster; give it that of its first period."
        )
    if (count := int(cluster.max()) + 1) < MIN_CLUSTERS:
        what = "clusters" if data.cluster is not None else f"usable units of {roles.adopter!r}"
        raise ValueError(
            f"There are {count} {what}, too few: the intervals need at least {MIN_CLUSTERS}."
        )
    return replace(data, cluster=cluster)


def _at_first_rows(data: Dataset, first: np.ndarray, notes: list[str]) -> Dataset:
    """Later values may have been moved by the treatment. `first` (n,) is each row's unit's."""
    x = data.x.T.take(first, axis=1).T
    moves = (x != data.x).any(0)
    moving = [name for name, columns in data.sources.items() if moves[list(columns)].any()]
    weights = data.weights
    if weights is not None and (weights != weights[first]).any():
        moving, weights = [*moving, "weights="], rescale_weights(weights[first])
    if moving:
        notes.append(
            f"Held at each unit's first period, as the treatment may move later values: "
            f"{listed(moving)}."
        )
    columns = data.columns.iloc[first].set_axis(data.index)
    return replace(data, x=x, weights=weights, columns=columns)
