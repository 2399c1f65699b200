"""`did`: difference-in-differences, and the `DiD` that it returns."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import pandas as pd

from bayesdml import adoption, families, storage
from bayesdml._util.display import Displayed, Page
from bayesdml._util.isolation import isolated, isolated_methods
from bayesdml._util.seeds import Stream, child_seed
from bayesdml.adoption import PanelEstimator, PretrendTest, average
from bayesdml.core.settings import Settings
from bayesdml.data.scope import caller_scope
from bayesdml.debias import Debiased
from bayesdml.estimation import Trainer
from bayesdml.families import Family
from bayesdml.nuisance import default_folds, default_repeats
from bayesdml.report import Report, section
from bayesdml.report.adoption import PanelPlots, cohort_table, describe_panel

Window = tuple[int, int] | None


def did(
    formula: str,
    data: Any,
    *,
    time: str,
    unit: str | None = None,
    group: str | None = None,
    family: str | Family = "normal",
    control: str | None = None,
    anticipation: int = 0,
    base: str = "universal",
    cluster: Any = None,
    weights: Any = None,
    offset: Any = None,
    method: str = "svi",
    functions: Mapping[str, Callable[..., Any]] | None = None,
    missing: str = "raise",
    folds: int | None = None,
    repeats: int | None = None,
    chains: int = 4,
    draws: int = 500,
    warmup: int = 50,
    n_jobs: int = 1,
    seed: int = 0,
    progress: bool = True,
) -> "DiD":
    """Estimate the effects of a treatment that units adopt, at one date or at several.

    It assumes that without the treatment, units with the same covariates would have had parallel
    trends on the family's link scale.

    Args:
        formula: "outcome ~ on | covariates", where `on` is 0 before a row's unit adopts and 1 from
            then on. The bar is optional. A panel's covariates are read in each unit's first period.
        data: A pandas, polars or Arrow table.
        time: The column of periods: evenly spaced numbers, dates or pandas periods, or ordered
            categories.
        unit: The column of the units that a panel follows. They may enter late and leave early.
        group: In place of `unit`, for repeated cross sections: the column whose values adopt.
        family: "normal", "poisson", "logit", "probit", "fractional_logit" or "fractional_probit".
            Only its link matters, and effects are always on the outcome's scale.
        control: "never" or "not_yet" treated. The default is "never" if at least five are.
        anticipation: How many periods before adoption the outcome may already respond.
        base: "universal" measures every change from the last unaffected period. "varying"
            measures those before it from one period to the next.
        cluster: A column name or array. The default is `unit`, or `group` if there are ten.
        weights: Sampling weights, as a column name or array. A unit keeps that of its first period.
        offset: Added to the index, such as a log exposure.
        method: "svi" or "nuts", for the posterior of the untreated trend.
        functions: Your own functions that the formula calls, by name.
        missing: "raise", or "drop" to leave out incomplete rows and to accept gaps in a unit's
            periods.
        folds: As in `fit`.
        repeats: As in `fit`.
        chains: As in `fit`.
        draws: As in `fit`.
        warmup: As in `fit`.
        n_jobs: As in `fit`.
        seed: As in `fit`.
        progress: As in `fit`.

    Example:
        ```python
        import causaldata

        import bayesdml as bd

        castle = causaldata.castle.load_pandas().data
        study = bd.did("l_homicide ~ post", castle, unit="sid", time="year", anticipation=1)
        print(study)
        ```
    """
    chosen = families.resolve(family)
    adoption.link_of(chosen)
    roles, rules = adoption.Roles(time, unit, group), adoption.Rules(control, anticipation, base)
    given = {"cluster": cluster, "weights": weights, "offset": offset}
    dataset, panel, labels = adoption.read_panel(
        formula, data, roles, rules, given, missing, caller_scope(functions)
    )
    n = len(dataset.y)
    folds = default_folds(n) if folds is None else folds
    repeats = default_repeats(n) if repeats is None else repeats
    method = method.strip().lower() if isinstance(method, str) else method
    settings = Settings(method, seed, folds, repeats, "two-way", chains, draws, warmup, n_jobs)
    with isolated(child_seed(settings.seed, Stream.TRAINING)):
        trainer = Trainer(settings, None, None, progress)
        study = DiD(adoption.train_panel(dataset, panel, labels, chosen, trainer))
    if not study.converged:
        warnings.warn(study.estimator.posterior.note, RuntimeWarning, stacklevel=2)
    return study


@isolated_methods
@dataclass(frozen=True, eq=False, repr=False)
class DiD(Displayed):
    """A difference-in-differences study. It never changes, and no question retrains it."""

    estimator: PanelEstimator

    def compare(
        self,
        *wanted: str,
        by: Any = None,
        window: Window = None,
        balanced: bool = False,
        relative: bool = False,
        level: float = 0.95,
    ) -> Report:
        """The `posterior`, `debiased` and `corrected` intervals of each target; "att" if none.

        Args:
            wanted: "att", the mean effect on the treated rows; "event_study", by periods since
                adoption; "cohort", by date of adoption; "period"; or "cohort_period".
            by: Groups of units, each compared with its own controls: a covariate, `targets.bins`
                of one, a value for each row, or a list of those to be crossed.
            window: The first and the last period since adoption to use, such as (-4, 5).
            balanced: Use only the cohorts that are seen throughout the window.
            relative: Give each effect as a share of the treated rows' mean without the treatment.
            level: Of the intervals, and of the band for all of a target's terms at once.

        Example:
            ```python
            print(study.compare("att", "event_study", window=(-3, 3)))
            ```
        """
        targets = [average(each, None, window, balanced, relative) for each in wanted or ["att"]]
        return Report((section(None, self.estimator, targets, by, level),))

    def debias(
        self,
        target: str = "att",
        *,
        by: Any = None,
        window: Window = None,
        balanced: bool = False,
        relative: bool = False,
        level: float = 0.95,
    ) -> Debiased:
        """The influence-function estimate, with its covariance and each unit's ψ.

        Example:
            ```python
            print(study.debias("att").interval)
            ```
        """
        return self.estimator.debias(average(target, by, window, balanced, relative), level)

    def pretrend_test(self, *, by: Any = None, window: Window = None) -> PretrendTest:
        """Test that the event study is zero before adoption. Arguments as in `compare`.

        Example:
            ```python
            print(study.pretrend_test(window=(-4, 0)))
            ```
        """
        estimand = self.estimator.estimand(average("event_study", by, window))
        debiased = self.estimator.debiaser(estimand, 0.95, "population")[0]
        if (test := adoption.pretrend_test(estimand, debiased)) is None:
            raise ValueError(
                "There is no trend before adoption to test: that needs a cohort with two "
                "unaffected periods" + f" in the window {window}" * (window is not None) + "."
            )
        return test

    @property
    def cohorts(self) -> pd.DataFrame:
        """A row for each date of adoption: its units, its rows, and how many are treated."""
        return cohort_table(self.estimator)

    @property
    def plot(self) -> PanelPlots:
        """`study.plot()` draws the event study. It has `cohorts`, `trends` and `overlap` too."""
        return PanelPlots(self.estimator)

    @property
    def converged(self) -> bool:
        """SVI came to rest, or NUTS had no divergence."""
        return self.estimator.posterior.converged

    def save(self, path: str | PathLike[str]) -> None:
        """Write the study, with its data, to one file that `bayesdml.load` reads."""
        storage.save(self.estimator, path)

    def _page(self) -> Page:
        return describe_panel(self.estimator)
