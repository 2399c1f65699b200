"""A peer's learner, tuned by cross-validation."""

from itertools import product

import numpy as np


def tuned(x, y):
    """Boosted trees or a penalised line, whichever predicts y best; a classifier for a 0/1 y."""
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn.linear_model import LassoCV, LogisticRegression
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    binary = len(np.unique(y)) == 2
    trees, quiet = LGBMClassifier if binary else LGBMRegressor, {"verbose": -1, "n_jobs": 1}
    grid = product([3, 8], [(60, 0.05), (200, 0.05)])
    candidates = [
        trees(num_leaves=a, n_estimators=n, learning_rate=r, **quiet) for a, (n, r) in grid
    ]
    lines = [LassoCV()]
    if binary:
        lines = [LogisticRegression(C=c, l1_ratio=1, solver="liblinear") for c in (0.02, 0.1, 1)]
    candidates += [make_pipeline(StandardScaler(), line) for line in lines]
    folds = KFold(3, shuffle=True, random_state=0)
    scoring = "neg_log_loss" if binary else "neg_mean_squared_error"
    return max(candidates, key=lambda c: cross_val_score(c, x, y, cv=folds, scoring=scoring).mean())
