"""`fit.plot`: each plot's arguments are checked here, and matplotlib is imported on first use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bayesdml import targets
from bayesdml._util.isolation import isolated_methods
from bayesdml._util.wording import listed
from bayesdml.analysis import prediction
from bayesdml.analysis.first_stage import strength_of
from bayesdml.estimand import Subject, Target
from bayesdml.estimation import Estimator
from bayesdml.report.comparison import Report, section
from bayesdml.targets import covariates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEW_VALUES = 10


@isolated_methods
@dataclass(frozen=True, eq=False, repr=False)
class Plots:
    """The plots of a fit. Each draws on `ax`, or on a new figure, and returns the axes.

    `term` picks a treatment or a term of θ; the default is the first slope.
    """

    estimator: Estimator

    def __call__(self, *wanted: str | Target, by: Any = None, ax: "Axes | None" = None) -> Any:
        """The targets' intervals side by side, as `fit.compare(...).plot()`."""
        return Report((section(None, self.estimator, wanted, by, 0.95),)).plot(ax=ax)

    def effects(self, term: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """The distribution over rows of a term of θ(x)."""
        from bayesdml.report.plots import effects

        term = self._term(term)
        scale = self.estimator.estimand(targets.slope(term)).scale
        weights = self.estimator.problem.weights.cpu().numpy()
        return effects.distribution(ax, self._theta(term), weights, term, scale)

    def effect(
        self, covariate: str, term: str | None = None, *, ax: "Axes | None" = None, **options: Any
    ) -> "Axes":
        """The average slope along a covariate, over the rows' own; by group if it has few values.

        `options` go to `targets.effect_curve`.
        """
        from bayesdml.report.plots import effects

        values, term = (
            covariates.covariate(self.estimator.problem.data, covariate),
            self._term(term),
        )
        if not options and (values.dtype.kind == "O" or values.nunique() <= _FEW_VALUES):
            return self(targets.slope(term), by=covariate, ax=ax)
        if values.dtype.kind in "Mm":
            raise ValueError(
                f"{covariate!r} holds dates or durations, and a curve needs numbers. Fit with a "
                "numeric column in its place, such as the days since the start, and plot that."
            )
        drawn = self(targets.effect_curve(covariate, targets.slope(term), **options), ax=ax)
        effects.behind_curve(drawn, values.to_numpy(), self._theta(term))
        return drawn

    def dose_response(self, *grid: Any, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """The mean outcome along a treatment. Arguments go to `targets.dose_response`."""
        return self(targets.dose_response(*grid, **options), ax=ax)

    def overlap(self, term: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """The propensity's density in each arm, or a dose against its expectation."""
        from bayesdml.report.plots import checks

        return checks.overlap(
            self.estimator, _position(term, self.estimator.problem.data.terms), ax
        )

    def first_stage(self, term: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """An endogenous treatment against what the instruments make of it."""
        from bayesdml.report.plots.first_stage import first_stage

        strength, data = strength_of(self.estimator), self.estimator.problem.data
        terms = [data.terms[at] for at in data.endogenous]
        position = _position(term, terms)
        return first_stage(strength, position, terms[position], ax)

    def curvature(self, *, ax: "Axes | None" = None) -> "Axes":
        """The smallest eigenvalue of each row's Λ, against the floor."""
        from bayesdml.report.plots import checks

        return checks.curvature(self.estimator, ax)

    def influence(
        self,
        target: str | Target = "slope",
        term: str | None = None,
        *,
        by: Any = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """ψ row by row, with the rows that move the estimate most."""
        from bayesdml.report.plots import checks

        debiased = self.estimator.debias(targets.resolve(target, by), 0.95)
        return checks.influence(
            self.estimator.problem, debiased, _position(term, debiased.terms), ax
        )

    def elbo(self, *, ax: "Axes | None" = None) -> "Axes":
        """SVI's objective at each step."""
        from bayesdml.report.plots import checks

        return checks.elbo(self.estimator, ax)

    def predictive(self, *, prior: bool = False, ax: "Axes | None" = None) -> "Axes":
        """The observed outcomes against data sets simulated from the posterior, or the prior.

        Censored durations are shown by their Kaplan–Meier curves.
        """
        from bayesdml.report.plots import predictive, survival

        model = self.estimator.model_of(Subject.DISTRIBUTION)
        if model.problem.data.censored is not None and not prior:
            return survival.survival(model, ax)
        return predictive.predictive(model, prior, ax)

    def __repr__(self) -> str:
        names = (name for name in vars(Plots) if not name.startswith("_"))
        return f"Plots of a fit: {', '.join(f'.{name}()' for name in names)}"

    def _term(self, term: str | None) -> str:
        likelihood = self.estimator.problem.likelihood
        terms = likelihood.terms
        return terms[likelihood.slopes[0] if term is None else _position(term, terms)]

    def _theta(self, term: str) -> Any:
        return prediction.theta(self.estimator)[term].to_numpy()


def _position(term: str | None, terms: Sequence[str]) -> int:
    if term is not None and term not in terms:
        raise ValueError(f"There is no term {term!r} to plot. Choose from {listed(terms, 30)}.")
    return 0 if term is None else terms.index(term)
