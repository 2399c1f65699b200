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
from bayesdml.absorption import Solution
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
    """One split of a fit with absorbed units.

    Attributes:
        bare: The out-of-fold φ, (n, P).
        found: The effects at it; None where controls stand for them.
        typical: The φ at which Λ was pooled, and `means` T's fitted means, (n, D). Both are None
            with constant coefficients.
    """

    problem: Problem
    bare: Tensor
    found: Solution | None
    typical: Tensor | None = None
    means: Tensor | None = None

    @property
    def phi(self) -> Tensor:
        return self.bare if self.found is None else self.found.phi

    def __call__(self, representer: Tensor, gradient: Tensor, target: str) -> None:
        """Correct a (n, P, M) in place, given H's `gradient` (n, P, M), which is used up."""
        found, (responses, inverse) = self.found, self._solved
        self._check_identified(gradient, target)
        gap = gradient.mul_(self.problem.weights[:, None, None])
        pull = gap.new_zeros(len(inverse), gap.shape[-1])
        for part in self._parts:
            gap[part] -= self._hessian(part) @ representer[part]
            design = self._design(part)
            for p in design.owner.unique().tolist():
                pull[design.owner == p] += design.features[design.owner == p] @ gap[part, p]
        if found is not None:
            on_effects = found.system.units.sums(gap[:, found.at])
            pull -= responses.flatten(0, 1).T @ on_effects.flatten(0, 1)
        weights = inverse @ pull
        for part in self._parts:
            representer[part] += self._design(part).phi(weights.T).permute(1, 2, 0)
        if found is not None:
            effects = found.system.solve(on_effects) - responses @ weights
            representer[:, found.at] += found.system.units.spread(effects)

    def lengths(self, changes: Tensor) -> Tensor:
        """Σ uᵀℓ_φφ u for changes u (n, P, m) to which the effects adapt, (m,)."""
        u = changes if self.found is None else self.found.adapted(changes)
        squares = [(u[part] * (self._hessian(part) @ u[part])).sum((0, 1)) for part in self._parts]
        return torch.stack(squares).sum(0)

    def _check_identified(self, gradient: Tensor, target: str) -> None:
        family, absorbed = self.problem.likelihood.family.name, self.problem.absorbed
        if absorbed is None or family == "normal":
            return
        on_effect = gradient[:, 0].abs()
        if family == "poisson":
            on_effect = on_effect[~absorbed.informative & (self.problem.rows.outcome == 0)]
        if (on_effect.sum(0) > _NEGLIGIBLE * gradient.abs().sum((0, 1))).any():
            raise ValueError(
                f"Target '{target}' reads the intercept, which holds the absorbed effects. Under "
                f"family '{family}' some of those are infinite. Ask about slopes, or about the "
                "mean outcome, as with 'ame'."
            )

    @cached_property
    def _solved(self) -> tuple[Tensor, Tensor]:
        """The effects' response to J functions (L, K, J), and their inverse information (J, J)."""
        found, problem = self.found, self.problem
        owner, size = self._design(slice(0, 1)).owner, self.bare.shape[1]
        whole = self.bare.new_zeros(len(owner), len(owner))
        cross = responses = whole.new_zeros(*(found.effects.shape if found else (0, 0)), len(owner))
        for part in self._parts:
            design = self._design(part)
            whole += design.hessian(self._hessian(part))
            if found is not None:
                found.system.units.add_cross(cross, design, found.coupling, part)
        free = torch.ones_like(owner, dtype=torch.bool)
        free[list(problem.wiring.fixed)] = False
        if found is not None:
            responses, free[found.at] = found.system.solve(cross), False
        left = whole - cross.flatten(0, 1).T @ responses.flatten(0, 1)
        left.diagonal()[size:] += _RIDGE * left.diagonal()[size:] + 1e-8 * whole.diagonal()[size:]
        scale = left.diagonal().clamp(min=1e-300).rsqrt() * (free & (left.diagonal() > 0))
        inverse = torch.linalg.pinv(left * scale * scale[:, None], 1e-11, True)
        return responses, inverse * scale * scale[:, None]

    def _design(self, part: slice) -> Design:
        inputs, size = self.problem.inputs[:, part], self.bare.shape[1]
        features, owners = [inputs.new_ones(size, inputs.shape[1])], list(range(size))
        for p, (lines, squares) in self._functions.items():
            own = [inputs[lines], inputs[squares].square() - 1]
            if "Intercept" in self.problem.likelihood.names[p] and self.means is not None:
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
        rows, absorbed = problem.n, problem.absorbed
        if absorbed is not None:
            rows = int(absorbed.informative.sum()) - absorbed.units.count
        most = max(int(min(rows / _ROWS_PER_FUNCTION, _MAX_FUNCTIONS) / len(terms)), 0)
        probe = slice(0, None, -(-problem.n // _PROBE_ROWS))
        residuals = problem.rows.t[probe] - self.means[probe]
        spread = (residuals / residuals.std(0)).square().sum(1)
        information = self._hessian(probe)[:, 0, 0] * spread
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
        absorbed, found = self.problem.absorbed, self.found
        if absorbed is None or found is None:
            return self.problem.objective.take(part).derivatives(self.bare[part])[2]
        return absorbed.rows_at(found.phi, found.conditional, part)[2]

    @property
    def _parts(self) -> list[slice]:
        return list(chunks(self.problem.n, max(self.bare.shape[1] ** 2 // 4, 16)))
