"""The likelihood's information where follow-up depends on the treatment or the covariates.

Rows are put in strata of like risk of censoring, and each stratum has its own Kaplan–Meier law of
censoring times. The risk is a proportional-hazards index, fitted as a Poisson regression on the
pooled cumulative hazard (Breslow 1974).
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bayesdml import families
from bayesdml.core.problem import Problem
from bayesdml.core.training import training_cap
from bayesdml.families import Rows
from bayesdml.network import Activations, Wiring, train

# Hazards within a stratum differ by about this log ratio, while strata stay few and well filled.
_STRATUM_WIDTH, _MAX_STRATA, _LEAST_ROWS = 0.5, 6, 30


@dataclass(frozen=True)
class FollowUp:
    """Censoring's risk is `baseline` (n,) + `slopes` (D,)·t, and `edges` cut it into strata."""

    baseline: Tensor
    slopes: Tensor
    edges: Tensor

    def stratum(self, t: Tensor, part: slice) -> Tensor:
        return torch.bucketize(self.baseline[part] + t @ self.slopes, self.edges)


def learn_follow_up(problem: Problem) -> FollowUp | None:
    """None where one law of censoring times serves every row."""
    rows = problem.rows
    if rows.censored is None or rows.censored.sum() < _LEAST_ROWS or rows.censored.all():
        return None
    times, at = rows.outcome.unique(return_inverse=True)
    at_risk = torch.bincount(at).flip(0).cumsum(0).flip(0)
    hazard = (torch.bincount(at, rows.censored.to(times)) / at_risk).cumsum(0)[at]
    # A row that ended before anyone was censored says nothing about censoring.
    used = (hazard > 0).nonzero()[:, 0]
    used = used[:: -(-len(used) // training_cap(problem.n))]
    counts = Rows(rows.censored.to(times), rows.t, hazard.log()).take(used)
    terms = [f"t{j}" for j in range(rows.t.shape[1])]
    likelihood = families.bind(families.resolve("poisson"), counts, outcome="censored", terms=terms)
    objective = replace(problem.objective.take(used), likelihood=likelihood, rows=counts)
    inputs, wiring = problem.inputs, problem.wiring
    allowed = (tuple(range(len(inputs))), *((),) * len(terms))
    network, _ = train(
        objective,
        Activations(inputs[:, used]),
        Wiring(allowed, wiring.curved, wiring.heavy),
        thorough=False,
    )
    phi = network(inputs)
    edges = _edges(phi[:, 0] + rows.t @ phi[0, 1:])
    return FollowUp(phi[:, 0], phi[0, 1:], edges) if len(edges) else None


def _edges(risk: Tensor) -> Tensor:
    """Evenly spaced cuts, less those that would leave a stratum with few rows."""
    ordered = risk.sort().values
    low, high = float(ordered[len(risk) // 100]), float(ordered[-1 - len(risk) // 100])
    count = min(round((high - low) / _STRATUM_WIDTH), _MAX_STRATA)
    edges, taken = [], 0
    for k in range(1, count):
        edge = low + (high - low) * k / count
        below = int((risk <= edge).sum())
        if min(below - taken, len(risk) - below) >= _LEAST_ROWS:
            edges.append(edge)
            taken = below
    return risk.new_tensor(edges)


@dataclass(frozen=True)
class Information:
    """E[Hessian | T, X] for a problem's rows. `residuals` are those of `Likelihood.residuals`."""

    problem: Problem
    seed: int
    follow_up: FollowUp | None = None
    residuals: Tensor | None = None

    def __call__(self, phi: Tensor, rows: Rows, part: slice) -> Tensor | None:
        """(K, m, P, P) at the rows `part`, where φ or `rows.t` has the leading axis K."""
        likelihood, everyone = self.problem.likelihood, self.problem.rows
        if self.follow_up is None:
            return likelihood.information(phi, rows, self.seed, everyone, self.residuals)
        shape = torch.broadcast_shapes(phi.shape[:-1], rows.t.shape[:-1])
        phi, t = phi.expand(*shape, -1), rows.t.expand(*shape, -1)
        strata, own = (
            self.follow_up.stratum(t, part),
            self.follow_up.stratum(everyone.t, slice(None)),
        )
        found = phi.new_empty(*phi.shape, phi.shape[-1])
        for stratum in strata.unique().tolist():
            at = (strata == stratum).nonzero(as_tuple=True)
            here, alike = everyone.take(part).take(at[-1]).at(t[at]), everyone.take(own == stratum)
            information = likelihood.information(phi[at], here, self.seed, alike, self.residuals)
            if information is None:
                return None
            found[at] = information
        return found
