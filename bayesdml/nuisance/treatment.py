"""Learn the law of T given X on one fold's training rows.

Discrete columns get a chain of logits; each other column a mean, given the discrete ones, and a
variance. The models undersmooth on purpose. The estimate's bias is the product of this model's
error and θ's, so whatever θ's network uses is kept here under a light penalty (the double
selection of Belloni, Chernozhukov and Hansen 2014).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bayesdml import families
from bayesdml.core.problem import Problem
from bayesdml.families import Rows
from bayesdml.network import (
    Activations,
    Group,
    Network,
    Shared,
    Wiring,
    curve_group,
    fit_inputs,
    input_unit,
    train,
)
from bayesdml.nuisance.folds import Fold, discrete_columns
from bayesdml.nuisance.law import TreatmentLaw, even_nodes, residual_nodes
from bayesdml.nuisance.learners import ThetaModel

# Least prior variances of a weight, in log odds or in the treatment's residual spread.
_SHARED_VARIANCE, _LINEAR_VARIANCE = 0.01, 0.005
_MAX_CURVES = 10
_MAX_VARIANCE_MODELS = 4
# A step in T then misplaces at most 2% of a row's mass.
_CURVE_NODES = 25


@dataclass(frozen=True)
class Prediction:
    """One fold's model at its held-out rows: the first three fields of a TreatmentLaw."""

    centres: Tensor
    chances: Tensor
    scale: Tensor


class NetworkLaw:
    """What all folds share: the treatment's cells, and the inputs to condition on."""

    def __init__(self, problem: Problem, curved: bool = False) -> None:
        self.problem, self.curved_effect = problem, curved
        self.t = problem.rows.t.flatten(1)
        self.discrete, cell = discrete_columns(problem.data)
        self.cell = torch.tensor(cell, device=problem.device)
        members = [(self.cell == c).nonzero()[0, 0] for c in range(cell.max() + 1)]
        self.levels = self.t[torch.stack(members)]
        moving = (self.t.amax(0) > self.t.amin(0)).tolist()
        self.continuous = [j for j, moves in enumerate(moving) if moves and j not in self.discrete]

        self.inputs, wiring = problem.inputs, problem.wiring
        self.curved, self.heavy = wiring.curved, wiring.heavy
        # Λ is taken at each row's own exposure, so T's law must be conditional on it too.
        for extra in problem.data.offset, problem.data.trials:
            if extra is not None and extra.max() > extra.min():
                mapped = fit_inputs(extra[:, None])
                self.inputs = torch.cat([self.inputs, mapped(extra[:, None], problem.device)])
                self.curved, self.heavy = self.curved + mapped.curved, self.heavy + mapped.heavy

    def learn(self, fold: Fold, theta: ThetaModel) -> Prediction:
        used, held = fold.law_rows, fold.held
        activations = Activations(self.inputs[:, used])
        at = self.inputs[:, held]
        shared = self._shared(theta.groups, len(used))
        cell, cells = self.cell[used], len(self.levels)

        chances, left = [], at.new_ones(len(held))
        for c in range(cells - 1):
            rows = (cell >= c).nonzero()[:, 0]
            subset = activations if c == 0 else Activations(activations.inputs[:, rows])
            network = self._fit("logit", (cell[rows] == c).to(at), used[rows], subset, shared)
            logit = network(at)[:, 0]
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
            centres[:, :, j] = design @ mean(at)[:, :cells].T
            fitted = (mean(activations.inputs)[:, :cells] * design[cell]).sum(1)
            squares = (values - fitted).square()
            typical = squares.mean().clamp(min=1e-12 * float(self.t[:, j].var()))
            scale[:, j] = typical.sqrt()
            if len(self.continuous) <= _MAX_VARIANCE_MODELS:
                variance = self._fit("gamma", squares / typical + 0.01, used, activations, [])
                seen = variance(activations.inputs)[:, 0]
                scale[:, j] *= (variance(at)[:, 0].clamp(seen.min(), seen.max()) / 2).exp()
        return Prediction(centres, torch.stack([*chances, left]), scale)

    def assemble(self, folds: Sequence[Fold], predictions: Sequence[Prediction]) -> TreatmentLaw:
        """Join the folds, and take the residuals' shape from their held-out rows."""
        order = torch.cat([fold.held for fold in folds]).argsort()
        centres = torch.cat([each.centres for each in predictions], 1)[:, order]
        chances = torch.cat([each.chances for each in predictions], 1)[:, order]
        scale = torch.cat([each.scale for each in predictions])[order]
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

    def _shared(self, outcome_groups: Sequence[Group], n: int) -> list[Group]:
        # Where θ has an input's shape wrong, the error is another function of that input.
        active = dict.fromkeys(
            i for group in outcome_groups for i in group.inputs if self.curved[i]
        )
        curves = [curve_group(i, "wiggly") for i in list(active)[:_MAX_CURVES]]
        groups = {
            group.key: replace(
                group, cost=-math.inf, variance=25.0, least_variance=_SHARED_VARIANCE
            )
            for group in (*outcome_groups, *curves)
        }
        tame = [i for i, heavy in enumerate(self.heavy) if not heavy]
        if Shared.LINES not in groups and len(tame) <= min(n / 10, 100):
            lines = input_unit(tame)
            groups[Shared.LINES] = Group(
                lines, Shared.LINES, -math.inf, 25.0, (), None, _LINEAR_VARIANCE
            )
        return list(groups.values())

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
        terms = [f"cell {c}" for c in range(rows.t.shape[1])]
        # The dispersion is estimated by the trainer, so the family's own global is not needed.
        fixed = {"normal": {"scale": 1.0}, "gamma": {"shape": 1.0}}.get(family)
        likelihood = families.bind(
            families.resolve(family), rows, outcome="treatment", terms=terms, fixed=fixed
        )
        objective = replace(self.problem.objective.take(used), likelihood=likelihood, rows=rows)
        everything = tuple(range(len(self.curved)))
        wiring = Wiring((everything,) * len(likelihood.names), self.curved, self.heavy)
        information = len(y) * (float(y.var(correction=0)) if family == "logit" else 1.0)
        given = [replace(g, least_variance=g.least_variance * information) for g in given]
        return train(objective, activations, wiring, {0: given} if given else None)[0]
