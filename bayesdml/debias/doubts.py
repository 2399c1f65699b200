"""Errors that the delta method misses: where a step lies, and which corner is the highest."""

from dataclasses import replace

import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.debias import sampling
from bayesdml.estimand import Estimand, plug_in_values

_DRAWS = 400


def step_variance(problem: Problem, phi: Tensor, estimand: Estimand) -> Tensor:
    """A variance (R,) whose 95% interval reaches the target under the earliest and latest steps."""
    data, curves = problem.data, problem.likelihood.curves
    if not any(curve.steps for curve in curves):
        return phi.new_zeros(len(estimand.terms))
    ends = []
    for early in True, False:
        sharp = [curve.with_sharp_steps(early) for curve in curves]
        likelihood = problem.likelihood.with_curves(sharp, data.terms, data.alternatives)
        ends.append(plug_in_values(estimand, replace(problem, likelihood=likelihood), phi))
    reach = (torch.stack(ends) - plug_in_values(estimand, problem, phi)).abs().amax(0)
    return (reach / 1.96).square()


def corner_variance(problem: Problem, psi: Tensor, estimand: Estimand, linear: Tensor) -> Tensor:
    """What must join the `linear` covariance's diagonal, (R,), for 95% intervals to hold.

    It is found by drawing the moments' means from their normal law, given their ψ (n, M).
    """
    means = problem.weights @ psi / problem.n
    values, vectors = torch.linalg.eigh(sampling.covariance(problem, psi))
    noise = torch.randn(_DRAWS, len(means), generator=torch.Generator().manual_seed(0)).to(psi)
    drawn = estimand.values(means + noise * values.relu().sqrt() @ vectors.T)
    reach = (drawn - estimand.values(means)).abs().quantile(0.95, 0)
    return ((reach / 1.96).square() - linear.diagonal()).relu()
