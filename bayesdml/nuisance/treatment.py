"""Learn the law of T given X on one fold's training rows.

Discrete columns get a chain of logits; each other column a mean, given the discrete ones, and a
variance. The models undersmooth on purpose, by the units in `kept.py`. With absorbed effects, every
column gets a mean given its covariates and its units, and a variance given its covariates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bayesdml.absorption import within
from bayesdml.core.assignment import learning_objective
from bayesdml.core.problem import Problem
from bayesdml.core.training import absorbing, mean_criterion, net_of_units
from bayesdml.families import Rows
from bayesdml.network import (
    Activations,
    Group,
    Network,
    Wiring,
    fit_inputs,
    train,
)
from bayesdml.nuisance.folds import Fold, discrete_columns
from bayesdml.nuisance.kept import Covariates
from bayesdml.nuisance.law import TreatmentLaw, even_nodes, residual_nodes
from bayesdml.nuisance.learners import ThetaModel
from bayesdml.nuisance.within import pools

_MAX_VARIANCE_MODELS = 4
# A step in T then misplaces at most 2% of a row's mass.
_CURVE_NODES = 25
# Up to this many values, a curved effect gives each its own level.
_FEW_VALUES = 6


@dataclass(frozen=True)
class Prediction:
    """One fold's model at its held-out rows: the first three fields of a TreatmentLaw."""

    centres: Tensor
    chances: Tensor
    scale: Tensor

    def take(self, rows: slice) -> "Prediction":
        return Prediction(self.centres[:, rows], self.chances[:, rows], self.scale[rows])


def law_covariates(problem: Problem) -> Covariates:
    """Λ is taken at each row's own exposure, so T's law must be conditional on that too."""
    inputs, curved, heavy = problem.inputs, problem.wiring.curved, problem.wiring.heavy
    for extra in problem.data.offset, problem.data.trials:
        if extra is not None and extra.max() > extra.min():
            mapped = fit_inputs(extra[:, None])
            inputs = torch.cat([inputs, mapped(extra[:, None], problem.device)])
            curved, heavy = curved + mapped.curved, heavy + mapped.heavy
    return Covariates(inputs, curved, heavy)


