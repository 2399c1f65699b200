"""Assemble a Sample, with its oracle, from the parts of η = α(X) + β(X)·T."""

import numpy as np

from bayesdml.study import Estimate, Sample
from benchmarks.designs import oracle


def index_sample(x, treatment, alpha, slopes, truth, draw, criterion):
    """`draw` maps η to outcomes. `x` is an array, or a frame to be fitted by formula.

    For several treatments, or a named one, `slopes` and `truth` are dicts by term.
    """
    if not isinstance(slopes, dict):
        slopes, truth = {"t": slopes}, {"t": truth}
    theta = np.column_stack([alpha, *slopes.values()])
    y = draw(alpha + (theta[:, 1:] * treatment.observed).sum(axis=1)).astype(float)
    if isinstance(x, np.ndarray):
        data = {"y": y, "t": treatment.observed[:, 0], "x": x}
    else:
        frame = x.assign(y=y, **dict(zip(slopes, treatment.observed.T, strict=True)))
        data = {"formula": f"y ~ {' + '.join(slopes)} | .", "data": frame}

    keys = {term: "slope" if len(slopes) == 1 else ("slope", term) for term in slopes}
    psi = oracle.influence(criterion, y, treatment, theta)
    estimates = {
        key: Estimate(float(column.mean()), float(column.std(ddof=1) / np.sqrt(len(y))))
        for key, column in zip(keys.values(), psi.T, strict=True)
    }
    return Sample(
        arguments={**data, "family": criterion.family},
        truth={keys[term]: float(value) for term, value in truth.items()},
        reference={"oracle": estimates},
        effects=slopes,
    )
