"""The two kinds of rule. Each is learnt from all rows, and again without each fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from bayesdml.analysis.columns import Covariate, round_between
from bayesdml.core.problem import Problem
from bayesdml.data import Dataset
from bayesdml.decisions import trees
from bayesdml.decisions.budgets import Budget, best_options, lots, shadow_price
from bayesdml.decisions.menu import Menu
from bayesdml.estimand import Estimand

# Each halving of a tree's shadow price is a whole search.
_TREE_HALVINGS = 8
# Additions that one search may take: about a minute.
_MAX_SEARCH = 2e10


class Rule(Protocol):
    def choose(self, rows: Problem, costs: np.ndarray, spend: np.ndarray) -> np.ndarray:
        """Each row's option by position, (n,), given each option's cost and spend (n, G)."""

    def held_out(self) -> list[np.ndarray]:
        """For some splits into folds, each fitted row's option under a rule that never saw it."""


@dataclass(frozen=True, eq=False)
class EffectRule:
    """Each row gets the option that the fitted θ(x) favours."""

    menu: Menu
    costs: np.ndarray
    budget: Budget | None

    def choose(self, rows: Problem, costs: np.ndarray, spend: np.ndarray) -> np.ndarray:
        return best_options(self._gains(rows, costs), spend, self._price * lots(rows.data.index))

    def held_out(self) -> list[np.ndarray]:
        problem, found = self.menu.model.problem, []
        drawn = lots(problem.data.index)
        for split in self.menu.model.splits:
            gains, fold = self.menu.gains(problem, split.phi, self.costs), split.fold.cpu().numpy()
            choice = gains.argmax(1)
            for rows in (fold == k for k in np.unique(fold)):
                if self.budget is not None:
                    own = self.budget.of(rows)
                    prices = shadow_price(gains[rows], own, drawn[rows]) * drawn[rows]
                    choice[rows] = best_options(gains[rows], own.spend, prices)
            found.append(choice)
        return found

    @cached_property
    def _price(self) -> float:
        if self.budget is None:
            return 0.0
        problem = self.menu.model.problem
        return shadow_price(self._gains(problem, self.costs), self.budget, lots(problem.data.index))

    def _gains(self, rows: Problem, costs: np.ndarray) -> np.ndarray:
        return self.menu.gains(rows, self.menu.model.posterior.network(rows.inputs), costs)


@dataclass(frozen=True, eq=False)
class Feature:
    """A covariate cut at `edges`, each in the bin below it; or whether it is at one `level`."""

    covariate: Covariate
    edges: np.ndarray
    level: float | None = None

    def bins(self, data: Dataset) -> np.ndarray:
        values = self.covariate.values(data)
        if self.level is None:
            return np.searchsorted(self.edges, values)
        return (values == self.level).astype(np.intp)

    def condition(self, cut: int, low: bool) -> str:
        own = self.covariate
        if self.level is None:
            return f"{own.name} {'<=' if low else '>'} {own.text(self.edges[cut])}"
        if low and len(own.levels) == 2:
            return f"{own.name} is {own.text(own.levels[0])}"
        return f"{own.name} is {'not ' * low}{own.text(self.level)}"


def features_of(data: Dataset, covariates: Sequence[Covariate]) -> list[Feature]:
    found = []
    for own in covariates:
        if own.levels:
            levels = own.levels[len(own.levels) == 2 :]
            found += [Feature(own, np.zeros(1), level) for level in levels]
            continue
        values = own.values(data)
        distinct = lower = np.unique(values)
        if len(distinct) > trees.MAX_BINS:
            shares = np.arange(1, trees.MAX_BINS) / trees.MAX_BINS
            lower = np.unique(np.quantile(values, shares, method="inverted_cdf"))
        lower = lower[lower < distinct[-1]]
        upper = distinct[np.searchsorted(distinct, lower, "right")]
        edges = [round_between(*ends) for ends in zip(lower.tolist(), upper.tolist(), strict=True)]
        found.append(Feature(own, np.array(edges)))
    return found


@dataclass(frozen=True, eq=False)
class TreeRule:
    """A tree on the debiased worth of each option in each row, with `least` rows a leaf or more."""

    menu: Menu
    costs: np.ndarray
    budget: Budget | None
    features: Sequence[Feature]
    depth: int
    least: int

    def __post_init__(self) -> None:
        (n, options), count = self.costs.shape, len(self.features)
        if self.depth > 1 and count**2 / 2 * n * options > _MAX_SEARCH:
            raise ValueError(
                f"A tree on {n:,} rows, {count:,} covariates or levels and {options} options is "
                "too large a search. Name fewer with covariates= or options=, or pass depth=1."
            )

    @cached_property
    def tree(self) -> trees.Node:
        return self._grow(np.ones(len(self.costs), dtype=bool))

    def choose(self, rows: Problem, costs: np.ndarray, spend: np.ndarray) -> np.ndarray:
        return trees.choices(self.tree, self._binned(rows.data))

    def held_out(self) -> list[np.ndarray]:
        fold = self.menu.model.splits[0].fold.cpu().numpy()
        choice = np.empty_like(fold)
        for rows in (fold == k for k in np.unique(fold)):
            choice[rows] = trees.choices(self._grow(~rows), self._bins[:, rows])
        return [choice]

    def leaves(self) -> list[tuple[str, int, np.ndarray]]:
        """Each leaf's conditions, its option, and which fitted rows it holds."""
        found = []
        for path, option in trees.leaves(self.tree):
            # Of two conditions on the same side of one feature, the later implies the earlier.
            texts = {
                (s.feature, low): self.features[s.feature].condition(s.cut, low) for s, low in path
            }
            inside = np.ones(len(self.costs), dtype=bool)
            for split, low in path:
                inside &= (self._bins[split.feature] <= split.cut) == low
            found.append((" and ".join(texts.values()) or "all rows", option, inside))
        return found

    def _binned(self, data: Dataset) -> np.ndarray:
        return np.stack([feature.bins(data) for feature in self.features])

    @cached_property
    def _bins(self) -> np.ndarray:
        return self._binned(self.menu.model.problem.data)

    @cached_property
    def _scores(self) -> np.ndarray:
        """ψ of giving each option to every row, (n, G)."""
        menu = self.menu
        costs = menu.model.problem.weights.new_tensor(self.costs)
        estimand = Estimand(
            "policy",
            tuple(menu.labels),
            "",
            lambda state: menu.every_worth(state, costs),
            uses_treatment=menu.lever.leaves_some,
        )
        return menu.sign * menu.model.debiaser(estimand, 0.95, "population")[0].influence

    def _grow(self, rows: np.ndarray) -> trees.Node:
        weights = self.menu.model.problem.weights.cpu().numpy()[rows, None]
        bins, scores = np.ascontiguousarray(self._bins[:, rows]), self._scores[rows]
        if self.budget is None:
            return trees.grow(bins, weights * scores, self.depth, self.least)
        budget, grown = self.budget.of(rows), {}

        def choose(price: float) -> np.ndarray:
            rewards = weights * (scores - price * budget.spend)
            grown[price] = trees.grow(bins, rewards, self.depth, self.least)
            return trees.choices(grown[price], bins)

        return grown[budget.least_price(choose, budget.typical_price(scores), _TREE_HALVINGS)]
