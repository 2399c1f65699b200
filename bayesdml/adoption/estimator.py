"""Train an adoption design, and put targets to the result."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from bayesdml._util.runtime import run_tasks, stage
from bayesdml._util.seeds import Stream, child_seed
from bayesdml._util.wording import listed
from bayesdml.adoption.debiasing import PanelAnswer, PanelBootstrap, PanelDebiased, PanelDebiaser
from bayesdml.adoption.learner import TrendLearner
from bayesdml.adoption.nuisances import HeldOut, Units
from bayesdml.adoption.panel import Panel
from bayesdml.adoption.pretrends import pretrend_test
from bayesdml.adoption.small_samples import FEW_CLUSTERS
from bayesdml.adoption.targets import Average, answerable
from bayesdml.adoption.trends import Trends, pose_trends
from bayesdml.core.settings import Over, Settings
from bayesdml.data import Dataset
from bayesdml.debias import Answer, Bootstrap, Debiaser
from bayesdml.estimand import Estimand, Target
from bayesdml.estimation import Estimator, Trainer
from bayesdml.families import Family
from bayesdml.inference import sample_posterior

# With fewer units than this, or fewer clusters in a fold, a held-out trend can be wildly wrong.
_LEAST_UNITS, _CLUSTERS_PER_FOLD = 20, 2


@dataclass(frozen=True, eq=False, kw_only=True)
class PanelEstimator(Estimator):
    """`problem` and `posterior` are the untreated trend's; `held_out` stands for `splits`."""

    units: Units
    held_out: tuple[HeldOut, ...]

    @property
    def panel(self) -> Panel:
        return self.units.trends.panel

    @cached_property
    def bootstrap(self) -> Bootstrap:
        seed = child_seed(self.settings.seed, Stream.BOOTSTRAP)
        return PanelBootstrap(self.units, self.posterior, seed)

    @cached_property
    def debiaser(self) -> Debiaser:
        return PanelDebiaser.of(self.units, self.held_out)

    def estimand(self, target: Target) -> Estimand:
        assert isinstance(target, Average)
        return target.bind(self.units)

    def answer(self, target: Target, level: float, over: Over = "population") -> Answer:
        """With notes on what only the estimate shows."""
        if over != "population":
            raise ValueError(f"Difference-in-differences has only over='population'; got {over!r}.")
        found = super().answer(target, level, over)
        estimand, debiased, notes = found.estimand, found.debiased, []
        test = pretrend_test(estimand, debiased) if estimand.name == "event_study" else None
        if test is not None and test.p_value < 1 - level:
            notes.append(
                f"The trends were not parallel before adoption (p = {test.p_value:.2g}, from "
                f"'{test.term}'), which casts doubt on the effects after it."
            )
        assert isinstance(debiased, PanelDebiased) and debiased.borrows is not None
        if (few := debiased.borrows & debiased.answered).any():
            notes.append(
                f"For {listed(np.array(estimand.terms)[few], 6)}, fewer than {FEW_CLUSTERS} "
                "clusters show the noise of the treated or of the controls. The intervals take "
                "those few to be at least as noisy as the other side."
            )
        estimand = replace(estimand, notes=(*estimand.notes, *notes))
        return PanelAnswer(estimand, debiased, found.posterior, found.corrected)


def train_panel(
    data: Dataset, panel: Panel, labels: pd.Index, family: Family, trainer: Trainer
) -> PanelEstimator:
    """Everything that a study holds; `labels` are the units'. Call it under `isolated`."""
    settings = trainer.settings
    rng = np.random.default_rng(child_seed(settings.seed, Stream.TRAINING))
    family.support.check(torch.tensor(data.y), outcome=data.outcome, family=family.name)
    _check_untreated(data, panel)
    trends = pose_trends(data, panel, family, rng)
    cells, notes = answerable(trends)
    if not any(panel.event_time(cell) >= 0 for cell in cells):
        raise ValueError(" ".join(["No treated row can be compared with controls.", *notes]))
    if data.main_inputs and not trends.problem.wiring.varying:
        notes.append("No covariate differs between the units' first periods, so none is used.")
    units = Units(trends, labels)
    if trends.problem.wiring.varying:
        _check_learnable(trends, settings.folds)
        with stage("Network", None, trainer.progress):
            learner = TrendLearner(trends.training, not trends.within)
            network = learner.learn(trainer.rows(trends.training)).network
        held_out = _repeated(units, settings, trainer.progress)
    else:
        network = trainer.network(trends.training)
        held_out = [units.even(network.weights)]
    return PanelEstimator(
        problem=trends.problem,
        settings=settings,
        architecture=None,
        posterior=sample_posterior(trends.training, network, settings, trainer.progress),
        splits=(),
        known_treatment=False,
        notes=tuple(notes),
        units=units,
        held_out=tuple(held_out),
    )


def _check_untreated(data: Dataset, panel: Panel) -> None:
    y = data.y[panel.untreated]
    if np.ptp(y) == 0:
        raise ValueError(
            f"The outcome '{data.outcome}' is {y[0]:g} in all {len(y):,} untreated rows, so it has "
            "no trend to compare. The effect is the treated rows' mean less that."
        )


def _check_learnable(trends: Trends, folds: int) -> None:
    cluster, rows = trends.problem.data.cluster, trends.learns_from
    unit, noun = trends.panel.unit, "units" if trends.panel.paired else "rows"
    needs = {
        noun: (unit, _LEAST_UNITS),
        "clusters": (unit if cluster is None else cluster, _CLUSTERS_PER_FOLD * folds),
    }
    for what, (codes, needed) in needs.items():
        if (count := len(pd.unique(codes[rows]))) < needed:
            raise ValueError(
                f"Only {count} {what} show an untreated trend, too few to learn how it follows the "
                f"covariates in {folds} folds, which needs {needed}. Leave out the '|' and them."
            )


def _repeated(units: Units, settings: Settings, progress: bool) -> list[HeldOut]:
    jobs = settings.n_jobs if settings.repeats > 1 else 1
    seeds = (child_seed(settings.seed, Stream.SPLITS, each) for each in range(settings.repeats))
    splits = []
    with stage("Folds", settings.repeats * settings.folds, progress) as advance:
        tasks = [(settings.folds, seed, advance if jobs == 1 else None) for seed in seeds]
        for split in run_tasks(units.split, tasks, jobs):
            splits.append(split)
            for _ in range(0 if jobs == 1 else settings.folds):
                advance()
    return splits