class NetworkLaw:
    """What all folds share: the treatment's cells, and the inputs to condition on."""

    may_pool = True

    def __init__(self, problem: Problem, curved: bool = False) -> None:
        self.problem, self.curved_effect = problem, curved
        self.objective = learning_objective(problem)
        self.t = problem.rows.t.flatten(1)
        self.discrete, cell = discrete_columns(problem.data, _FEW_VALUES if curved else 2)
        self.pooled = self.may_pool and pools(problem)
        if self.pooled:
            # A unit that never switches has no odds, but it does have a least-squares mean.
            self.discrete, cell = [], 0 * cell
        self.cell = torch.tensor(cell, device=problem.device)
        members = [(self.cell == c).nonzero()[0, 0] for c in range(cell.max() + 1)]
        self.levels = self.t[torch.stack(members)]
        moving = (self.t.amax(0) > self.t.amin(0)).tolist()
        self.continuous = [j for j, moves in enumerate(moving) if moves and j not in self.discrete]

        self.covariates = law_covariates(problem)

    def learn(self, fold: Fold, theta: ThetaModel) -> Prediction:
        used, held = fold.law_rows, fold.held
        activations = Activations(self.covariates.inputs[:, used])
        at = self.covariates.inputs
        shared = self.covariates.kept(theta.groups, len(used))
        cell, cells = self.cell[used], len(self.levels)

        chances, left = [], at.new_ones(len(held))
        for c in range(cells - 1):
            rows = (cell >= c).nonzero()[:, 0]
            subset = activations if c == 0 else Activations(activations.inputs[:, rows])
            network = self._fit("logit", (cell[rows] == c).to(at), used[rows], subset, shared)
            logit = network(at, held)[:, 0]
            chances.append(left * logit.sigmoid())
            left = left * (-logit).sigmoid()

        centres = self.levels[:, None].repeat(1, len(held), 1)
        scale = at.new_zeros(len(held), self.t.shape[1])
        dummies = torch.eye(cells).to(at)[:, 1:]
        dummies = dummies - dummies[cell].mean(0)
        design = torch.cat([dummies.new_ones(cells, 1), dummies], 1)
        for j in self.continuous:
            values = self.t[used, j]
            mean = self._fit("normal", values, used, activations, shared, dummies[cell])
            trained = design @ mean(activations.inputs)[:, :cells].T
            fitted = trained.gather(0, cell[None])[0]
            centres[:, :, j] = (design @ mean(at, held)[:, :cells].T).clamp(*fitted.aminmax())
            squares = net_of_units(self.problem, values - fitted, used).square()
            typical = squares.mean().clamp(min=1e-12 * float(self.t[:, j].var()))
            scale[:, j] = typical.sqrt()
            if len(self.continuous) <= _MAX_VARIANCE_MODELS:
                variance = self._fit("gamma", squares / typical + 0.01, used, activations, [])
                seen = variance(activations.inputs)[:, 0]
                scale[:, j] *= (variance(at, held)[:, 0].clamp(seen.min(), seen.max()) / 2).exp()
        return Prediction(centres, torch.stack([*chances, left]), scale)

    def assemble(self, folds: Sequence[Fold], predictions: Sequence[Prediction]) -> TreatmentLaw:
        """Join the folds, and take the residuals' shape from their held-out rows."""
        order = torch.cat([fold.held for fold in folds]).argsort()
        centres = torch.cat([each.centres for each in predictions], 1)[:, order]
        chances = torch.cat([each.chances for each in predictions], 1)[:, order]
        scale = torch.cat([each.scale for each in predictions])[order]
        if (absorbed := self.problem.absorbed) is not None:
            centres = (
                self.t - within(absorbed.units, self.t - centres[0], self.problem.weights)[None]
            )
        own = centres[self.cell, torch.arange(len(self.cell))]
        residuals = torch.where(scale > 0, (self.t - own) / scale, 0.0)
        weights = self.problem.weights
        residuals = residuals - weights @ residuals / weights.sum()
        nodes, masses, donors = residual_nodes(residuals, weights)
        if self.curved_effect and len(self.continuous) == 1:
            nodes, masses = even_nodes(residuals, weights, _CURVE_NODES)
        available = self.problem.rows.available
        if available is not None:
            spaced = torch.linspace(0, len(available) - 1, len(nodes)).long()
            available = available[spaced if donors is None else donors].clone()
            # An alternative that no donor has would leave its intercept without information.
            available[0] |= ~available.any(0)
        return TreatmentLaw(centres, chances, scale, nodes, masses, available)

    def _fit(
        self,
        family: str,
        y: Tensor,
        used: Tensor,
        activations: Activations,
        given: list[Group],
        t: Tensor | None = None,
    ) -> Network:
        rows = Rows(y, y.new_zeros(len(y), 0) if t is None else t)
        likelihood = mean_criterion(family, rows.t.shape[1], y.device)
        objective = replace(self.objective.take(used), likelihood=likelihood, rows=rows)
        # A variance is pooled over the units, as θ is.
        whole = absorbing(self.problem, objective, used) if family == "normal" else objective
        curved, heavy = self.covariates.curved, self.covariates.heavy
        problem = self.problem
        pooled = self.pooled and family == "gamma"
        hidden = problem.input_map.reading(problem.data.controls) if pooled else ()
        allowed = tuple(i for i in range(len(curved)) if i not in hidden)
        wiring = Wiring((allowed,) * len(likelihood.names), curved, heavy)
        information = len(y) * (float(y.var(correction=0)) if family == "logit" else 1.0)
        given = [replace(g, least_variance=g.least_variance * information) for g in given]
        return train(whole, activations, wiring, {0: given} if given else None, family != "gamma")[
            0
        ]
