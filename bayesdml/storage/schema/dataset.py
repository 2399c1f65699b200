"""Schema of the training data."""

import numpy as np
import pandas as pd

from bayesdml.data import Dataset
from bayesdml.data.quantity import Quantity
from bayesdml.storage.schema.encoder import Functions, pack_encoder, unpack_encoder
from bayesdml.storage.schema.values import pack_index, pack_values, unpack_index, unpack_values
from bayesdml.storage.tree import Tree


def pack_dataset(data: Dataset) -> Tree:
    in_x, quantity = data.encoder.covariates.plain_columns(), data.quantity
    return {
        "outcome": data.outcome,
        "terms": data.terms,
        "y": data.y,
        "t": data.t,
        "x": data.x.T,
        "weights": data.weights,
        "offset": data.offset,
        "trials": data.trials,
        "censored": data.censored,
        "cluster": data.cluster,
        "second_cluster": data.second_cluster,
        "units": data.units,
        "available": data.available,
        "kept": data.kept,
        "input_rows": data.n_input,
        "index": pack_index(data.index),
        "columns": [
            (name, {"x": in_x[name]})
            if name in in_x and column.dtype.kind == "f"
            else (name, pack_values(pd.Index(column)))
            for name, column in data.columns.items()
        ],
        "factors": list(data.factors.items()),
        "linked": data.linked,
        "main_inputs": data.main_inputs,
        "varying": list(data.varying.items()),
        "sources": list(data.sources.items()),
        "notes": data.notes,
        "encoder": pack_encoder(data.encoder),
        "quantity": quantity
        and {
            "name": quantity.name,
            "kind": quantity.kind,
            "line": (quantity.slope, quantity.a, quantity.b),
        },
        "z": data.z,
        "instruments": data.instruments,
        "endogenous": data.endogenous,
        "attributes": list(data.attributes.items()),
    }


def unpack_dataset(saved: Tree, functions: Functions) -> Dataset:
    """`functions` are the user's own that the formula calls, by name."""
    encoder, index = unpack_encoder(saved["encoder"], functions), unpack_index(saved["index"])
    quantity = saved["quantity"]
    x = np.array(saved["x"]).T
    x.flags.writeable = False
    if any(len(values) != len(index) for values in (x, saved["y"], saved["t"], saved["kept"])):
        raise IndexError("its arrays have unequal lengths")
    columns = {
        name: x[:, column["x"]] if "x" in column else unpack_values(column)
        for name, column in saved["columns"]
    }

    def groups(key: str) -> dict[str, tuple[int, ...]]:
        return {name: tuple(positions) for name, positions in saved[key]}

    return Dataset(
        y=saved["y"],
        t=saved["t"],
        x=x,
        outcome=saved["outcome"],
        terms=tuple(saved["terms"]),
        covariates=encoder.covariate_names,
        factors=groups("factors"),
        linked=tuple(map(tuple, saved["linked"])),
        main_inputs=tuple(saved["main_inputs"]),
        varying=groups("varying"),
        weights=saved["weights"],
        offset=saved["offset"],
        trials=saved["trials"],
        censored=saved["censored"],
        cluster=saved["cluster"],
        second_cluster=saved.get("second_cluster"),
        units=saved.get("units"),
        available=saved["available"],
        alternatives=encoder.alternatives,
        index=index,
        kept=saved["kept"],
        n_input=saved["input_rows"],
        columns=pd.DataFrame(columns, index=index, copy=False),
        sources=groups("sources"),
        notes=tuple(saved["notes"]),
        encoder=encoder,
        quantity=quantity and Quantity(quantity["name"], quantity["kind"], *quantity["line"]),
        z=saved["z"],
        instruments=tuple(saved["instruments"]),
        endogenous=tuple(saved["endogenous"]),
        attributes=dict(saved["attributes"]),
    )
