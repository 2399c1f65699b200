"""Each method as a function from (y, t, x, family) to the average slope and its standard error.

Imports are inside the functions, so that a process holds only the library that it measures.
"""

import contextlib
import io
import warnings
from functools import partial

import numpy as np


def _bayesdml(y, t, x, family):
    import bayesdml as bd

    table = bd.fit(y=y, t=t, x=x, family=family, progress=False).compare("slope").to_frame()
    row = table.set_index("method").loc["debiased"]
    return row["estimate"], row["se"]


def _deep_inference(y, t, x, family, **settings):
    from deep_inference import structural_dml

    with _quiet():
        result = structural_dml(
            y, t, x, family={"normal": "linear"}.get(family, family), **settings
        )
    return result.mu_hat, result.se


def _doubleml(y, t, x, family):
    """The interactive model for a binary treatment, and the partially linear one otherwise."""
    from doubleml import DoubleMLData, DoubleMLIRM, DoubleMLPLR
    from lightgbm import LGBMClassifier, LGBMRegressor

    if family != "normal":
        raise ValueError(f"DoubleML has no model for the family {family!r}.")
    with _quiet():
        data = DoubleMLData.from_arrays(x, y, t)
        if np.isin(t, (0, 1)).all():
            model = DoubleMLIRM(data, LGBMRegressor(verbose=-1), LGBMClassifier(verbose=-1))
        else:
            model = DoubleMLPLR(data, LGBMRegressor(verbose=-1), LGBMRegressor(verbose=-1))
        model.fit()
    return model.coef[0], model.se[0]


@contextlib.contextmanager
def _quiet():
    """Keep a peer's progress bars and advice out of the tables."""
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        yield


OURS = "bayesdml"
CONTENDERS = {
    OURS: _bayesdml,
    "deep-inference, defaults": _deep_inference,
    "deep-inference, 100 epochs, 50 folds": partial(_deep_inference, epochs=100, n_folds=50),
    "deep-inference, 5 folds": partial(_deep_inference, n_folds=5),
    "DoubleML, LightGBM": _doubleml,
}
