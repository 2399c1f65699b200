"""One view of every container a user may pass: frames, mappings, arrays, lists and tensors."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from bayesdml._util.wording import counted, listed, unknown_column


@dataclass(frozen=True)
class Table:
    """Named columns, converted only when asked for. They may share the caller's memory."""

    names: tuple[str, ...]
    fetch: Callable[[str], Any]
    length: int
    labels: pd.Index | None = None  # only pandas objects bring row labels

    def __post_init__(self) -> None:
        repeated = [name for name, count in Counter(self.names).items() if count > 1]
        if repeated:
            raise ValueError(
                f"Duplicate column names: {listed(repeated)}. Give each column its own name."
            )

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self.length) if self.labels is None else self.labels

    def column(self, name: str) -> Any:
        if name not in self.names:
            raise ValueError(unknown_column(name, self.names))
        return self.fetch(name)


def is_frame(data: Any) -> bool:
    return isinstance(data, Mapping) or nw.dependencies.is_into_dataframe(data)


def frame_table(data: Any, argument: str = "data") -> Table:
    if isinstance(data, pd.DataFrame):
        names = tuple(map(str, data.columns))
        return Table(names, lambda name: data.iloc[:, names.index(name)], len(data), data.index)
    if isinstance(data, Mapping):
        return join({str(key): vector_table(values, str(key)) for key, values in data.items()})
    if not is_frame(data):
        raise TypeError(
            f"{argument} must be a pandas, polars or Arrow table or a dict of columns; got "
            f"{type(data).__name__}. Read a file or collect a lazy frame first, and pass arrays "
            "as y=, t= and x=."
        )
    frame = nw.from_native(data, eager_only=True)
    return Table(tuple(frame.columns), lambda name: _from_narwhals(frame[name]), len(frame))


def as_array(values: Any, name: str) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor, perhaps on a GPU or in a dtype NumPy lacks
        values = values.detach().cpu()
        values = (values.double() if values.is_floating_point() else values).numpy()
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray().")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {name} have unequal lengths.") from error
    # NumPy turns a list that mixes numbers and text into text throughout.
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array


def array_table(values: Any, stem: str, names: Sequence[str] | None = None) -> Table:
    """Columns of a vector, matrix or frame. Those without names get `names`, or stem0, stem1..."""
    labels = values.index if isinstance(values, pd.Series | pd.DataFrame) else None
    if isinstance(values, pd.DataFrame) and isinstance(values.columns, pd.RangeIndex):
        columns = [values[position] for position in values.columns]
    elif is_frame(values):
        return frame_table(values, stem)
    elif nw.dependencies.is_into_series(values):
        series = nw.from_native(values, series_only=True)
        columns = [values if labels is not None else _from_narwhals(series)]
        if names is None and isinstance(series.name, str) and series.name:
            names = [series.name]
    elif isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        columns = [values]
    else:
        array = as_array(values, stem)
        if array.ndim not in (1, 2):
            arrived = f"shape {array.shape}" if array.ndim else f"a single {type(values).__name__}"
            raise ValueError(f"{stem} must have shape (rows,) or (rows, columns); got {arrived}.")
        columns = [array] if array.ndim == 1 else list(array.T)
    if names is None:
        names = default_names(stem, len(columns))
    if len(names) != len(columns):
        raise ValueError(
            f"{stem} has {counted(len(columns), 'column')}; expected {len(names)}: {listed(names)}."
        )
    by_name = dict(zip(names, columns, strict=True))
    length = len(columns[0]) if columns else len(values)
    return Table(tuple(names), by_name.__getitem__, length, labels)


def default_names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 and stem != "x" else [f"{stem}{i}" for i in range(count)]


def vector_table(values: Any, name: str) -> Table:
    table = array_table(values, name)
    if len(table.names) != 1:
        raise ValueError(f"{name} must be one column; got {len(table.names):,}.")
    return Table((name,), lambda _: table.fetch(table.names[0]), table.length, table.labels)


def join(tables: Mapping[str, Table]) -> Table:
    """Put tables side by side, keyed by the argument each came from. Rows are never realigned."""
    if len({table.length for table in tables.values()}) > 1:
        lengths = ", ".join(f"{key} has {table.length:,}" for key, table in tables.items())
        raise ValueError(f"Unequal lengths: {lengths}. Each needs one value a row.")
    labelled = [(key, table.labels) for key, table in tables.items() if table.labels is not None]
    for key, labels in labelled[1:]:
        if not labels.equals(labelled[0][1]):
            raise ValueError(
                f"The index of {key} differs from the index of {labelled[0][0]}, so their rows may "
                "not correspond. Reindex one to match, or pass .to_numpy() to pair by position."
            )
    owners = {name: table for table in tables.values() for name in table.names}
    return Table(
        names=tuple(name for table in tables.values() for name in table.names),
        fetch=lambda name: owners[name].fetch(name),
        length=max((table.length for table in tables.values()), default=0),
        labels=labelled[0][1] if labelled else None,
    )


def _from_narwhals(series: Any) -> Any:
    if isinstance(series.dtype, nw.Enum):
        return pd.Categorical(series.to_list(), categories=series.dtype.categories)
    if isinstance(series.dtype, nw.Categorical):
        native = series.to_native()
        if getattr(getattr(native, "type", None), "ordered", False):  # an Arrow dictionary
            return native.to_pandas().array
        return pd.Categorical(series.to_list())
    if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone:
        instants = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(instants, tz="UTC").tz_convert(series.dtype.time_zone).array
    if series.dtype.is_integer() and series.null_count():  # NumPy would round them to floats
        return np.array(series.to_list(), dtype=object)
    return series.to_numpy()
