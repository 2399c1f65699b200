"""`Policy`: a rule that gives each row a treatment, and its honest value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayesdml._util.display import Page
from bayesdml._util.isolation import isolated_methods
from bayesdml._util.table import Tabular
from bayesdml._util.wording import listed
from bayesdml.analysis.columns import usable_covariates
from bayesdml.analysis.rows import covariate_rows
from bayesdml.core.settings import check_level
from bayesdml.decisions import valuation
from bayesdml.decisions.budgets import Budget
from bayesdml.decisions.costs import Charge, cost_table, found_in, read_charges
from bayesdml.decisions.menu import Menu
from bayesdml.decisions.rules import EffectRule, Rule, TreeRule, features_of
from bayesdml.decisions.scores import context_of
from bayesdml.estimation import Estimator
from bayesdml.report.comparison import Report, Section
from bayesdml.targets.arguments import finite_number
from bayesdml.targets.covariates import require_unrelated

# Sixteen leaves are as many as can be read.
_MAX_DEPTH = 4
# A rule with more options in use prints them in this many bands.
_PRINTED_OPTIONS = 8


@isolated_methods
@dataclass(frozen=True, eq=False, repr=False)
class Policy(Tabular):
    """A treatment rule. It prints as the share of rows that get each option, or as its tree."""

    estimator: Estimator
    _menu: Menu
    _rule: Rule
    _charges: list[Charge]
    _costs: np.ndarray
    _budget: Budget | None
    _choice: np.ndarray

    def assign(
        self, new_data: Any = None, *, cost: Any = None, offset: Any = None
    ) -> pd.Series | pd.DataFrame:
        """Each row's treatment in the column's own values; for a combination, a column each.

        A budget is met on the fitted rows. New rows face the same threshold, so what they spend
        varies with their covariates. An absorbed unit that the fit has not seen counts as average.

        Args:
            new_data: A table with the covariates. The default is the fitted rows.
            cost: The new rows' costs, or their column's name; needed if the rule's were a Series
                or an array.
            offset: Needed if the fit had one and `new_data` lacks its column.
        """
        menu, problem = self._menu, self._menu.model.problem
        if new_data is None:
            if cost is not None or offset is not None:
                raise ValueError("cost= and offset= go with new rows; the fitted ones keep theirs.")
            return menu.decisions(self._choice, problem.data.index)
        if cost is not None and (isinstance(self._rule, TreeRule) or not self._charges):
            raise ValueError("This rule does not read costs. For other costs, learn a new one.")
        rows, charges = (
            covariate_rows(problem, new_data, offset, "average"),
            read_charges(menu, cost),
        )
        if cost is None and not isinstance(self._rule, TreeRule):
            charges = self._charges
        costs = cost_table(found_in(charges, rows.data, new_data), rows.data, len(menu.values))
        choice = self._rule.choose(rows, costs, _spend(menu, self._charges, costs))
        return menu.decisions(choice, rows.data.index)

    def compare(self, level: float = 0.95) -> Report:
        """The rule's value per row, that of each uniform choice, and the rule's gain over each.

        Every row is scored under a rule that was learnt without it. Only the debiased rows are
        given, since the posterior would grade a rule by the very beliefs that chose it.
        """
        check_level(level)
        plans = self._choice, self._held_out
        found = valuation.value(self._menu, self._costs, self._budget, *plans, level)
        section = Section(None, self.estimator, "population", ("policy",), (found,))
        return Report((section,), ("debiased",))

    @property
    def spent(self) -> float:
        """The mean cost over the fitted rows; with no cost, the mean amount of treatment."""
        spend = _spend(self._menu, self._charges, self._costs)
        return Budget(np.inf, spend, self._weights).used(self._choice)

    @property
    def notes(self) -> tuple[str, ...]:
        menu, used = self._menu, np.unique(self._choice)
        beyond = [menu.labels[k] for k in used if menu.lever.outside(menu.values[[k]])[0]]
        note = (
            f"The rule gives {listed(beyond, 4)}, which the data never tried. That rests on the "
            "model alone."
        )
        return (note,) if beyond else ()

    def to_frame(self) -> pd.DataFrame:
        """A row per option in use, or per leaf of a tree, with its share of the fitted rows."""
        labels, weights = self._menu.labels, self._weights / self._weights.sum()
        if isinstance(self._rule, TreeRule):
            rows = [(text, labels[k], weights @ inside) for text, k, inside in self._rule.leaves()]
            return pd.DataFrame(rows, columns=["where", "assign", "share"])
        shares = np.bincount(self._choice, weights, len(labels))
        table = pd.DataFrame({"assign": labels, "share": shares})
        return table[shares > 0].reset_index(drop=True)

    @cached_property
    def _held_out(self) -> list[np.ndarray]:
        return self._rule.held_out()

    @property
    def _weights(self) -> np.ndarray:
        return self._menu.model.problem.weights.cpu().numpy()

    def _shown(self) -> pd.DataFrame:
        table = self.to_frame()
        if "where" in table or self._menu.lever.levels or len(table) <= _PRINTED_OPTIONS:
            return table
        bands = table.groupby(np.arange(len(table)) * _PRINTED_OPTIONS // len(table))
        names = bands["assign"].agg(lambda each: " to ".join(dict.fromkeys(each.iloc[[0, -1]])))
        return pd.DataFrame({"assign": names, "share": bands["share"].sum()})

    def _page(self) -> Page:
        menu = self._menu
        aim = "maximise" if menu.sign > 0 else "minimise"
        title = f"Rule for {menu.lever.label}, to {aim} {menu.scale(bool(self._charges))}"
        if self._budget is not None:
            title += f"; it uses {self.spent:.4g} of a budget of {self._budget.limit:g} a row"
        return Page(title, [self._shown()], self.notes)


def learn_policy(
    estimator: Estimator,
    menu: Menu,
    cost: Any,
    limit: float | None,
    depth: int | None,
    covariates: str | Sequence[str] | None,
    leaf: int,
) -> Policy:
    """See `Fit.policy`."""
    problem, charges = menu.model.problem, read_charges(menu, cost)
    costs = cost_table(charges, problem.data, len(menu.values))
    if any(np.ndim(charge.amount) for charge in charges):
        require_unrelated(context_of(menu.model), costs.sum(1, keepdims=True), "cost")
    spend = _spend(menu, charges, costs)
    budget = None if limit is None else _budget(menu, finite_number(limit, "budget"), spend)
    rule: Rule = EffectRule(menu, costs, budget)
    if depth is not None:
        _check_count("depth", depth, 0, _MAX_DEPTH)
        _check_count("leaf", leaf, 1, problem.n)
        features = features_of(problem.data, usable_covariates(problem.data, covariates))
        rule = TreeRule(menu, costs, budget, features, int(depth), int(leaf))
    elif covariates is not None:
        raise ValueError("covariates= are those that a tree may split on; pass depth=2 with it.")
    kept, choice = [charge.for_new_rows() for charge in charges], rule.choose(problem, costs, spend)
    return Policy(estimator, menu, rule, kept, costs, budget, choice)


def _spend(menu: Menu, charges: Sequence[Charge], costs: np.ndarray) -> np.ndarray:
    return costs if charges else np.broadcast_to(menu.units, costs.shape)


def _budget(menu: Menu, limit: float, spend: np.ndarray) -> Budget:
    if menu.profit:
        raise ValueError(
            "A budget limits what is spent on a treatment, and a price spends nothing."
        )
    budget = Budget(limit, spend, menu.model.problem.weights.cpu().numpy())
    if limit < budget.least:
        raise ValueError(
            f"budget={limit:g} is below {budget.least:g}, which the cheapest option costs. It is "
            "the most to spend per row, on average."
        )
    return budget


def _check_count(name: str, value: Any, lowest: int, highest: int) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and lowest <= value <= highest):
        raise ValueError(
            f"{name} must be a whole number from {lowest} to {highest:,}; got {value!r}."
        )
