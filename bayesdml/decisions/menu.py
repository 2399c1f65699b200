"""The options among which a rule chooses, and what each is worth to a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml._util.wording import listed
from bayesdml.analysis.rows import reading, with_treatments_of
from bayesdml.core.problem import Problem
from bayesdml.estimand import State, Subject
from bayesdml.estimation import Estimator
from bayesdml.families.curves import FEW_VALUES
from bayesdml.targets import outcomes
from bayesdml.targets.combinations import CombinationLever, combination_lever
from bayesdml.targets.levers import Lever, SourceLever
from bayesdml.targets.pricing import corners_of, is_programme, price_range
from bayesdml.targets.selection import Treatments, lever

Objective = Literal["outcome", "profit"]

# Near its best a payoff is flat, so a grid this fine loses about a part in a thousand of its range.
_GRID_POINTS = 41
# Fitted rows whose other treatments stand for the usual ones.
_DONORS = 8


@dataclass(frozen=True, eq=False)
class Menu:
    """G `values` of a lever, the first being the base.

    Attributes:
        profit: A row earns (value − cost)·m. Otherwise it is worth m less its cost.
        sign: −1 where a lower outcome is better; the cost then adds to it.
        share: Which of several shares is the outcome m.
    """

    model: Estimator
    lever: Lever
    values: np.ndarray
    profit: bool
    sign: float
    share: int

    @cached_property
    def labels(self) -> list[str]:
        return self.lever.texts(self.values)

    @property
    def units(self) -> np.ndarray:
        """How many times each option pays a cost that is given as one number, (G,)."""
        moved = self.lever
        if self.profit:
            return np.ones_like(self.values)
        if isinstance(moved, CombinationLever):
            return np.array([float(int(code).bit_count()) for code in self.values])
        base = moved.two_values or moved.levels
        return 1.0 * (self.values != base[0]) if base else self.values

    def scale(self, costly: bool) -> str:
        problem = self.model.problem
        if self.profit:
            return "profit per row"
        names = problem.data.alternatives
        name = f"share of {names[self.share]}" if names else outcomes.scale(problem)
        return name + (" less cost" if self.sign > 0 else " plus cost") * costly

    def worth(
        self, state: State, values: Tensor, cost: Tensor, moved: Lever | None = None
    ) -> Tensor:
        """Of each row, (..., n), at values and costs that broadcast against it."""
        mean = outcomes.means(state, (moved or self.lever).set(state, values))[..., self.share]
        return (values - cost) * mean if self.profit else mean - self.sign * cost

    def every_worth(self, state: State, costs: Tensor, moved: Lever | None = None) -> Tensor:
        """Of every option, (..., n, G), given all the rows' costs (N, G)."""
        own = costs[state.part].T
        own = own.reshape(len(own), *[1] * (state.phi.ndim - 2), -1)
        return self.worth(state, state.along(self.values), own, moved).movedim(0, -1)

    @torch.no_grad()
    def gains(self, rows: Problem, phi: Tensor, costs: np.ndarray) -> np.ndarray:
        """What a rule maximises, (n, G), at each row's φ.

        A rule reads the covariates alone, so any other treatments take their usual values.
        """
        fitted, count = self.model.problem, _DONORS if self.lever.leaves_some else 1
        total, charged = np.zeros(costs.shape), phi.new_tensor(costs)
        for donor in np.random.default_rng(0).integers(fitted.n, size=count).tolist():
            here = with_treatments_of(rows, fitted, donor)
            moved = reading(self.lever, here)
            for part in chunks(rows.n, len(self.values) * phi.shape[1]):
                state = State(here, phi[part], here.rows.take(part), part)
                total[part] += self.every_worth(state, charged, moved).cpu().numpy()
        return self.sign * total / count

    def decisions(self, choice: np.ndarray, index: pd.Index) -> pd.Series | pd.DataFrame:
        """Positions among the options, as values of the user's own columns."""
        moved, values = self.lever, self.values[choice]
        if isinstance(moved, CombinationLever):
            own = moved.settings(torch.tensor(values)).items()
            columns = {name: moved.sources[name].schema.column(v.numpy()) for name, v in own}
            return pd.DataFrame(columns, index.copy())
        if isinstance(moved, SourceLever):
            return pd.Series(moved.source.schema.column(values), index.copy(), name=moved.name)
        return pd.Series(values, index.copy(), name=moved.name)


