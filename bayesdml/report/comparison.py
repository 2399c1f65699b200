"""`Report`: the three answers about each target, from one fit or several."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesdml import targets
from bayesdml._util.display import Page
from bayesdml._util.isolation import isolated, isolated_methods
from bayesdml._util.table import Tabular
from bayesdml._util.wording import listed
from bayesdml.adoption import PanelEstimator, average
from bayesdml.core.settings import Over
from bayesdml.debias import METHODS, Answer, Debiased
from bayesdml.estimand import Target
from bayesdml.estimation import Estimator
from bayesdml.report.notes import Gravity, Note, about_answer, fit_warnings
from bayesdml.report.ranking import rank
from bayesdml.report.summary import headline

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Section:
    """One fit's result for each of the targets `names`: an answer, or why there is none.

    `name` is None where the report has no other fit.
    """

    name: str | None
    estimator: Estimator
    over: Over
    names: tuple[str, ...]
    results: tuple[Answer | str, ...]

    @property
    def answers(self) -> list[Answer]:
        return [each for each in self.results if isinstance(each, Answer)]

    def notes(self) -> list[Note]:
        pairs = zip(self.names, self.results, strict=True)
        reasons = (f"Not answered, {name}: {why}" for name, why in pairs if isinstance(why, str))
        refused = [Note(Gravity.UNANSWERED, text) for text in reasons]
        by_target: dict[str | None, list[Note]] = {}
        for answer in self.answers:
            own = about_answer(self.estimator, answer)
            by_target.setdefault(answer.estimand.name, []).extend(own)
        return [*refused, *_merged(by_target.items()), *fit_warnings(self.estimator)]


def _notes(sections: Sequence[Section], posterior: bool) -> tuple[str, ...]:
    """Worst first. Those about the plain `posterior` can be left out along with its rows."""
    found = sorted(_merged((each.name, each.notes()) for each in sections), key=lambda n: n.gravity)
    return tuple(note.text for note in found if posterior or note.gravity is not Gravity.POSTERIOR)


@isolated()
def section(
    name: str | None,
    estimator: Estimator,
    wanted: Sequence[str | Target],
    by: Any,
    level: float,
    over: Over = "population",
) -> Section:
    """Answer each target; "slope" or a study's "att" if none. Raises only if none is answered."""
    resolve: Callable[[Any, Any], Target] = targets.resolve
    default = "slope"
    if isinstance(estimator, PanelEstimator):
        resolve, default = average, "att"
    names, results, refusals = [], list[Answer | str](), []
    for target in [resolve(each, None) for each in wanted or [default]]:
        try:
            answer = estimator.answer(resolve(target, by), level, over)
        except ValueError as error:
            refusals.append(error)
            names.append(target.name)
            results.append(str(error))
        else:
            names.append(answer.estimand.name)
            results.append(answer)
    if len(refusals) == len(results):
        raise refusals[0]
    return Section(name, estimator, over, tuple(names), tuple(results))


