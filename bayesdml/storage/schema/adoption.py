"""Schema of what a difference-in-differences study adds to the fit of its untreated trend."""

import numpy as np
import torch

from bayesdml.adoption import Panel, PanelEstimator, Rules
from bayesdml.adoption.nuisances import HeldOut, Units
from bayesdml.adoption.trends import Trends
from bayesdml.estimation import Estimator
from bayesdml.storage.schema.values import pack_index, unpack_index
from bayesdml.storage.tree import Tree


def pack_adoption(estimator: PanelEstimator) -> Tree:
    panel, trends = estimator.panel, estimator.units.trends
    return {
        "unit": panel.unit,
        "period": panel.period,
        "cohort": panel.cohort,
        "dates": panel.adoption,
        "periods": panel.periods,
        "paired": panel.paired,
        "control": panel.rules.control,
        "anticipation": panel.rules.anticipation,
        "base": panel.rules.base,
        "names": panel.names,
        "labels": pack_index(estimator.units.labels),
        "by_period": trends.by_period,
        "by_cohort": trends.by_cohort,
        "held_out": [
            {"fold": each.fold, "phi": each.phi, "chances": each.chances}
            for each in estimator.held_out
        ],
    }


def unpack_adoption(saved: Tree, trend: Estimator) -> PanelEstimator:
    if trend.problem.device.type != "cpu":
        raise ValueError("A difference-in-differences study runs on the CPU; leave out device=.")
    unit, period, cohort, dates = (
        np.array(saved[k]) for k in ("unit", "period", "cohort", "dates")
    )
    rules = Rules(saved["control"], saved["anticipation"], saved["base"])
    periods, names = tuple(saved["periods"]), tuple(saved["names"])
    panel = Panel(unit, period, cohort, dates, periods, saved["paired"], rules, names)
    trends = Trends(
        trend.problem, panel, np.array(saved["by_period"]), np.array(saved["by_cohort"])
    )
    held_out = tuple(
        HeldOut(*(torch.tensor(each[key]) for key in ("fold", "phi", "chances")))
        for each in saved["held_out"]
    )
    units = Units(trends, unpack_index(saved["labels"]))
    return PanelEstimator(**vars(trend), units=units, held_out=held_out)
