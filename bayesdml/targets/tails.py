"""Refuse a tail probability or a quantile that the family gives and the data contradict."""

import torch
from torch import Tensor

from bayesdml.specification.residuals import residual_p_value
from bayesdml.targets.question import Context

# A refusal costs the user the answer, so it takes strong evidence.
_FALSE_ALARMS = 0.001


def require_tail(fitted: Context, target: str, threshold: float | Tensor) -> None:
    """Compare the outcomes above a threshold, a number or (n,), with the model's chances of that.

    Under censoring the residual is the martingale one: the event seen by then, less its hazard.
    """
    problem, phi = fitted.problem, fitted.state.phi
    likelihood, rows = problem.likelihood, problem.rows
    y = rows.outcome
    if rows.censored is None:
        chance = likelihood.exceedance(phi, rows, threshold)
        residuals, variance = (y > threshold).to(y) - chance, chance * (1 - chance)
    else:
        seen = y.minimum(torch.as_tensor(threshold).to(y))
        variance = -likelihood.exceedance(phi, rows, seen).clamp(min=1e-300).log()
        residuals = ((y <= threshold) & ~rows.censored).to(y) - variance
    if residual_p_value(problem, residuals, variance) < _FALSE_ALARMS:
        where = "there" if isinstance(threshold, Tensor) else f"at {threshold:g}"
        raise ValueError(
            f"Target '{target}' rests on the shape of family '{likelihood.family.name}', which the "
            f"values of '{problem.data.outcome}' contradict {where}. Use another family, let its "
            "scale vary with varying=, or fit the event itself with family='logit'."
        )
