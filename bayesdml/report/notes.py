"""What a reader has to know beside the numbers."""

import numpy as np

from bayesdml._util.runtime import isolated
from bayesdml._util.wording import listed
from bayesdml.debias import Answer
from bayesdml.estimation import Estimator
from bayesdml.families import Loss

# Past these, the posterior's 95% interval would cover under about 87% of the time.
_SHIFT, _NARROW = 0.75, 0.78


def calibration(estimator: Estimator) -> list[str]:
    """Why the posterior is not the textbook one."""
    data, likelihood = estimator.problem.data, estimator.problem.likelihood
    kind = "loss" if isinstance(likelihood.family, Loss) else "quasi-likelihood"
    reasons = {
        f"the {kind} '{likelihood.family.name}'": likelihood.quasi,
        "the sampling weights": data.weights is not None,
        "the clusters": data.cluster is not None,
    }
    notes = []
    if estimator.posterior.calibrated:
        which = " and ".join(reason for reason, holds in reasons.items() if holds)
        notes.append(
            f"The posterior's width is calibrated for {which}: its draws are rescaled to the "
            "sandwich covariance."
        )
    if data.cluster is not None:
        notes.append(
            "The model has no cluster effects, and its likelihood treats rows as independent. "
            f"The {data.cluster.max() + 1:,} clusters enter the plain posterior only through that "
            "rescaling and through bootstrap weights that keep them whole."
        )
    return notes


def about_fit(estimator: Estimator) -> list[str]:
    failure = [] if estimator.posterior.converged else [estimator.posterior.note]
    with isolated():
        separation = estimator.debiaser.separation
    found = [*([separation.description] if separation else []), *estimator.notes]
    data = estimator.problem.data
    if data.trials is not None and np.ptp(data.trials) > 0:
        found.append(
            "Rows have unequal trials, and targets average over the rows. To average over the "
            "trials, use targets.per_trial."
        )
    return [*failure, *found, *calibration(estimator), *data.notes]


def about_answer(answer: Answer) -> list[str]:
    estimand = answer.estimand
    return [*_disagreement(answer), *answer.debiased.notes, *estimand.notes]


def disagreeing(answer: Answer) -> tuple[np.ndarray, np.ndarray]:
    """By term: the plain posterior is off-centre; it is too narrow."""
    debiased, draws = answer.debiased, answer.posterior
    se = debiased.errors
    shifted = np.abs(draws.mean(0) - debiased.values) > _SHIFT * se
    # A term that is known exactly differs only by rounding.
    live = debiased.answered & np.isfinite(se) & (se > 1e-9 * np.abs(debiased.values))
    return shifted & live, (draws.std(0, ddof=1) < _NARROW * se) & live


def _disagreement(answer: Answer) -> list[str]:
    shifted, narrow = disagreeing(answer)
    if not (flagged := shifted | narrow).any():
        return []
    debiased, draws = answer.debiased, answer.posterior
    how = []
    if shifted.any():
        gaps = np.abs(draws.mean(0) - debiased.values)[shifted] / debiased.errors[shifted]
        most = "up to " * int(shifted.sum() > 1)
        how.append(f"is off by {most}{gaps.max():.1f} standard errors")
    if narrow.any():
        ratios = draws.std(0, ddof=1)[narrow] / debiased.errors[narrow]
        how.append(f"is {'down to' if narrow.sum() > 1 else 'only'} {ratios.min():.0%} as wide")
    terms = listed(np.array(debiased.terms)[flagged], 4)
    return [
        f"The plain posterior and the debiased interval disagree on {terms}: the posterior "
        f"{' and '.join(how)}. Quote the debiased interval."
    ]
