"""The debiased estimate of a target: mean(ψ) and all that enters its error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import frozen
from bayesdml.core.problem import Problem
from bayesdml.core.settings import Over
from bayesdml.debias import sampling
from bayesdml.debias.diagnostics import diagnose
from bayesdml.debias.doubts import corner_variance, step_variance
from bayesdml.debias.estimate import Debiased
from bayesdml.debias.influence import Influence, influence
from bayesdml.debias.leftover import LEFT_SHARE, shared_shift
from bayesdml.debias.leverage import Leverage, absorbed_share, leverage_of
from bayesdml.debias.overlap import assess_overlap
from bayesdml.debias.separation import Separation, find_separation
from bayesdml.debias.strength import Strength, measure_strength
from bayesdml.debias.weak import robust_limits
from bayesdml.estimand import Estimand
from bayesdml.nuisance import Nuisances

Reasons = list[str | None]


@dataclass(frozen=True)
class _Linearised:
    """One split's terms by the delta method.

    ψ (n, R), the part of it that is the score's (n, R), the plug-in (R,), and the terms'
    derivatives in the moments' means (R, M).
    """

    psi: Tensor
    noise: Tensor
    plug_in: Tensor
    jacobian: Tensor


@dataclass(frozen=True, eq=False)
class Debiaser:
    """One model's nuisances, and what every target's error shares. `known` is T's law, stated."""

    problem: Problem
    splits: Sequence[Nuisances]
    known: bool

    @cached_property
    def separation(self) -> Separation | None:
        return find_separation(self.problem, self.splits[0])

    @cached_property
    def strength(self) -> Strength | None:
        return measure_strength(self.problem, self.splits[0])

    @cached_property
    def _leverage(self) -> Leverage:
        return leverage_of(self.problem, self.splits[0])

    def __call__(self, estimand: Estimand, level: float, over: Over) -> tuple[Debiased, Tensor]:
        """The estimate, and the representer a (n, P, M) averaged over the splits."""
        # A guard often has its target's moments, which are the costly part.
        found: dict[object, list[Influence]] = {}

        def estimated(wanted: Estimand) -> Debiased:
            reasons, variance = self._separated(wanted)
            for guard in wanted.guards:
                vetted = estimated(guard.estimand)
                covers = guard.covers or [frozenset(wanted.terms)] * len(vetted.terms)
                for term, value, error, lost in zip(
                    vetted.terms, vetted.values, vetted.errors, covers, strict=True
                ):
                    if not abs(value) > guard.margin * error:
                        found_as = f"'{term}' is {value:.3g} (standard error {error:.2g}). "
                        why = f"Target '{wanted.name}' is ill-defined on this fit: "
                        why += found_as * (guard.margin > 0) + guard.reason
                        reasons = _merged(
                            reasons, [why if t in lost else None for t in wanted.terms]
                        )
            if wanted.moments not in found:
                found[wanted.moments] = [influence(self.problem, s, wanted) for s in self.splits]
            return self._estimate(wanted, found[wanted.moments], level, over, reasons, variance)

        result = self._robust(estimated(estimand), estimand)
        representer, *others = (each.representer for each in found[estimand.moments])
        for other in others:
            representer += other
        return result, representer.div_(len(self.splits))

    def _robust(self, result: Debiased, estimand: Estimand) -> Debiased:
        """With the limits that hold under weak instruments, if these are."""
        if self.strength is None or not self.strength.weak:
            return result
        limits = robust_limits(self.problem, self.strength, estimand, result.errors, result.level)
        limits.flags.writeable = False
        return replace(result, limits=limits)

    def _separated(self, estimand: Estimand) -> tuple[Reasons, Tensor]:
        """The terms that separation leaves unbounded, and the variance that it adds to the rest."""
        separation, size = self.separation, len(estimand.terms)
        if separation is None:
            return [None] * size, self.problem.weights.new_zeros(size)
        lost, reach = separation.consequences(self.problem, self.splits[0].phi, estimand)
        advice = (
            f"Nor has '{estimand.name}'. Fit fewer terms, or more rows."
            if estimand.name in ("ate", "ame")
            else "Ask about the mean outcome, as with 'ate' or 'ame'."
        )
        why = f"{separation.description} {advice}"
        reasons = _merged([None] * size, [why if flag else None for flag in lost.tolist()])
        return reasons, (reach / 1.96).square()

    def _estimate(
        self,
        estimand: Estimand,
        found: Sequence[Influence],
        level: float,
        over: Over,
        reasons: Reasons,
        variance: Tensor,
    ) -> Debiased:
        """The mean of the splits' estimates and of their covariances, plus that between them.

        See Chernozhukov et al. (2018), section 3.4.
        """
        problem, first = self.problem, self.splits[0]
        lines = [_linearise(problem, each, estimand, over) for each in found]
        jacobians = [line.jacobian for line in lines]
        overlap = assess_overlap(problem, self.splits, found, jacobians, estimand.name)
        small = self._leverage(found[0].representer, jacobians[0])
        absorbed = absorbed_share(problem, first, found[0].representer, jacobians[0])
        errors = [sampling.errors(problem, line.psi, line.noise, small, absorbed) for line in lines]
        reasons = _merged(reasons, overlap.refused)
        reasons = _merged(reasons, [_ONE_CLUSTER if f else None for f in errors[0].unseen.tolist()])

        estimates = torch.stack([problem.weights @ line.psi / problem.n for line in lines])
        between = estimates - estimates.mean(0)
        within = torch.stack([each.covariance for each in errors]).mean(0)
        steps = step_variance(problem, first.phi, estimand)
        variance = variance + overlap.variance + steps
        shift = shared_shift(found, jacobians)
        variance = variance + (LEFT_SHARE * shift).square()
        if estimand.rough:
            variance = variance + corner_variance(problem, found[0].psi, estimand, within)
        covariance = within + between.T @ between / len(lines) + variance.diag()
        freedom = errors[0].freedom * (covariance.diagonal() / within.diagonal()).square()

        psi = torch.stack([line.psi for line in lines]).mean(0)
        plug_in = torch.stack([line.plug_in for line in lines]).mean(0)
        plain = torch.stack([sampling.covariance(problem, line.psi).diagonal() for line in lines])
        answered = torch.tensor([reason is None for reason in reasons], device=problem.device)
        se = covariance.diagonal().sqrt().where(answered, torch.inf)
        return Debiased(
            estimand.name,
            estimand.terms,
            estimand.scale,
            level,
            "A" if self.known else "B" if problem.likelihood.theta_free_hessian else "C",
            frozen(estimates.mean(0).where(answered, torch.nan)),
            frozen(covariance),
            frozen(psi),
            frozen(freedom.nan_to_num(np.inf, np.inf)),
            frozen(covariance.diagonal() - plain.mean(0)),
            frozen(steps + errors[0].second_way),
            frozen(shift),
            tuple(reasons),
            diagnose(problem, first, estimand, psi, plug_in, se, overlap.share),
            problem,
            first,
        )


