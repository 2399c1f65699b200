"""A rule's value on new rows, against giving every row the same.

Each row is scored under a rule that was learnt without it. The rule to be deployed is learnt from
all the rows, so the doubt about what it does differently is added to the variance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bayesdml._util.runtime import frozen
from bayesdml.debias import Answer, answer, sampling
from bayesdml.debias.influence import influence
from bayesdml.decisions.budgets import Budget
from bayesdml.decisions.menu import Menu
from bayesdml.estimand import Estimand, State, plug_in_values
from bayesdml.families.curves import FEW_VALUES
from bayesdml.targets.combinations import CombinationLever
from bayesdml.targets.follow_up import mean_is_unseen

# Assignments (n,), each with its weight.
Plan = Sequence[tuple[float, np.ndarray]]


def value(
    menu: Menu,
    costs: np.ndarray,
    budget: Budget | None,
    final: np.ndarray,
    held_out: Sequence[np.ndarray],
    level: float,
) -> Answer:
    """From the deployed rule's choices and those of the rules that left each row out."""
    model, problem = menu.model, menu.model.problem
    rule = [(1 / len(held_out), choice) for choice in held_out]
    phi = model.posterior.network(problem.inputs)
    rivals = _rivals(menu, menu.gains(problem, phi, costs), budget)
    plans = {"rule": rule, **rivals}
    plans |= {f"rule vs {name}": _less(rule, plan) for name, plan in rivals.items()}
    estimand = _estimand(menu, costs, plans)
    debiased, representer = model.debiaser(estimand, level, "population")

    gap = _estimand(menu, costs, {"gap": _less([(1.0, final)], rule)})
    noise = sampling.covariance(problem, influence(problem, model.splits[0], gap).psi)
    involved = phi.new_tensor([name not in rivals for name in plans])
    added = frozen((noise + plug_in_values(gap, problem, phi).square()) * involved.outer(involved))
    debiased = replace(
        debiased,
        covariance_matrix=frozen(torch.tensor(debiased.covariance_matrix + added)),
        added_variance=frozen(torch.tensor(debiased.added_variance + added.diagonal())),
    )
    return answer(estimand, debiased, representer, model.bootstrap, "population")


def _less(plan: Plan, other: Plan) -> Plan:
    return [*plan, *((-weight, choice) for weight, choice in other)]


def _rivals(menu: Menu, gains: np.ndarray, budget: Budget | None) -> dict[str, Plan]:
    """Each option for all, if they are few, and the best that ignores the covariates."""
    n, size = gains.shape
    weights = menu.model.problem.weights.cpu().numpy()
    means, shares, cheapest = weights @ gains / n, np.ones(size), 0
    if budget is not None:
        spend = weights @ budget.spend / n
        cheapest = int(spend.argmin())
        extra, spare = spend - spend[cheapest], max(budget.limit - spend[cheapest], 0.0)
        shares = np.divide(spare, extra, out=shares, where=extra > spare)
    best = int((shares * (means - means[cheapest])).argmax())
    names = [f"{menu.lever.label}={text} for all" for text in menu.labels]
    if isinstance(menu.lever, CombinationLever):
        names = [f"{text} for all" for text in menu.labels]
    elif menu.lever.two_values == tuple(menu.values) and not menu.profit:
        names = ["treat none", "treat all"]
    listed = range(size) if size <= FEW_VALUES else [] if menu.profit else [0]
    rivals: dict[str, Plan] = {names[k]: [(1.0, np.full(n, k))] for k in listed}
    if shares[best] < 1:
        name = f"best uniform ({menu.labels[best]} for a random {shares[best]:.0%})"
        mixture = [(shares[best], np.full(n, best)), (1 - shares[best], np.full(n, cheapest))]
        return rivals | {name: mixture}
    rivals.pop(names[best], None)
    return rivals | {f"{names[best]} (best uniform)": [(1.0, np.full(n, best))]}


def _estimand(menu: Menu, costs: np.ndarray, plans: Mapping[str, Plan]) -> Estimand:
    """A term for each plan. An assignment that several of them share is evaluated once."""
    distinct = {id(choice): choice for plan in plans.values() for _, choice in plan}
    like = menu.model.problem.weights
    mixing = like.new_zeros(len(distinct), len(plans))
    for column, plan in enumerate(plans.values()):
        for weight, choice in plan:
            mixing[list(distinct).index(id(choice)), column] += weight
    chosen = np.stack(list(distinct.values()))
    values = like.new_tensor(menu.values[chosen])
    charged = like.new_tensor(costs[np.arange(len(costs)), chosen])

    def moments(state: State) -> Tensor:
        pairs = zip(values[:, state.part], charged[:, state.part], strict=True)
        return torch.stack([menu.worth(state, *pair) for pair in pairs], -1) @ mixing

    problem, moved = menu.model.problem, menu.lever
    unseen = [mean_is_unseen(problem, moved, (each,)) for each in menu.values.tolist()]
    beyond = np.logical_or(moved.outside(menu.values), unseen)
    return Estimand(
        "policy",
        tuple(plans),
        menu.scale(bool(costs.any())),
        moments,
        uses_treatment=menu.lever.leaves_some,
        extrapolated=frozenset(
            name for name, plan in plans.items() if any(beyond[each].any() for _, each in plan)
        ),
    )
