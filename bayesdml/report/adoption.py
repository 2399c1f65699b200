"""A difference-in-differences study's printed form and its plots."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesdml._util.display import Page
from bayesdml._util.isolation import isolated_methods
from bayesdml._util.wording import counted, listed
from bayesdml.adoption import PanelEstimator, average
from bayesdml.report.comparison import Report, section
from bayesdml.report.notes import about_fit
from bayesdml.report.summary import headline

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONTROLS = {"never": "never treated", "not_yet": "not yet treated"}
# Arbitrary: a screenful.
_MOST_COHORTS = 25


def cohort_table(estimator: PanelEstimator) -> pd.DataFrame:
    panel = estimator.panel
    count = len(panel.adoption)
    treated = panel.period >= panel.adoption[panel.row_cohort]
    table = pd.DataFrame(
        {
            "cohort": [panel.cohort_name(cohort) for cohort in range(count)],
            "units": np.bincount(panel.cohort),
            "rows": np.bincount(panel.row_cohort),
            "treated rows": np.bincount(panel.row_cohort[treated], minlength=count),
        }
    )
    return table if panel.paired else table.drop(columns="units")


def describe_panel(estimator: PanelEstimator) -> Page:
    """A study's own printed form."""
    panel, problem, settings = estimator.panel, estimator.problem, estimator.settings
    (adopter, time, on), rules, cluster = panel.names, panel.rules, problem.data.cluster
    full = len(panel.unit) == len(panel.cohort) * len(panel.periods)
    used = [problem.data.covariates[at] for at in problem.data.main_inputs]
    facts = {
        "design": f"{'un' * (not full)}balanced panel of {len(panel.cohort):,} by {adopter!r}"
        if panel.paired
        else f"repeated cross sections, grouped by {adopter!r}",
        "periods": f"{len(panel.periods)} of {time!r}, {panel.periods[0]} to {panel.periods[-1]}",
        "treatment": repr(on),
        "controls": _CONTROLS[str(rules.control)],
        "anticipation": counted(rules.anticipation, "period") * bool(rules.anticipation),
        "parallel trends": f"in the {estimator.units.trends.link.scale}"
        + f", given {listed(used, 6)}" * bool(used),
        "clusters": "" if cluster is None else f"{cluster.max() + 1:,}",
        "cross-fitting": f"{settings.folds} folds, {counted(settings.repeats, 'split')}"
        * bool(used),
    }
    table = pd.DataFrame([fact for fact in facts.items() if fact[1]], columns=["part", "value"])
    cohorts, notes = cohort_table(estimator), about_fit(estimator)
    if len(cohorts) > _MOST_COHORTS:
        notes.append(f"These are the last {_MOST_COHORTS} of {len(cohorts)} cohorts; see .cohorts.")
    title = f"Difference-in-differences of {headline(estimator)}"
    return Page(title, [table, cohorts.tail(_MOST_COHORTS)], notes)


@isolated_methods
@dataclass(frozen=True, eq=False, repr=False)
class PanelPlots:
    """The plots of a study. Each draws on `ax`, or on a new figure, and returns the axes."""

    estimator: PanelEstimator

    def __call__(
        self,
        *wanted: str,
        by: Any = None,
        window: tuple[int, int] | None = None,
        balanced: bool = False,
        relative: bool = False,
        method: str = "debiased",
        ax: "Axes | None" = None,
    ) -> Any:
        """As `study.compare(...).plot()`; the event study if no target is named."""
        names = wanted or ["event_study"]
        targets = [average(each, None, window, balanced, relative) for each in names]
        return Report((section(None, self.estimator, targets, by, 0.95),)).plot(ax, method=method)

    def event_study(self, **options: Any) -> "Axes":
        """The effect by periods since adoption, with its band. Options as in calling `plot`."""
        return self("event_study", **options)

    def cohorts(self, **options: Any) -> "Axes":
        """Each cohort's own event study. Options as in calling `plot`."""
        return self("cohort_period", **options)

    def trends(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each cohort's mean outcome in each period, as observed."""
        from bayesdml.report.plots import cohorts

        return cohorts.trends(self.estimator, ax)

    def overlap(self, *, ax: "Axes | None" = None) -> "Axes":
        """The learnt chance of adopting, among the adopters and among their controls."""
        from bayesdml.report.plots import cohorts

        return cohorts.overlap(self.estimator, ax)

    def __repr__(self) -> str:
        names = (name for name in vars(PanelPlots) if not name.startswith("_"))
        return f"Plots of a study: {', '.join(f'.{name}()' for name in names)}"
