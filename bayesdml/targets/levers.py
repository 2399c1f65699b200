"""What a target may move: one treatment, together with every column of t that follows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.wording import listed
from bayesdml.core.problem import Problem
from bayesdml.data.terms import Encoding
from bayesdml.estimand import State


@dataclass(frozen=True)
class Lever:
    """A term of t, or a source column from which several terms are computed.

    Attributes:
        columns: The columns of t that it sets.
        encode: From its values (...) to those columns (..., columns).
        own: Its own column of t; None for a source that enters only through transforms.
        alternative: For a choice, the alternative whose attribute it is.
    """

    problem: Problem
    name: str
    columns: tuple[int, ...]
    encode: Callable[[Tensor], Tensor]
    own: int | None
    alternative: int | None = None

    @property
    def label(self) -> str:
        if self.alternative is None:
            return self.name
        return f"{self.name}[{self.problem.data.alternatives[self.alternative]}]"

    @property
    def leaves_some(self) -> bool:
        """Some treatments stay as observed, so H still reads T."""
        return self.alternative is not None or len(self.columns) < len(self.problem.data.terms)

    @cached_property
    def observed(self) -> Tensor:
        """Its columns in the data, (rows, columns); for a choice, over all that were on offer."""
        data = self.problem.data
        t = data.t if data.available is None else data.t[data.available]
        return torch.tensor(t[:, list(self.columns)], device=self.problem.device)

    @cached_property
    def two_values(self) -> tuple[float, float] | None:
        """The lower and higher value, if it takes only two."""
        values = self.observed[:, self.columns.index(self.own)] if self.own is not None else None
        if values is None or ((values > values.min()) & (values < values.max())).any():
            return None
        return float(values.min()), float(values.max())

    def read(self, t: Tensor) -> Tensor:
        """Its own column of t (..., n, D), or of anything laid out like t."""
        return t[..., self.own] if self.alternative is None else t[..., self.alternative, self.own]

    def set(self, state: State, values: Tensor | float) -> Tensor:
        """The rows' treatments with this one at `values`, which broadcast against (..., n)."""
        t = state.t
        new = self.encode(torch.as_tensor(values, dtype=t.dtype, device=t.device))
        if not self.leaves_some:
            return new.expand(*np.broadcast_shapes(new.shape[:-1], t.shape[-2:-1]), -1)
        placed = new.new_zeros(*new.shape[:-1], t.shape[-1])
        placed[..., list(self.columns)] = new
        moved = t.new_zeros(self.problem.data.t.shape[1:], dtype=torch.bool)
        if self.alternative is None:
            moved[list(self.columns)] = True
            return torch.where(moved, placed, t)
        moved[self.alternative, list(self.columns)] = True
        return torch.where(moved, placed[..., None, :], t)

    def span(self, tail: float, argument: str) -> tuple[float, float]:
        """Its observed range, less a share `tail` at each end: the default for `argument`."""
        if self.own is not None:
            values = self.observed[:, self.columns.index(self.own)].cpu().numpy()
        elif self.name in self.problem.data.columns:
            values = self.problem.data.columns[self.name].to_numpy(dtype=float)
        else:
            raise ValueError(f"The fit keeps only transforms of '{self.name}': pass {argument}=.")
        low, high = np.quantile(values, [tail, 1 - tail])
        if low == high:
            raise ValueError(f"'{self.name}' is {low:g} on nearly all rows: pass {argument}=.")
        return float(low), float(high)

    def outside(self, values: Tensor | np.ndarray | Sequence[float]) -> list[bool]:
        """Which of `values` (G,) lie beyond the observed range."""
        observed = self.observed
        new = self.encode(torch.as_tensor(values, dtype=observed.dtype, device=observed.device))
        low, high = observed.amin(0), observed.amax(0)
        slack = 1e-9 * (high - low)
        return ((new < low - slack) | (new > high + slack)).any(-1).tolist()