@isolated_methods
@dataclass(frozen=True, eq=False, repr=False)
class Report(Tabular):
    """Posterior, debiased and corrected intervals side by side. Print it, export it or plot it."""

    sections: tuple[Section, ...]
    methods: tuple[str, ...] = METHODS

    @property
    def level(self) -> float:
        return self.sections[0].answers[0].debiased.level

    @property
    def notes(self) -> tuple[str, ...]:
        """What should change a reader's mind, worst first. A healthy fit has none."""
        return _notes(self.sections, "posterior" in self.methods)

    def to_frame(self) -> pd.DataFrame:
        """A row per target, term and method, and per `fit` if there are several.

        The columns are target, term, method, estimate, se, lower, upper, scale and extrapolation.
        A curve adds its simultaneous band, `band_lower` and `band_upper`.
        """
        frames = []
        for each in self.sections:
            label = {} if each.name is None else {"fit": each.name}
            for frame in (answer.to_frame() for answer in each.answers):
                own = frame[frame["method"].isin(self.methods)]
                frames.append(own.assign(**label)[[*label, *frame]])
        return pd.concat(frames, ignore_index=True)

    def debiased(self, target: str | int | None = None, fit: str | None = None) -> Debiased:
        """A target's debiased estimate, by its name or position, with ψ, Λ and diagnostics."""
        return self._answer(target, fit).debiased

    def draws(
        self, target: str | int | None = None, method: str = "posterior", fit: str | None = None
    ) -> pd.DataFrame:
        """The draws behind a target's "posterior" or "corrected" rows, a column per term."""
        if method not in ("posterior", "corrected"):
            raise ValueError(f"method must be 'posterior' or 'corrected'; got {method!r}.")
        answer = self._answer(target, fit)
        table = pd.DataFrame(getattr(answer, method), None, list(answer.estimand.terms), copy=True)
        return table.rename_axis("draw")

    def plot(
        self,
        ax: "Axes | Sequence[Axes] | None" = None,
        *,
        target: str | int | None = None,
        method: str = "debiased",
    ) -> Any:
        """The intervals side by side over the posterior density; a curve with its bands.

        Each target gets a panel, unless `ax` is one `Axes`, which they then share. Returns the
        axes: an array of them if there are several. A curve shows one `method`, or "all".
        """
        from bayesdml.report.plots.intervals import plot_report

        if method not in (*METHODS, "all"):
            raise ValueError(f"method must be one of {listed([*METHODS, 'all'])}; got {method!r}.")
        names = list(self.sections[0].names)
        chosen = range(len(names)) if target is None else [_position("target", target, names)]
        results = ({each.name: each.results[i] for each in self.sections} for i in chosen)
        panels = [{k: v for k, v in each.items() if isinstance(v, Answer)} for each in results]
        if not any(panels):
            raise ValueError(self.sections[0].results[chosen[0]])
        return plot_report(list(filter(None, panels)), ax, self.methods, method)

    def loo(self) -> pd.DataFrame:
        """`az.compare` of the fits, best first. It refuses likelihoods that are not comparable."""
        if any(isinstance(each.estimator, PanelEstimator) for each in self.sections):
            raise ValueError(
                "A difference-in-differences study models no treated row to be ranked."
            )
        return rank({str(each.name): each.estimator for each in self.sections})

    def _answer(self, target: str | int | None, fit: str | None) -> Answer:
        fits = [each.name for each in self.sections]
        own = self.sections[_position("fit", fit, fits)]
        result = own.results[_position("target", target, list(own.names))]
        if isinstance(result, str):
            raise ValueError(result)
        return result

    def _shown(self) -> pd.DataFrame:
        table = self.to_frame()
        return table if table["extrapolation"].any() else table.drop(columns="extrapolation")

    def _warnings(self) -> Sequence[str]:
        return self.notes

    def _page(self) -> Page:
        table, legend = self._shown(), []
        if "extrapolation" in table:
            table["term"] += table.pop("extrapolation").map({True: " *", False: ""})
            late = any(each.estimator.problem.data.censored is not None for each in self.sections)
            legend.append(
                "* Extrapolation: it asks about treatments outside the observed range"
                + ", or times past the follow-up, which targets.restricted_mean avoids" * late
                + "."
            )
        first = self.sections[0]
        subject = f"{len(self.sections)} fits" if first.name else headline(first.estimator)
        title = f"{subject}; {100 * self.level:g}% intervals"
        title += " for the fitted rows" * (first.over == "sample")
        title += ", and a band for all terms at once" * ("band_lower" in table)
        return Page(title, [table], [*legend, *self.notes])


def _merged(owners: Iterable[tuple[str | None, list[Note]]]) -> list[Note]:
    """Each note once, led by its owners' names unless every owner has it."""
    owned = dict(owners)
    merged = []
    for note in dict.fromkeys(note for each in owned.values() for note in each):
        names = [str(name) for name, each in owned.items() if note in each]
        named = Note(note.gravity, f"{', '.join(names)}: {note.text}")
        merged.append(note if len(names) == len(owned) else named)
    return merged


def _position(keyword: str, wanted: str | int | None, names: list[str] | list[str | None]) -> int:
    if wanted is None and len(names) == 1:
        return 0
    if isinstance(wanted, int) and 0 <= wanted < len(names):
        return wanted
    if isinstance(wanted, str) and names.count(wanted) == 1:
        return names.index(wanted)
    if names == [None]:
        raise ValueError(f"This report has one fit, so leave out fit={wanted!r}.")
    raise ValueError(
        f"{keyword}= must pick one of this report's {listed(names, 20)}, by name or by position; "
        f"got {wanted!r}."
    )
