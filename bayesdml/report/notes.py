"""What a reader has to know beside the numbers, worst first, and the method's details apart."""

from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from bayesdml._util.runtime import isolated
from bayesdml._util.wording import listed
from bayesdml.debias import Answer, Debiased
from bayesdml.debias.sampling import simultaneous_critical_value
from bayesdml.estimation import Estimator
from bayesdml.families import Loss

# Past these, a reader of the posterior row would conclude something else. Smaller gaps are common,
# since the two rows weigh the same noise differently.
_SHIFT, _NARROW = 1.5, 0.6
# A row that moves an estimate by so many standard errors is half of its variance.
_DOMINANT_ROW = 0.7


class Gravity(IntEnum):
    """The order in which notes are printed."""

    UNANSWERED = auto()
    DOUBTFUL = auto()
    POSTERIOR = auto()  # only the plain posterior's rows are in doubt
    MODEL = auto()
    READING = auto()


@dataclass(frozen=True)
class Note:
    gravity: Gravity
    text: str


def about_fit(estimator: Estimator) -> list[str]:
    return [note.text for note in fit_warnings(estimator)]


def about_rows(estimator: Estimator, average: Debiased) -> list[str]:
    """For an analysis of the rows' debiased scores, whose mean is `average`."""
    found = sorted([*_findings(average), *fit_warnings(estimator)], key=lambda note: note.gravity)
    return [note.text for note in found if note.gravity is not Gravity.POSTERIOR]


def fit_warnings(estimator: Estimator) -> list[Note]:
    with isolated():
        separation = estimator.debiaser.separation
    data, posterior = estimator.problem.data, estimator.posterior
    found = [Note(Gravity.DOUBTFUL, separation.description)] if separation else []
    if estimator.staggered:
        found.append(
            Note(Gravity.DOUBTFUL, f"The slope is no average effect. {estimator.staggered}")
        )
    if not posterior.converged:
        found.append(Note(Gravity.DOUBTFUL, posterior.note))
    found += [Note(Gravity.MODEL, text) for text in estimator.notes]
    if data.trials is not None and np.ptp(data.trials) > 0:
        text = (
            "Rows have unequal trials, and targets average over the rows. To average over the "
            "trials, use targets.per_trial."
        )
        found.append(Note(Gravity.READING, text))
    return [*found, *(Note(Gravity.READING, text) for text in data.notes)]


def about_answer(estimator: Estimator, answer: Answer) -> list[Note]:
    shares = bool(estimator.problem.data.alternatives)
    # A target's own notes say which of its groups or terms it left out, or how to read it.
    own = [
        Note(
            Gravity.UNANSWERED if text.startswith(("Not answered", "Left out")) else Gravity.MODEL,
            text,
        )
        for text in answer.estimand.notes
    ]
    return [
        *_findings(answer.debiased),
        *_disagreement(answer),
        *own,
        *_best_combination(answer, shares),
    ]


def _findings(debiased: Debiased) -> list[Note]:
    checks = {finding.message: finding.check for finding in debiased.diagnostics.findings}
    # A floor on Λ matters only where it leaves the target uncorrected, which 'overlap' reports.
    quiet = {"regularised"}
    if abs(debiased.diagnostics.influential[0].shift) < _DOMINANT_ROW:
        quiet.add("influence")
    return [
        Note(Gravity.DOUBTFUL if text in checks else Gravity.UNANSWERED, text)
        for text in debiased.notes
        if checks.get(text) not in quiet
    ]


def about_method(estimator: Estimator) -> list[str]:
    """For the summary: why the posterior is not the textbook one, and where Λ comes from."""
    data, likelihood = estimator.problem.data, estimator.problem.likelihood
    kind = "loss" if isinstance(likelihood.family, Loss) else "quasi-likelihood"
    reasons = {
        f"the {kind} '{likelihood.family.name}'": likelihood.quasi,
        "the sampling weights": data.weights is not None,
        "the clusters": data.cluster is not None,
        "the absorbed effects": data.units is not None,
    }
    notes = []
    if estimator.posterior.calibrated:
        which = " and ".join(reason for reason, holds in reasons.items() if holds)
        notes.append(
            f"The posterior's width is calibrated for {which}: its draws are rescaled to the "
            "sandwich covariance."
        )
    if estimator.problem.absorbed is not None:
        notes.append("The intercept is that of an average unit, and its interval means little.")
    elif data.cluster is not None:
        notes.append(
            "The model has no cluster effects, and its likelihood treats rows as independent. "
            f"The {data.cluster.max() + 1:,} clusters enter the plain posterior only through that "
            "rescaling and through bootstrap weights that keep them whole."
        )
    if estimator.problem.wiring.varying:
        source = "stated" if estimator.known_treatment else "learnt"
        extra = "" if likelihood.theta_free_hessian else ", and from the fitted θ"
        notes.append(f"For debiasing, Λ is built from the treatment's {source} law{extra}.")
    return notes


def _disagreement(answer: Answer) -> list[Note]:
    debiased, draws = answer.debiased, answer.posterior
    # A term that is known exactly differs only by rounding.
    live = np.isfinite(debiased.errors) & (debiased.errors > 1e-9 * np.abs(debiased.values))
    se = np.where(live, debiased.errors, np.nan)
    gaps, ratios = np.abs(draws.mean(0) - debiased.values) / se, draws.std(0, ddof=1) / se
    shifted, narrow = gaps > _SHIFT, ratios < _NARROW
    how = []
    if shifted.any():
        most = "up to " * int(shifted.sum() > 1)
        how.append(f"is off by {most}{gaps[shifted].max():.1f} standard errors")
    if narrow.any():
        least = "down to" if narrow.sum() > 1 else "only"
        how.append(f"is {least} {ratios[narrow].min():.0%} as wide")
    terms = listed(np.array(debiased.terms)[shifted | narrow], 4)
    text = f"For {terms}, the plain posterior {' and '.join(how)}. Quote the debiased interval."
    return [Note(Gravity.POSTERIOR, text)] if how else []


def _best_combination(answer: Answer, shares: bool) -> list[Note]:
    """The highest of all, and those that a band on the differences cannot tell from it."""
    estimand, debiased = answer.estimand, answer.debiased
    if estimand.name != "combinations" or estimand.finish is not None or shares:
        return []
    live = debiased.answered
    names = ["none", *np.array(debiased.terms)[live].tolist()]
    values = np.pad(debiased.values[live], (1, 0))
    covariance = np.pad(debiased.covariance_matrix[np.ix_(live, live)], (1, 0))
    best = int(values.argmax())
    contrasts = np.eye(len(values))[best] - np.eye(len(values))
    covariance = contrasts @ covariance @ contrasts.T
    reach = simultaneous_critical_value(covariance, debiased.freedom, debiased.level)
    close = contrasts @ values < reach * np.sqrt(covariance.diagonal().clip(0))
    rivals = [names[k] for k in np.argsort(-values) if close[k] and k != best]
    text = f"The highest is {names[best]!r}" + ", which was never run" * (
        names[best] in estimand.extrapolated
    )
    text += f"; the data cannot tell it from {listed(rivals, 4)}." if rivals else ", clearly."
    return [Note(Gravity.MODEL, text)]
