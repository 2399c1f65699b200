"""Hold the slopes constant where the instruments are too weak to show how they vary."""

from dataclasses import replace

import torch
from torch import Tensor

from bayesdml.core.problem import Problem
from bayesdml.core.training import grow_treatment, net_of_units
from bayesdml.families.two_equations import StageLikelihood
from bayesdml.network import Activations

# Half as much again as the F from which an instrument is strong, since this one is in sample.
_VARYING_F = 45.0


def steadied(problem: Problem, rows: Tensor) -> Problem:
    """The problem, with only the intercepts varying if the first stage is weak on these rows."""
    likelihood, data, wiring = problem.likelihood, problem.data, problem.wiring
    if not isinstance(likelihood, StageLikelihood) or not wiring.varying:
        return problem
    if _rough_f(problem, rows) >= _VARYING_F:
        return problem
    allowed = tuple(
        inputs if "Intercept" in name or name in data.varying else ()
        for name, inputs in zip(likelihood.names, wiring.allowed, strict=True)
    )
    note = (
        "The instruments are too weak to show how the effect varies, so it is held constant. If "
        "it does vary, this is an average that favours the rows that they move most."
    )
    noted = replace(data, notes=(*data.notes, note))
    return replace(problem, data=noted, wiring=replace(wiring, allowed=allowed))


def _rough_f(problem: Problem, rows: Tensor) -> float:
    """The least-squares F of the weakest combination of first stages (Cragg and Donald 1993)."""
    data, stage = problem.data, problem.rows.stage
    assert stage is not None
    part = rows if problem.absorbed else slice(0, None, -(-problem.n // len(rows)))
    activations, allowed = (
        Activations(problem.inputs[:, part]),
        max(problem.wiring.allowed, key=len),
    )

    def residual(column: Tensor) -> Tensor:
        column = (column - column.mean()) / column.std().clamp(min=1e-150)
        network = grow_treatment(problem, part, column, activations, allowed)
        return net_of_units(problem, column - network(activations.inputs)[:, 0], part)

    if data.available is None:
        net = torch.stack([residual(column) for column in stage[part].T], 1)
    else:
        # Of a choice's attributes, only the differences between alternatives matter.
        net = stage[part] - stage[part].mean(0)
        net = (net - net.mean(1, keepdim=True)).flatten(0, 1)
    count, size = len(data.endogenous), len(data.instruments)
    t, controls = net[:, :count], net[:, count + size :]
    whole, short = (t - w @ (torch.linalg.pinv(w) @ t) for w in (net[:, count:], controls))
    ratio = torch.linalg.pinv(whole.T @ whole) @ (short.T @ short - whole.T @ whole)
    rows_behind = len(net) * problem.n / len(stage[part])
    rows_behind -= problem.absorbed.units.count if problem.absorbed else 0
    return float(torch.linalg.eigvals(ratio).real.min()) * rows_behind / (size - count + 1)
