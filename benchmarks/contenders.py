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


def _doubleml(y, t, x, family, tuned=False):
    """The interactive model for a binary treatment, and the partially linear one otherwise."""
    from doubleml import DoubleMLData, DoubleMLIRM, DoubleMLPLR
    from lightgbm import LGBMClassifier, LGBMRegressor

    if family != "normal":
        raise ValueError(f"DoubleML has no model for the family {family!r}.")
    with _quiet():
        data = DoubleMLData.from_arrays(x, y, t)
        # With n_jobs=0, LightGBM takes as many threads as OpenMP allows, as torch does.
        regressor, classifier = (
            kind(verbose=-1, n_jobs=0) for kind in (LGBMRegressor, LGBMClassifier)
        )
        binary = np.isin(t, (0, 1)).all()
        learners = [regressor, classifier if binary else regressor]
        if tuned:
            learners[0] = _tuned(learners[0], np.column_stack([x, t]) if binary else x, y)
            learners[1] = _tuned(learners[1], x, t)
        model = (DoubleMLIRM if binary else DoubleMLPLR)(data, *learners)
        model.fit()
    return model.coef[0], model.se[0]


def _tuned(learner, x, y):
    """With the size of trees and their number that predict best in 3-fold cross-validation."""
    from sklearn.base import clone, is_classifier
    from sklearn.model_selection import GridSearchCV

    grid = {"num_leaves": [3, 8, 24], "n_estimators": [40, 120, 360], "learning_rate": [0.05]}
    loss = "neg_log_loss" if is_classifier(learner) else "neg_mean_squared_error"
    search = GridSearchCV(learner, grid, scoring=loss, cv=3, refit=False).fit(x, y)
    return clone(learner).set_params(**search.best_params_)


def bcf_effects(y, t, x, seed):
    """Draws of the rows' effects, (n, 300), from stochtree's BCF after 10 warm-start draws."""
    from stochtree import BCFModel

    model, general = BCFModel(), {"random_seed": seed, "num_threads": 1}
    model.sample(x, t, y, num_gfr=10, num_mcmc=300, general_params=general)
    return model.tau_hat_train.reshape(len(y), -1)


def causal_forest(y, t, x, seed):
    """EconML's CausalForestDML, fitted at its defaults on one core."""
    from econml.dml import CausalForestDML

    with _quiet():
        return CausalForestDML(discrete_treatment=True, n_jobs=1, random_state=seed).fit(y, t, X=x)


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
    "DoubleML, tuned LightGBM": partial(_doubleml, tuned=True),
}
