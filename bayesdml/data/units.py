"""The absorbed sets of a fit: which units they have, and which of those a new row belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed
from bayesdml.data.columns import Column
from bayesdml.data.groupings import joint_codes

UNSEEN = -1


@dataclass(frozen=True, eq=False)
class UnitSet:
    """The L combinations of some columns that each get an effect.

    Attributes:
        labels: For each source column, its value in each unit, (L,).
        controls: Under correlated random effects, the covariates that stand for it, each (L,).
    """

    labels: Mapping[str, np.ndarray]
    controls: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, columns: Mapping[str, Column]) -> tuple["UnitSet", np.ndarray]:
        """The set, and each row's unit. Units are numbered in the order of their labels."""
        codes = reduce(joint_codes, (pd.factorize(c, sort=True)[0] for c in columns.values()))
        member = np.empty(codes.max() + 1, dtype=np.int64)
        member[codes] = np.arange(len(codes))
        return cls({name: np.asarray(c[member]) for name, c in columns.items()}, {}), codes

    @property
    def name(self) -> str:
        return ":".join(self.labels)

    @property
    def size(self) -> int:
        return len(next(iter(self.labels.values())))

    def find(self, columns: Mapping[str, Column], rows: int) -> tuple[np.ndarray, str]:
        """Each new row's unit or UNSEEN, and a description of any that are unseen."""
        if absent := [name for name in self.labels if name not in columns]:
            return np.full(rows, UNSEEN), f"The new data lacks {listed(absent)}."
        arrived = pd.MultiIndex.from_arrays([np.asarray(columns[name]) for name in self.labels])
        codes = self._index.get_indexer(arrived)
        if (codes != UNSEEN).all():
            return codes, ""
        unseen, known = (
            [":".join(map(str, each)) for each in index[:4]]
            for index in (arrived[codes == UNSEEN].unique(), self._index)
        )
        return codes, (
            f"{self.name!r} has levels the fit has not seen, in "
            f"{counted(int((codes == UNSEEN).sum()), 'row')}, such as {listed(unseen)}. Its "
            f"{self.size:,} fitted levels begin {listed(known)}."
        )

    @cached_property
    def _index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(list(self.labels.values()))


def with_controls(x: np.ndarray, sets: Sequence[UnitSet], units: np.ndarray) -> np.ndarray:
    """x, then the controls of each row's `units` (n, S). An unseen unit gets their mean."""
    columns = [
        np.append(values, values.mean())[codes]
        for each, codes in zip(sets, units.T, strict=True)
        for values in each.controls.values()
    ]
    return np.vstack([x.T, *columns]).T if columns else x
