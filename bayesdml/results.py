"""`Fit`: what users hold, and every question that they can ask of it."""

from dataclasses import dataclass
from typing import Any

from bayesdml import targets
from bayesdml.debias import Debiased
from bayesdml.estimand import Target
from bayesdml.inference import BayesianModel
from bayesdml.report import Report
from bayesdml.trained import Trained


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. It never changes, and no question retrains it."""

    trained: Trained

    def compare(self, *wanted: str | Target, by: Any = None, level: float = 0.95) -> Report:
        """The `posterior`, `debiased` and `corrected` intervals of each target; "slope" if none."""
        resolved = [targets.resolve(target, by) for target in wanted or ("slope",)]
        return Report(self.trained, tuple(self.trained.answer(each, level) for each in resolved))

    def debias(
        self, target: str | Target = "slope", *, by: Any = None, level: float = 0.95
    ) -> Debiased:
        """The influence-function estimate, with ψ, Λ and diagnostics."""
        return self.trained.debias(targets.resolve(target, by), level)

    @property
    def model(self) -> BayesianModel:
        """The whole Pyro model, for `pyro.render_model` or `Predictive`."""
        return BayesianModel(self.trained.problem, self.trained.posterior.network)

    @property
    def converged(self) -> bool:
        """SVI came to rest, or NUTS had no divergence."""
        return self.trained.posterior.converged

    @property
    def convergence_note(self) -> str:
        return self.trained.posterior.note
