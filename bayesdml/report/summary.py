"""What a fit is, and the posterior of its mean θ and its globals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml._util.display import Page
from bayesdml._util.table import Tabular
from bayesdml._util.wording import counted, listed
from bayesdml.analysis.idata import arviz, parameters
from bayesdml.analysis.terms import main_terms
from bayesdml.core.settings import check_level
from bayesdml.estimation import Estimator
from bayesdml.report import notes

_MAX_R_HAT, _MIN_ESS = 1.01, 400


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Tabular):
    """The posterior of θ's mean over the fitted rows, and of the globals; then θ's main terms."""

    title: str
    _table: pd.DataFrame
    notes: tuple[str, ...]
    _terms: pd.DataFrame

    @property
    def terms(self) -> pd.DataFrame:
        """How each parameter follows the covariates, in words; `size` is a term's sd over rows."""
        return self._terms.copy()

    def to_frame(self) -> pd.DataFrame:
        """Columns parameter, kind, mean, sd, lower and upper; NUTS adds R-hat and ESS."""
        return self._table.copy()

    def _page(self) -> Page:
        return Page(
            self.title, [self._table, self._terms][: 1 + bool(len(self._terms))], self.notes
        )


def headline(estimator: Estimator) -> str:
    problem = estimator.problem
    return (
        f"{problem.data.outcome}: {problem.likelihood.family.name}, "
        f"{estimator.posterior.sampler}, {counted(problem.n, 'row')}"
    )


def describe(estimator: Estimator) -> Page:
    """A fit's own printed form."""
    problem, settings = estimator.problem, estimator.settings
    data, likelihood = problem.data, problem.likelihood
    fixed = [f"{name} = {value:g}" for name, value in _fixed(estimator).items()]
    facts = {
        "θ terms": listed(likelihood.terms, 6),
        "covariates": listed(data.covariates, 6) or "none: constant coefficients",
        "globals": listed(each.name for each in likelihood.globals),
        "fixed": ", ".join(fixed),
        "cross-fitting": f"{settings.folds} folds, {counted(settings.repeats, 'split')}"
        if problem.wiring.varying
        else "",
        "posterior": estimator.posterior.note if estimator.posterior.converged else "see below",
    }
    table = pd.DataFrame([fact for fact in facts.items() if fact[1]], columns=["part", "value"])
    return Page(f"Fit of {headline(estimator)}", [table], notes.about_fit(estimator))


def summarise(estimator: Estimator, level: float) -> Summary:
    """See `Fit.summary`."""
    check_level(level)
    problem, posterior = estimator.problem, estimator.posterior
    likelihood, fixed = problem.likelihood, _fixed(estimator)
    variables = parameters(problem, posterior.draws).values()
    draws = np.concatenate([np.atleast_3d(values) for _, values in variables], -1)
    flat = draws.reshape(-1, len(likelihood.names))
    lower, upper = np.quantile(flat, [(1 - level) / 2, (1 + level) / 2], axis=0)
    free = np.array([name not in fixed for name in likelihood.names])
    table = pd.DataFrame(
        {
            "parameter": likelihood.names,
            "kind": [_kind(estimator, p) for p in range(len(free))],
            "mean": flat.mean(0),
            "sd": flat.std(0, ddof=1) * free,
            "lower": lower,
            "upper": upper,
        }
    )
    found = [posterior.note]
    if posterior.sample_stats:
        table = table.join(_mixing(draws, np.flatnonzero(free)))
        found += _mixing_notes(table)
    if posterior.temperature > 1 and not posterior.calibrated:
        found.append(
            f"The outcome is overdispersed: it varies {posterior.temperature:.1f} times as much as "
            f"'{likelihood.family.name}' allows, so the log-likelihood is divided by that."
        )
    found += [*notes.about_fit(estimator), *notes.about_method(estimator)]
    found += [f"{name} is fixed at {value:g}." for name, value in fixed.items()]
    if problem.wiring.varying:
        found.append(
            "These are credible intervals for means over the fitted rows. For the population's "
            "means, and the debiased intervals to quote, use compare()."
        )
    title = f"{headline(estimator)}; posterior with {100 * level:g}% intervals"
    return Summary(title, table, tuple(dict.fromkeys(found)), main_terms(estimator))


def _fixed(estimator: Estimator) -> dict[str, float]:
    likelihood = estimator.problem.likelihood
    terms = {likelihood.terms[p]: value for p, value in estimator.problem.wiring.fixed.items()}
    return {**terms, **likelihood.model.fixed}


def _kind(estimator: Estimator, position: int) -> str:
    wiring = estimator.problem.wiring
    if position in wiring.fixed:
        return "fixed"
    if position < len(estimator.problem.likelihood.terms):
        return "mean over rows" if position in wiring.varying else "constant"
    return "typical value" if position in wiring.varying else "global"


def _mixing(draws: np.ndarray, positions: np.ndarray) -> pd.DataFrame:
    az = arviz()
    rows = [
        {
            # R-hat compares chains.
            "r_hat": float(az.rhat(draws[..., p])) if len(draws) > 1 else np.nan,
            "ess_bulk": float(az.ess(draws[..., p], method="bulk")),
            "ess_tail": float(az.ess(draws[..., p], method="tail", prob=(0.05, 0.95))),
        }
        for p in positions
    ]
    return pd.DataFrame(rows, positions)


def _mixing_notes(table: pd.DataFrame) -> list[str]:
    poor = (table["r_hat"] > _MAX_R_HAT) | (table[["ess_bulk", "ess_tail"]] < _MIN_ESS).any(axis=1)
    if not poor.any():
        return []
    return [
        f"R-hat is above {_MAX_R_HAT} or the effective sample size is below {_MIN_ESS} for "
        f"{listed(table['parameter'][poor])}. Raise draws=."
    ]
