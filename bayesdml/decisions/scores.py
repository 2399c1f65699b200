"""One effect, row by row: its debiased score, and its value out of fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml._util.wording import listed
from bayesdml.core.problem import Problem
from bayesdml.debias import Debiased
from bayesdml.estimand import Estimand, State
from bayesdml.estimation import Estimator
from bayesdml.nuisance import Nuisances
from bayesdml.targets import Wanted, as_target
from bayesdml.targets.projections import row_average
from bayesdml.targets.question import Context


@dataclass(frozen=True, eq=False)
class RowEffect:
    """An `estimand` of one term.

    Attributes:
        fitted: Each row's out-of-fold effect less its fold's mean, (n,). A fold's mean moves
            against the fold's own noise, which would look like heterogeneity of the wrong sign.
        constant: The model holds the effect constant.
    """

    model: Estimator
    estimand: Estimand
    average: Debiased
    fitted: np.ndarray
    constant: bool

    @property
    def psi(self) -> np.ndarray:
        return self.average.influence[:, 0]

    @property
    def title(self) -> str:
        return f"'{self.estimand.name}' of {self.estimand.terms[0]}"


def row_effect(estimator: Estimator, wanted: Wanted, term: str | None, user: str) -> RowEffect:
    target = as_target(wanted)
    model = estimator.answering(target, by_row=True)
    problem, fitted = model.problem, context_of(model)
    if not problem.wiring.varying:
        raise ValueError("Every coefficient of this fit is constant. Add covariates after a '|'.")
    whole = row_average(fitted, target, user)
    if term not in whole.terms and (term is not None or len(whole.terms) > 1):
        raise ValueError(
            f"'{user}' is about one term of '{whole.name}': pass term= with one of "
            f"{listed(whole.terms, 20)}."
        )
    at = 0 if term is None else whole.terms.index(term)
    if whole.guards:
        model.debiaser(whole, 0.95, "population")
    one = replace(
        whole,
        terms=whole.terms[at : at + 1],
        moments=lambda state: whole.moments(state)[..., at : at + 1],
        grid=None,
        guards=(),
    )
    values = np.mean([_within_folds(problem, split, one) for split in model.splits], axis=0)
    average = model.debiaser(one, 0.95, "population")[0]
    return RowEffect(model, one, average, values, bool(fitted.constant_terms(one)))


def context_of(model: Estimator) -> Context:
    split, problem = model.splits[0], model.problem
    state = State(problem, split.phi, problem.rows, slice(0, problem.n))
    return Context(state, split.curvature.inverse if split.curvature else None)


@torch.no_grad()
def given_covariates(
    problem: Problem, split: Nuisances, function: Callable[[State], Tensor], reads_t: bool = True
) -> np.ndarray:
    """E[function | X] out of fold, (n, M), over the treatment's law if it `reads_t`."""
    law, parts = split.law if reads_t else None, []
    for part in chunks(problem.n, split.phi.shape[1] * (law.size if law else 1)):
        if law is None:
            parts.append(function(State(problem, split.phi[part], problem.rows.take(part), part)))
        else:
            nodes, mass = law.nodes(problem.rows, part)
            state = State(problem, split.phi[part].expand(law.size, -1, -1), nodes, part)
            parts.append((function(state) * mass[..., None]).sum(0))
    return torch.cat(parts).cpu().numpy()


def _within_folds(problem: Problem, split: Nuisances, estimand: Estimand) -> np.ndarray:
    reads_t = estimand.uses_treatment or bool(problem.data.instruments)
    values = given_covariates(problem, split, estimand.moments, reads_t)[:, 0]
    fold = split.fold.cpu().numpy()
    centred = values - (np.bincount(fold, values) / np.bincount(fold))[fold]
    # A derivative by differences is right to about nine digits.
    return np.where(np.abs(centred) > 1e-7 * np.abs(values), centred, 0.0)