_ONE_CLUSTER = (
    "It rests on a single cluster, whose own shock cannot be told from the effect. Its standard "
    "error needs at least two such clusters."
)


def _merged(reasons: Reasons, more: Sequence[str | None]) -> Reasons:
    """Each term's first reason. A target with no term left is refused."""
    merged = [first or second for first, second in zip(reasons, more, strict=True)]
    if all(merged):
        raise ValueError(merged[0])
    return merged


def _linearise(problem: Problem, found: Influence, estimand: Estimand, over: Over) -> _Linearised:
    share = problem.weights / problem.n
    means, psi, noise = share @ found.psi, found.psi, found.psi - found.plug_in
    jacobian = torch.eye(len(means)).to(means)
    if estimand.finish is not None:
        jacobian = torch.autograd.functional.jacobian(estimand.finish, means)
        psi, noise = estimand.finish(means) + (psi - means) @ jacobian.T, noise @ jacobian.T
        if not psi.isfinite().all():
            raise ValueError(f"Target '{estimand.name}' is not finite on this fit.")
    if over == "sample":
        # The rows' own H are part of the question, so only the score's noise is an error.
        psi = share @ psi + (noise - share @ noise)
    return _Linearised(psi, noise, estimand.values(share @ found.plug_in), jacobian)
