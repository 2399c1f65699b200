"""Find the levers that a target's `term=` and `alternative=` name, or that it moves by default."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from bayesdml._util.wording import listed
from bayesdml.core.instruments import discrete_endogenous
from bayesdml.core.problem import Problem
from bayesdml.data.dependence import functions_of
from bayesdml.targets.levers import LevelLever, Lever, SourceLever, TermLever
from bayesdml.targets.sources import Source

# Two dummies exclude each other if chance would have put this many rows in both (p < 0.05).
_EXPECTED_IN_BOTH = 3
# Comparing every triple of columns is cubic, and wide designs are mostly dummies.
_MAX_COMPARED, _PROBE_ROWS = 30, 300


def levers(
    problem: Problem,
    target: str,
    term: str | None,
    alternative: str | None = None,
    check: Callable[[Lever], object] | None = None,
) -> tuple[list[Lever], tuple[str, ...]]:
    """The levers that the arguments select, a column with levels as one for each but its base.

    With no `term` they are all that can move and that pass `check`, with a note on each other one.
    """
    treatments, positions = Treatments(problem), _alternatives(problem, alternative)
    found: list[Lever] = []
    refused: list[ValueError] = []
    for name in treatments.defaults if term is None else [term]:
        try:
            chosen = [treatments.lever(target, name, at) for at in positions]
            parts = [part for each in zip(*map(_by_level, chosen), strict=True) for part in each]
            for each in parts if check else ():
                check(each)  # type: ignore[misc]
            found += parts
        except ValueError as error:
            refused.append(error)
    if not found:
        raise refused[0] if refused else ValueError(f"Target '{target}' needs a treatment.")
    return found, tuple(f"Left out: {error}" for error in refused)


def lever(problem: Problem, target: str, term: str | None, alternative: str | None = None) -> Lever:
    """The one lever that the arguments select. With a single column, `term` may be left out."""
    data, treatments = problem.data, Treatments(problem)
    if problem.likelihood.family.choice and alternative is None:
        raise ValueError(
            f"Target '{target}' changes an attribute of one alternative: pass alternative= with "
            f"one of {listed(data.alternatives)}."
        )
    names = [term] if term is not None else treatments.columns or data.terms
    if len(names) != 1:
        raise ValueError(
            f"Target '{target}' moves one treatment and this fit has several: pass term= with "
            f"one of {listed(names)}."
        )
    return treatments.lever(target, names[0], *_alternatives(problem, alternative))


@dataclass(frozen=True)
class Treatments:
    """A problem's treatments by name: the user's columns, and the terms computed from them."""

    problem: Problem

    @cached_property
    def sources(self) -> dict[str, Source]:
        names = self.problem.data.encoder.treatments.sources
        return {name: Source(self.problem, name) for name in names}

    @cached_property
    def columns(self) -> list[str]:
        return [name for name in self.sources if name not in self.problem.data.sources]

    @cached_property
    def defaults(self) -> list[str]:
        """The columns; but the groups of one that enters only in groups, as in I(age > 40)."""
        data, names = self.problem.data, []
        for name in self.columns:
            source = self.sources[name]
            grouped = all(f.levels and f.expression.code for f in source.factors)
            if grouped and not SourceLever(self.problem, name, None, self.sources).levels:
                names += [data.terms[at] for at in source.columns]
            else:
                names.append(name)
        return list(dict.fromkeys(names)) or list(data.terms)

    def column_behind(self, name: str) -> str:
        """The one column that a term or a factor is computed from, or else the name itself."""
        encoding = self.problem.data.encoder.treatments
        if name in self.sources or name not in encoding.factors:
            return name
        sources = encoding.factors[name].expression.sources
        return sources[0] if len(sources) == 1 else name

    def lever(self, target: str, name: str, alternative: int | None) -> Lever:
        data = self.problem.data
        if name in self.columns:
            self._check_free(target, name, self.sources[name].columns)
            self._check_identified(target, name, self.sources[name].columns)
            return SourceLever(self.problem, name, alternative, self.sources, self._excluded(name))
        for label, dummies in data.factors.items():
            if name != label and name not in (data.terms[at] for at in dummies):
                continue
            column = self.column_behind(label)
            whole = self.lever(target, column, alternative) if column in self.columns else None
            if whole and whole.levels:
                return whole if name == label else _level(whole, name, f"{label}[{{}}]")
            if name in data.terms:
                own = data.terms.index(name)
                others = tuple(at for at in dummies if at != own)
                return TermLever(self.problem, name, alternative, own, others)
        if name not in data.terms:
            valid = listed(dict.fromkeys([*self.columns, *data.terms]))
            raise ValueError(f"There is no treatment {name!r}. Choose from {valid}.")
        own = data.terms.index(name)
        self._check_identified(target, name, [own])
        if group := next((group for group in data.linked if own in group), None):
            raise ValueError(
                f"Target '{target}' cannot move the term '{name}' alone: it is tied to "
                f"{listed(data.terms[at] for at in group if at != own)}. Pass term= with one of "
                f"the columns {listed(self.columns)}."
            )
        return TermLever(self.problem, name, alternative, own)

    @cached_property
    def _t(self) -> np.ndarray:
        data = self.problem.data
        return data.t if data.available is None else data.t[data.available]

    @cached_property
    def _exclusions(self) -> dict[str, tuple[str, ...]]:
        """For each plain 0/1 column, the others that are never 1 with it."""
        flags = {}
        for name in self.columns:
            source = self.sources[name]
            if len(source.own_columns) == 1 and source.factors[0].expression.code is None:
                values = self._t[:, source.own_columns[0]]
                coded = source.plain is not None or source.schema.kind != "numbers"
                if coded and ((values == 0) | (values == 1)).all():
                    flags[name] = values
        if len(flags) < 2:
            return {}
        ones = np.array(list(flags.values()))
        both = ones @ ones.T
        expected = np.outer(both.diagonal(), both.diagonal()) / ones.shape[1]
        apart, names = (both == 0) & (expected >= _EXPECTED_IN_BOTH), np.array(list(flags))
        return {name: tuple(names[row].tolist()) for name, row in zip(flags, apart, strict=True)}

    def _excluded(self, name: str) -> tuple[str, ...]:
        return self._exclusions.get(name, ()) if len(self.columns) > 1 else ()

    @cached_property
    def _stored_ties(self) -> list[set[int]]:
        """Terms that were computed from each other before the formula: a square, or a product."""
        t = self._t
        alone = [at for source in self.sources.values() for at in source.own_columns]
        if len(self.columns) < 2 or len(alone) > _MAX_COMPARED:
            return []
        linked = [at for group in self.problem.data.linked for at in group if at in alone]
        ties = [{at, to} for at in linked for to in functions_of(t[:, at], t, at) if to in alone]
        head = t[:: max(len(t) // _PROBE_ROWS, 1)]
        for a, b in combinations(alone, 2):
            suspects = np.isclose(head, (head[:, a] * head[:, b])[:, None], 1e-6, 0).all(0)
            ties += [
                {a, b, at}
                for at in np.flatnonzero(suspects).tolist()
                if at in alone
                and at not in (a, b)
                and np.allclose(t[:, at], t[:, a] * t[:, b], 1e-6, 0)
            ]
        return ties

    def _check_identified(self, target: str, name: str, columns: Sequence[int]) -> None:
        data = self.problem.data
        if target != "late" and {data.terms[at] for at in columns} & set(discrete_endogenous(data)):
            raise ValueError(
                f"Target '{target}' is not identified: an instrument reveals the effect of the "
                f"two-valued '{name}' only among the rows that it moves. Ask for 'late'."
            )

    def _check_free(self, target: str, name: str, columns: Sequence[int]) -> None:
        terms = self.problem.data.terms
        tied = {at for tie in self._stored_ties if tie & set(columns) for at in tie} - set(columns)
        if tied and not self._excluded(name):
            raise ValueError(
                f"Target '{target}' cannot move '{name}' alone: it is tied to "
                f"{listed(terms[at] for at in sorted(tied))}. Let the formula compute such terms, "
                "as in 't + I(t**2)' or 't*b', and they move together."
            )


def _by_level(whole: Lever) -> list[Lever]:
    if not isinstance(whole, SourceLever) or len(whole.levels) < 3:
        return [whole]
    levels = whole.levels[1:]
    names = (f"{whole.name}[{text}]" for text in whole.texts(np.array(levels)))
    return [
        LevelLever(whole.problem, name, whole.alternative, whole, level)
        for name, level in zip(names, levels, strict=True)
    ]


def _level(whole: Lever, name: str, pattern: str) -> Lever:
    """The level whose dummy has this name."""
    assert isinstance(whole, SourceLever)
    names = [pattern.replace("{}", text) for text in whole.texts(np.array(whole.levels))]
    return LevelLever(
        whole.problem, name, whole.alternative, whole, whole.levels[names.index(name)]
    )


def _alternatives(problem: Problem, alternative: str | None) -> Sequence[int | None]:
    names = problem.data.alternatives if problem.likelihood.family.choice else ()
    if alternative is None:
        return range(len(names)) or [None]
    if str(alternative) not in names:
        valid = f"The alternatives are {listed(names)}." if names else "This is no choice model."
        raise ValueError(f"There is no alternative {alternative!r}. {valid}")
    return [names.index(str(alternative))]
