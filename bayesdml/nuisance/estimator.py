"""Learn the treatment's law with the user's own estimator, such as scikit-learn's or LightGBM's."""

import copy
from typing import Any

import numpy as np
import torch

from bayesdml.core.problem import Problem
from bayesdml.nuisance.folds import Fold
from bayesdml.nuisance.learners import ThetaModel
from bayesdml.nuisance.treatment import NetworkLaw, Prediction


def is_estimator(treatment: Any) -> bool:
    """Whether `treatment=` is something to fit, and not a stated law."""
    return all(callable(getattr(treatment, name, None)) for name in ("fit", "predict"))


class EstimatorLaw(NetworkLaw):
    """Fits a copy of `estimator` to each fold's covariates, in their own units.

    A classifier gives the chances of a discrete treatment's values. A regressor gives the means of
    the others, whose spread is then taken to be the same in every row.
    """

    may_pool = False

    def __init__(self, problem: Problem, estimator: Any, curved: bool = False) -> None:
        super().__init__(problem, curved)
        if isinstance(estimator, type):
            name = estimator.__name__
            raise TypeError(f"treatment= got the class {name}; pass an instance, as in {name}().")
        name, terms = type(estimator).__name__, ", ".join(problem.data.terms)
        self.classifies = hasattr(estimator, "predict_proba")
        if self.classifies and self.continuous:
            raise ValueError(
                f"treatment= is the classifier {name}, but {terms} takes many values. Pass a "
                "regressor."
            )
        if not self.classifies and hasattr(estimator, "decision_function"):
            raise ValueError(
                f"treatment= is the classifier {name}, which has no predict_proba. Pass one that "
                "gives probabilities."
            )
        self.estimator, data = estimator, problem.data
        extras = [each for each in (data.offset, data.trials) if each is not None]
        self.x = np.column_stack([data.x, *extras])

    def learn(self, fold: Fold, theta: ThetaModel) -> Prediction:
        used, held = fold.law_rows.cpu().numpy(), fold.held.cpu().numpy()
        cell, cells = self.cell.cpu().numpy()[used], len(self.levels)
        chances = self._chances(self.x[used], cell, self.x[held])
        centres = self.levels[:, None].repeat(1, len(held), 1)
        scale = centres.new_zeros(centres.shape[1:])
        dummies = np.eye(cells)[:, 1:]
        for j in self.continuous:
            values = self.t[fold.law_rows, j].cpu().numpy()
            model = self._fitted(np.column_stack([self.x[used], dummies[cell]]), values)
            for c in range(cells):
                at = np.column_stack([self.x[held], dummies[np.full(len(held), c)]])
                centres[c, :, j] = torch.tensor(self._checked(model.predict(at)).ravel())
            # Any constant serves, since `assemble` takes the spread from held-out residuals.
            scale[:, j] = self.t[:, j].std()
        return Prediction(centres, centres.new_tensor(chances), scale)

    def _chances(self, x: np.ndarray, cell: np.ndarray, at: np.ndarray) -> np.ndarray:
        """(cells, held rows)."""
        chances = np.zeros((len(self.levels), len(at)))
        if len(chances) == 1:
            return chances + 1
        if self.classifies:
            chances[np.unique(cell)] = self._checked(self._fitted(x, cell).predict_proba(at)).T
            return chances
        for c in range(1, len(chances)):
            chances[c] = self._checked(self._fitted(x, (cell == c) * 1.0).predict(at)).ravel()
        chances[0] = 1 - chances.sum(0)
        # A regression can leave [0, 1]. Such rows then fall to the floor on Λ, which is reported.
        return chances.clip(0) / chances.clip(0).sum(0)

    def _fitted(self, x: np.ndarray, y: np.ndarray) -> Any:
        model = copy.deepcopy(self.estimator)
        if hasattr(model, "get_params"):
            unseeded = [
                name
                for name, value in model.get_params().items()
                if name.endswith("random_state") and value is None
            ]
            model.set_params(**dict.fromkeys(unseeded, int(torch.randint(2**31 - 1, ()))))
        model.fit(x, y)
        return model

    def _checked(self, predictions: Any) -> np.ndarray:
        values = np.asarray(predictions, dtype=float)
        if count := int((~np.isfinite(values)).sum()):
            raise ValueError(
                f"treatment= ({type(self.estimator).__name__}) made {count} predictions that are "
                "not finite."
            )
        return values
