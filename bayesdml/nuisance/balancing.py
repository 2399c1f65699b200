"""Make a representer exact for the units' effects, and for simple errors in θ.

ψ is free of an error u in φ when Σ aᵀℓ_φφ u = Σ H_φ·u over the rows. A representer built row by row
meets that only on average, which will not do for effects that are fitted to a few rows each. So it
gets the least change, in the metric of ℓ_φφ, that meets it for every effect and every constant. It
also nearly meets it for lines and squares of the covariates, which mends what pooling Λ gets wrong.
With constant coefficients the result is the sandwich estimator's.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.absorption import AbsorbedLoss, Solution
from bayesdml.core.problem import Problem
from bayesdml.network import Design

# Each balanced function costs about a row's worth of precision.
_ROWS_PER_FUNCTION, _MAX_FUNCTIONS = 25, 48
# Its imbalance is cut to about this share.
_RIDGE = 0.1
_MAX_MEANS, _PROBE_ROWS = 6, 20_000
# A target reads an effect that is infinite if this share of its gradient falls there.
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True, eq=False)
class Balancer:
    """One split of a fit with absorbed effects.

    Attributes:
        bare: The out-of-fold φ without them, (n, P).
        found: The effects at it.
        typical: The φ at which Λ was pooled, and `means` T's fitted means, (n, D). Both are None
            with constant coefficients.
    """

    problem: Problem
    bare: Tensor
    found: Solution
    typical: Tensor | None = None
    means: Tensor | None = None

    def __call__(self, representer: Tensor, gradient: Tensor, target: str) -> None:
        """Correct a (n, P, M) in place, given H's `gradient` (n, P, M), which is used up."""
        found, units = self.found, self._absorbed.units
        self._check_identified(gradient, target)
        gap = gradient.mul_(self.problem.weights[:, None, None])
        for part in self._parts:
            gap[part] -= self._hessian(part) @ representer[part]
        effects = found.system.solve(units.sums(gap[:, found.at]))
        responses, inverse = self._solved
        pull = gap.new_zeros(len(inverse), gap.shape[-1])
        for part in self._parts:
            left = gap[part] - found.coupling[part].mT @ units.spread(effects, part)
            design = self._design(part)
            for p in design.owner.unique().tolist():
                pull[design.owner == p] += design.features[design.owner == p] @ left[:, p]
        weights = inverse @ pull
        effects -= responses @ weights
        for part in self._parts:
            representer[part] += self._design(part).phi(weights.T).permute(1, 2, 0)
            representer[part, found.at] += units.spread(effects, part)

    def _check_identified(self, gradient: Tensor, target: str) -> None:
        family = self.problem.likelihood.family.name
        if family == "normal":
            return
        on_effect = gradient[:, 0].abs()
        if family == "poisson":
            on_effect = on_effect[~self._absorbed.informative & (self.problem.rows.outcome == 0)]
        if (on_effect.sum(0) > _NEGLIGIBLE * gradient.abs().sum((0, 1))).any():
            raise ValueError(
                f"Target '{target}' reads the intercept, which holds the absorbed effects. Under "
                f"family '{family}' some of those are infinite. Ask about slopes, or about the "
                "mean outcome, as with 'ame'."
            )

    @cached_property
    def _solved(self) -> tuple[Tensor, Tensor]:
        """The effects' response to J functions (L, K, J), and their inverse information (J, J)."""
        found, units, problem = self.found, self._absorbed.units, self.problem
        owner, size = self._design(slice(0, 1)).owner, self.bare.shape[1]
        whole = self.bare.new_zeros(len(owner), len(owner))
        cross = whole.new_zeros(*found.effects.shape, len(owner))
        for part in self._parts:
            design = self._design(part)
            whole += design.hessian(self._hessian(part))
            units.add_cross(cross, design, found.coupling, part)
        responses = found.system.solve(cross)
        left = whole - cross.flatten(0, 1).T @ responses.flatten(0, 1)
        left.diagonal()[size:] += _RIDGE * left.diagonal()[size:] + 1e-8 * whole.diagonal()[size:]
        free = owner < len(problem.likelihood.terms)
        free[[*found.at, *problem.wiring.fixed]] = False
        scale = left.diagonal().clamp(min=1e-300).rsqrt() * free
        inverse = torch.linalg.pinv(left * scale * scale[:, None], 1e-11, True)
        return responses, inverse * scale * scale[:, None]

    def _design(self, part: slice) -> Design:
        inputs, size = self.problem.inputs[:, part], self.bare.shape[1]
        features, owners = [inputs.new_ones(size, inputs.shape[1])], list(range(size))
        for p, (lines, squares) in self._functions.items():
            own = [inputs[lines], inputs[squares].square() - 1]
            if p in self.found.at and self.means is not None:
                own.append(self.means[part, :_MAX_MEANS].T)
            features += own
            owners += [p] * sum(map(len, own))
        return Design(torch.cat(features), torch.tensor(owners, device=inputs.device), size)

    @cached_property
    def _functions(self) -> dict[int, tuple[list[int], list[int]]]:
        """By varying term, the inputs whose lines and whose squares are balanced.

        Those along which the rows' information varies most come first.
        """
        problem, wiring = self.problem, self.problem.wiring
        terms = [p for p in wiring.varying if p < len(problem.likelihood.terms)]
        if not terms or self.means is None:
            return {}
        rows = float(self._absorbed.informative.sum()) - self._absorbed.units.count
        most = max(int(min(rows / _ROWS_PER_FUNCTION, _MAX_FUNCTIONS) / len(terms)), 0)
        probe = slice(0, None, -(-problem.n // _PROBE_ROWS))
        residuals = problem.rows.t[probe] - self.means[probe]
        spread = (residuals / residuals.std(0)).square().sum(1)
        information = self.found.coupling[probe, 0, 0] * spread
        order = (problem.inputs[:, probe] @ (information - information.mean())).abs().argsort()
        chosen = {}
        for p in terms:
            allowed = set(wiring.allowed[p])
            lines = [i for i in order.flip(0).tolist() if i in allowed and not wiring.heavy[i]][
                :most
            ]
            chosen[p] = lines, [i for i in lines if wiring.curved[i]][: most - len(lines)]
        return chosen

    def _hessian(self, part: slice) -> Tensor:
        return self._absorbed.rows_at(self.found.phi, self.found.conditional, part)[2]

    @property
    def _parts(self) -> list[slice]:
        return list(chunks(self.problem.n, max(self.bare.shape[1] ** 2 // 4, 16)))

    @property
    def _absorbed(self) -> AbsorbedLoss:
        assert self.problem.absorbed is not None
        return self.problem.absorbed
