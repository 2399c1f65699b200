"""Several two-valued treatments, moved together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.core.problem import Problem
from bayesdml.estimand import Estimand, State, Subject
from bayesdml.targets import outcomes
from bayesdml.targets.levers import Lever, SourceLever
from bayesdml.targets.question import Context, question_about
from bayesdml.targets.selection import Treatments
from bayesdml.targets.sources import Source, encode

# 63 rows are about as many as a report can show.
_MAX_SWITCHES = 6


@question_about(Subject.MEAN)
def combinations(fitted: Context, terms: Sequence[str] | None = None) -> Estimand:
    """Each combination of two-valued treatments against none of them, with a simultaneous band.

    A combination that was never run is answered through the family's link, and marked as an
    extrapolation (Ye, Zhang, Zhang, Zhang and Zhang 2023). By default `terms` is every two-valued
    treatment.
    """
    problem = fitted.problem
    moved = combination_lever(problem, "combinations", terms)
    codes = np.array(moved.levels)
    labels = moved.texts(codes[1:])

    def moments(state: State) -> Tensor:
        means = outcomes.means(state, moved.set(state, state.along(codes)))
        return (means[1:] - means[:1]).movedim(0, -2).flatten(-2)

    never = moved.outside(codes)
    missing = [text for text, flag in zip(moved.texts(codes), never, strict=True) if flag]
    note = (
        f"Never run: {listed(missing, 4)}. The marked rows rest on the formula and on the link of "
        f"family '{problem.likelihood.family.name}', which the data cannot check there."
    )
    return Estimand(
        "combinations",
        outcomes.labelled(problem, labels),
        outcomes.scale(problem),
        moments,
        uses_treatment=moved.leaves_some,
        simultaneous=True,
        bounds=outcomes.difference_bounds(problem),
        extrapolated=outcomes.flagged(problem, labels, [flag or never[0] for flag in never[1:]]),
        notes=(note,) if missing else (),
        linear_in="mean",
    )


@dataclass(frozen=True)
class CombinationLever(Lever):
    """Its value's binary digit k says whether treatment k is on.

    `switches` gives each treatment's value when off and when on.
    """

    sources: Mapping[str, Source]
    switches: Mapping[str, tuple[float, float]]

    @cached_property
    def columns(self) -> list[int]:
        return sorted({at for name in self.switches for at in self.sources[name].columns})

    @property
    def leaves_some(self) -> bool:
        return super().leaves_some or bool(self._partners)

    @cached_property
    def levels(self) -> tuple[float, ...]:
        codes = range(2 ** len(self.switches))
        return tuple(map(float, sorted(codes, key=int.bit_count)))

    @cached_property
    def _values(self) -> Tensor:
        return self._code([self.sources[name].values for name in self.switches])

    def read(self, state: State) -> Tensor:
        return self._code([self.sources[name].read(state, None) for name in self.switches])

    def encode(self, state: State, values: Tensor) -> Tensor:
        given = {name: self.sources[name].read(state, None) for name in self._partners}
        return encode(self.sources, given | self.settings(values), self.columns)

    def settings(self, values: Tensor) -> dict[str, Tensor]:
        """Each treatment's own values in these combinations."""
        return {
            name: values.new_tensor(pair)[(values.long() >> k) & 1]
            for k, (name, pair) in enumerate(self.switches.items())
        }

    def numbers(self, values: Any, argument: str) -> Any:
        codes = dict(zip(self.texts(np.array(self.levels)), self.levels, strict=True))
        given = [values] if isinstance(values, str) else list(values)
        if unknown := [each for each in given if each not in codes]:
            raise ValueError(
                f"{argument}: there is no combination {unknown[0]!r}. Choose from "
                f"{listed(codes, 16)}."
            )
        return [codes[each] for each in given]

    def texts(self, values: np.ndarray) -> list[str]:
        names = list(enumerate(self.switches))
        return [
            " + ".join(name for k, name in names if int(code) >> k & 1) or "none" for code in values
        ]

    def outside(self, values: Tensor | np.ndarray | Sequence[float]) -> list[bool]:
        run = self.observed[self.problem.weights > 0].unique().cpu()
        return (~torch.isin(torch.as_tensor(values, dtype=torch.float64).cpu(), run)).tolist()

    def _code(self, values: Sequence[Tensor]) -> Tensor:
        pairs = enumerate(zip(values, self.switches.values(), strict=True))
        digits = [2**k * (each > (off + on) / 2).eq(on > off) for k, (each, (off, on)) in pairs]
        return torch.stack(torch.broadcast_tensors(*digits)).sum(0).to(values[0])

    @cached_property
    def _partners(self) -> list[str]:
        encoding = self.problem.data.encoder.treatments
        names = (name for at in self.columns for name in encoding.sources_of(encoding.features[at]))
        return [name for name in dict.fromkeys(names) if name not in self.switches]


def combination_lever(problem: Problem, user: str, terms: Sequence[str] | None) -> CombinationLever:
    """Of these columns, or of every two-valued treatment."""
    treatments = Treatments(problem)
    if problem.likelihood.family.choice:
        raise ValueError(f"'{user}' combines treatments of a row, and a choice has none.")
    names = treatments.columns if terms is None else [terms] if isinstance(terms, str) else terms
    switches = {}
    for name in names:
        moved = treatments.lever(user, name, None)
        if isinstance(moved, SourceLever) and moved.two_values:
            switches[name] = moved.two_values
        elif terms is not None:
            raise ValueError(f"'{user}' combines columns with two values, and '{name}' is not one.")
    if not 2 <= len(switches) <= _MAX_SWITCHES:
        raise ValueError(
            f"'{user}' combines 2 to {_MAX_SWITCHES} treatments with two values each; got "
            f"{listed(switches) or 'none'}. Name them in a list, or use 'ate' for a single one."
        )
    return CombinationLever(problem, ", ".join(switches), None, treatments.sources, switches)