def build_menu(
    estimator: Estimator,
    term: str | Sequence[str] | None,
    alternative: str | None,
    options: Any,
    bounds: tuple[float, float] | None,
    objective: Objective | None,
    costly: bool,
    minimise: bool,
) -> Menu:
    """See `Fit.policy`. `costly` says that a cost was given."""
    if objective not in (None, *get_args(Objective)):
        raise ValueError(f"objective must be 'outcome' or 'profit'; got {objective!r}.")
    if not estimator.problem.wiring.varying:
        raise ValueError(
            "A rule chooses by the covariates, and every coefficient of this fit is constant. Name "
            "covariates after a '|' in the formula."
        )
    profit = objective == "profit"
    model = estimator.averaging(Subject.QUANTITY if costly or profit else Subject.MEAN, by_row=True)
    problem, moved = model.problem, _lever(model.problem, term, alternative)
    numeric = not isinstance(moved, CombinationLever) and not is_programme(moved)
    if costly and numeric and objective is None:
        raise ValueError(
            f"Say what the cost means for '{moved.name}'. If it is a price, objective='profit' "
            "maximises (price − cost)·outcome. If it is a dose or an arm, objective='outcome' "
            "maximises the outcome less the cost of what is given."
        )
    if profit and (minimise or not numeric or problem.likelihood.family.has_levels):
        raise ValueError(
            "objective='profit' needs a price to set and a demand to sell to, and it is always "
            f"maximised. For '{moved.name}' use objective='outcome'."
        )
    values = _values(moved, options, bounds)
    return Menu(
        model, moved, values, profit, -1.0 if minimise else 1.0, _share(problem, alternative)
    )


def _lever(problem: Problem, term: str | Sequence[str] | None, alternative: str | None) -> Lever:
    treatments, choice = Treatments(problem), problem.likelihood.family.choice
    if term is not None and not isinstance(term, str):
        return combination_lever(problem, "policy", term)
    if term is None and len(treatments.columns) > 1 and not choice:
        each = (treatments.lever("policy", name, None) for name in treatments.columns)
        if all(moved.two_values for moved in each):
            return combination_lever(problem, "policy", None)
    name = term and treatments.column_behind(term)
    return lever(problem, "policy", name, alternative if choice else None)


def _share(problem: Problem, alternative: str | None) -> int:
    names = problem.data.alternatives
    if not names and alternative is not None:
        raise ValueError("alternative= is for a choice or an outcome with levels; leave it out.")
    if names and str(alternative) not in names:
        raise ValueError(
            f"The outcome is a set of shares, and a rule raises one of them: pass alternative= "
            f"with one of {listed(names, 25)}."
        )
    return names.index(str(alternative)) if names else 0


def _values(moved: Lever, options: Any, bounds: tuple[float, float] | None) -> np.ndarray:
    if options is not None and bounds is not None:
        raise ValueError("Pass options= or bounds=, not both.")
    if options is not None:
        values = moved.parse(options, "options")
        if len(values) < 2:
            raise ValueError(
                f"options must hold two or more values to choose from; got {options!r}."
            )
        return values.copy()
    if bounds is None and (moved.levels or len(moved.observed.unique()) <= FEW_VALUES):
        values = np.array(moved.levels or moved.observed.unique().tolist())
        return values[~np.array(moved.outside(values))]
    low, high = price_range(moved, bounds)
    # Steps of a round size give prices that can be quoted.
    digits = 1 - int(np.floor(np.log10((high - low) / _GRID_POINTS)))
    grid = np.linspace(low, high, _GRID_POINTS).round(digits)[1:-1]
    return np.unique([low, high, *grid, *(at for at in corners_of(moved) if low < at < high)])
