"""The checked training data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdml._util.wording import listed, unknown_column
from bayesdml.data.columns import as_column
from bayesdml.data.encoder import Encoder
from bayesdml.data.missing import describe_gaps, find_gaps
from bayesdml.data.quantity import Quantity
from bayesdml.data.roles import rescale_weights
from bayesdml.data.tables import vector_table

_ARRAYS = (
    "y",
    "t",
    "x",
    "z",
    "weights",
    "offset",
    "trials",
    "censored",
    "cluster",
    "second_cluster",
    "units",
    "available",
    "kept",
)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Read-only arrays in the data's own units. None of them shares the caller's memory."""

    y: np.ndarray  # (n,); for a choice, the chosen position in `alternatives`
    t: np.ndarray  # (n, D), without an intercept; for a choice, (n, J, K)
    x: np.ndarray  # (n, d), column-major
    outcome: str
    terms: tuple[str, ...]
    covariates: tuple[str, ...]
    factors: Mapping[str, tuple[int, ...]]  # categorical treatment -> its dummies in t
    linked: tuple[tuple[int, ...], ...]  # columns of t that cannot move alone
    main_inputs: tuple[int, ...]  # columns of x from the formula's bar
    varying: Mapping[str, tuple[int, ...]]  # parameter -> columns of x it may use
    weights: np.ndarray | None  # mean 1
    offset: np.ndarray | None
    trials: np.ndarray | None
    censored: np.ndarray | None
    cluster: np.ndarray | None  # codes, numbered by first appearance
    available: np.ndarray | None  # (n, J), for every choice
    alternatives: tuple[str, ...]  # a choice's, or the outcome's levels; the base is first
    index: pd.Index
    kept: np.ndarray  # positions in the input; for long choice data, each case's first row
    n_input: int
    columns: pd.DataFrame  # the cleaned source columns of the treatments and covariates
    sources: Mapping[str, tuple[int, ...]]  # source column -> columns of x computed from it
    notes: tuple[str, ...]
    encoder: Encoder
    quantity: Quantity | None  # what the formula transformed into the outcome
    # For a long choice, each source (n, J) of the attributes that t does not hold as it is.
    attributes: Mapping[str, np.ndarray]
    z: np.ndarray | None  # the instruments, laid out like t
    instruments: tuple[str, ...]
    endogenous: tuple[int, ...]  # the columns of t that they are for
    second_cluster: np.ndarray | None = None  # crossed with `cluster`, and with fewer levels
    units: np.ndarray | None = None  # (n, S): each row's unit in each of `encoder.absorbed`

    def __post_init__(self) -> None:
        for array in (*self._arrays().values(), *self.attributes.values()):
            array.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()  # unpickled arrays come back writeable

    def __repr__(self) -> str:
        return (
            f"Dataset({len(self.y):,} rows, outcome={self.outcome!r}, "
            f"terms=[{listed(self.terms)}], {len(self.covariates):,} covariate columns)"
        )

    @property
    def controls(self) -> tuple[int, ...]:
        """The columns of x that stand for the absorbed units, which only intercepts read."""
        return tuple(range(len(self.encoder.covariates.features), len(self.covariates)))

    def take(self, rows: np.ndarray) -> "Dataset":
        """Select or resample rows. Weights are rescaled and clusters renumbered."""
        rows = np.arange(len(self.y))[rows]
        taken: dict[str, Any] = {
            name: array.T.take(rows, axis=1).T if name == "x" else array[rows]
            for name, array in self._arrays().items()
        }
        if self.weights is not None:
            taken["weights"] = rescale_weights(taken["weights"])
        for name in taken.keys() & {"cluster", "second_cluster"}:
            taken[name] = pd.factorize(taken[name])[0]
        taken["attributes"] = {name: values[rows] for name, values in self.attributes.items()}
        return replace(self, **taken, index=self.index[rows], columns=self.columns.iloc[rows])

    def align(self, values: Any, name: str) -> np.ndarray:
        """Give a value for each kept row, from a column's name or values for input or kept rows."""
        if isinstance(values, str):
            if values not in self.columns:
                raise ValueError(
                    f"{name}: {unknown_column(values, list(self.columns))} A fit keeps only its "
                    f"treatments and covariates; for another column pass data[{values!r}]."
                )
            return self.columns[values].to_numpy(copy=True)
        table = vector_table(values, name)
        rows = self._rows_of(table.length, table.labels, name)
        column = {name: as_column(table.column(name), name)[rows]}
        if gaps := find_gaps(column):
            raise ValueError(f"{describe_gaps(gaps, column, self.index)}. Fill those values.")
        return np.asarray(column[name])

    def _rows_of(self, length: int, labels: pd.Index | None, name: str) -> np.ndarray:
        count = len(self.y)
        # Long choice data is indexed by case, so its input rows' labels are not known.
        unchecked = labels is None or "case" in self.encoder.roles
        if length == self.n_input and (
            unchecked or (labels is not None and labels[self.kept].equals(self.index))
        ):
            return self.kept
        if length == count and (labels is None or labels.equals(self.index)):
            return np.arange(count)
        if length in (count, self.n_input):
            raise ValueError(
                f"The index of {name} differs from the fitted data's, so their rows may not "
                "correspond. Reindex it to match, or pass .to_numpy() to pair by position."
            )
        kept = "" if count == self.n_input else f" or for each of the {count:,} kept"
        raise ValueError(
            f"{name} has {length:,} values; it needs one for each of the {self.n_input:,} input "
            f"rows{kept}."
        )

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _ARRAYS if getattr(self, name) is not None}