def levers(
    problem: Problem, target: str, term: str | None, alternative: str | None = None
) -> list[Lever]:
    """The levers that `term` and `alternative` select; None selects all."""
    data = problem.data
    names = data.terms if term is None else (term,)
    if term is not None and term in data.factors and term not in data.terms:
        names = tuple(data.terms[column] for column in data.factors[term])
    positions = _alternatives(problem, alternative)
    return [_lever(problem, target, name, at) for name in names for at in positions]


def lever(problem: Problem, target: str, term: str | None, alternative: str | None = None) -> Lever:
    """The one lever that the arguments select. With a single source, `term` may be left out."""
    data = problem.data
    sources = data.encoder.treatments.sources
    if term is None and len(sources) == 1 and not data.factors:
        term = sources[0]
    if data.alternatives and alternative is None:
        raise ValueError(
            f"Target '{target}' changes an attribute of one alternative: pass alternative= with "
            f"one of {listed(data.alternatives)}."
        )
    if term is None and len(data.terms) > 1:
        raise ValueError(
            f"Target '{target}' moves one treatment and this fit has several: pass term= with "
            f"one of {listed(_names(problem))}."
        )
    found = levers(problem, target, term, alternative)
    if len(found) > 1:
        raise ValueError(
            f"Target '{target}' moves one level of '{term}': pass term= with one of "
            f"{listed(each.name for each in found)}."
        )
    return found[0]


def require_free(chosen: Lever, target: str) -> int:
    """The lever's column, for a target that needs it to move alone."""
    data = chosen.problem.data
    if chosen.own is not None and not any(chosen.own in group for group in data.linked):
        return chosen.own
    raise ValueError(
        f"Target '{target}' needs a treatment that enters as one plain term, but '{chosen.name}' "
        f"enters through {listed(data.terms[column] for column in chosen.columns)}. Use "
        f"targets.contrast(t1, t0, term={chosen.name!r}) or targets.dose_response."
    )


def _alternatives(problem: Problem, alternative: str | None) -> Sequence[int | None]:
    names = problem.data.alternatives
    if alternative is None:
        return range(len(names)) or [None]
    if str(alternative) not in names:
        valid = f"The alternatives are {listed(names)}." if names else "This is no choice model."
        raise ValueError(f"There is no alternative {alternative!r}. {valid}")
    return [names.index(str(alternative))]


def _names(problem: Problem) -> list[str]:
    return list(dict.fromkeys([*problem.data.terms, *problem.data.encoder.treatments.sources]))


def _lever(problem: Problem, target: str, name: str, alternative: int | None) -> Lever:
    data = problem.data
    design = data.encoder.treatments
    own = data.terms.index(name) if name in data.terms else None
    group = next((group for group in data.linked if own in group), ())
    if own is not None and not group:
        # One level of a factor excludes the others.
        columns = next((each for each in data.factors.values() if own in each), (own,))
        pattern = problem.t_centre.new_tensor([column == own for column in columns])
        return Lever(problem, name, columns, lambda v: v[..., None] * pattern, own, alternative)
    if own is None and name not in design.sources:
        raise ValueError(f"There is no treatment {name!r}. Choose from {listed(_names(problem))}.")

    sources = [set(design.sources_of(feature)) for feature in design.features]
    columns = tuple(column for column, used in enumerate(sources) if used == {name})
    tied = {column for column, used in enumerate(sources) if name in used}.union(group)
    if tied != set(columns) or data.encoder.schemas[name].kind != "numbers":
        raise ValueError(
            f"Target '{target}' cannot move '{name}' alone: it is tied to "
            f"{listed(data.terms[column] for column in sorted(tied))}. Terms that the formula "
            "computes from one numeric column, as in 't + I(t**2)', move together when term= "
            "names that column, as in targets.contrast(1, 0, term='t'). Otherwise use 'slope' or "
            "targets.custom."
        )
    part = Encoding.of([design.features[column] for column in columns], design.factors)

    def encode(values: Tensor) -> Tensor:
        flat = values.numpy(force=True).ravel()
        return values.new_tensor(part.encode({name: flat}, len(flat))).reshape(*values.shape, -1)

    return Lever(problem, name, columns, encode, own, alternative)
