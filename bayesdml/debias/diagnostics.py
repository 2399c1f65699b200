"""Checks on a debiased estimate, and the findings that they raise."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml._util.display import Displayed, Page
from bayesdml._util.runtime import frozen
from bayesdml.core.problem import Problem
from bayesdml.debias.overlap import WIDEN_SHARE
from bayesdml.debias.sampling import contributions
from bayesdml.estimand import Estimand
from bayesdml.nuisance import Nuisances

_REGULARISED_SHARE = 0.05
_LARGE_CORRECTION = 2.0
_LARGE_INFLUENCE = 0.5
_LISTED_ROWS = 5

Check = Literal["regularised", "overlap", "correction", "influence", "held_out_loss", "feasibility"]


@dataclass(frozen=True)
class Finding:
    """A check that fired, and what to do about it."""

    check: Check
    message: str


@dataclass(frozen=True)
class InfluentialRow:
    """A row's index label, and how far it moves a term's estimate, in standard errors."""

    row: object
    term: str
    shift: float


@dataclass(frozen=True, repr=False)
class Diagnostics(Displayed):
    """What stands behind one debiased estimate. Per-row values come from the first split.

    Attributes:
        eigenvalues: Of each row's Λ relative to a typical row's, ascending, (n, V).
        share_regularised: The share of rows whose smallest eigenvalue was raised to `floor`.
        share_uncorrected: The share of the target's sensitivity to θ that lies where overlap
            fails, for its worst term.
        raw_propensities, used_propensities: For discrete treatments, each value's chance per row
            (n, values), as estimated and as the floor leaves it. Otherwise None.
        correction: Debiased less plug-in estimate per term, in standard errors.
        influential: The rows that move an estimate most.
        loss_gain, loss_gain_se: How much lower the mean held-out loss is than a constant θ's.
        learnt_curvature: Λ⁻¹ was corrected from the observed Hessians.
    """

    eigenvalues: np.ndarray
    floor: float
    share_regularised: float
    share_uncorrected: float
    raw_propensities: np.ndarray | None
    used_propensities: np.ndarray | None
    correction: np.ndarray
    influential: tuple[InfluentialRow, ...]
    loss_gain: float
    loss_gain_se: float
    learnt_curvature: bool
    findings: tuple[Finding, ...]

    @property
    def fired(self) -> frozenset[Check]:
        return frozenset(finding.check for finding in self.findings)

    def to_frame(self) -> pd.DataFrame:
        """One row per check: its figure, and whether it fired."""
        rows = [
            ("regularised", "share of rows with Λ floored", self.share_regularised),
            ("overlap", "share of the target left uncorrected", self.share_uncorrected),
            ("correction", "largest, in standard errors", np.abs(self.correction).max()),
            ("influence", "largest row, in standard errors", abs(self.influential[0].shift)),
            ("held_out_loss", "gain over a constant θ", self.loss_gain),
            ("feasibility", "estimate out of range", float("feasibility" in self.fired)),
        ]
        frame = pd.DataFrame(rows, columns=["check", "measure", "value"])
        return frame.assign(fired=frame["check"].isin(self.fired))

    def _page(self) -> Page:
        rows = pd.DataFrame(
            [(str(each.row), each.term, each.shift) for each in self.influential],
            columns=["influential row", "term", "shift, in standard errors"],
        )
        notes = [finding.message for finding in self.findings] or ["No check fired."]
        return Page("Diagnostics", [self.to_frame(), rows], notes)


def diagnose(
    problem: Problem,
    split: Nuisances,
    estimand: Estimand,
    psi: Tensor,
    plug_in: Tensor,
    se: Tensor,
    share_uncorrected: float,
) -> Diagnostics:
    """Run every check on the terms' ψ (n, R), plug-in estimates and standard errors (R,)."""
    estimate, curvature = problem.weights @ psi / problem.n, split.curvature
    eigenvalues = psi.new_ones(problem.n, 1) if curvature is None else curvature.eigenvalues
    floor = 0.0 if curvature is None else curvature.floor
    regularised = float((eigenvalues[:, 0] < floor).double().mean())
    per_se = torch.where(se > 0, 1 / se, 0.0)
    correction = (estimate - plug_in) * per_se
    shifts = contributions(problem, psi) * per_se
    largest, term = shifts.abs().max(1)
    influential = tuple(
        InfluentialRow(problem.data.index[i], estimand.terms[term[i]], float(shifts[i, term[i]]))
        for i in largest.topk(min(_LISTED_ROWS, problem.n)).indices.tolist()
    )
    gain = float(problem.weights @ split.loss_gain / problem.n)
    gain_se = float(contributions(problem, split.loss_gain[:, None]).norm())
    low, high = estimand.bounds
    worst = influential[0]

    candidates: list[tuple[Check, object, str]] = [
        (
            "regularised",
            regularised > _REGULARISED_SHARE,
            f"Λ was floored in {regularised:.0%} of rows, which say little about some part of θ.",
        ),
        (
            "overlap",
            share_uncorrected > WIDEN_SHARE,
            f"Overlap is weak: {share_uncorrected:.0%} of the target rests on extrapolation, and "
            "the debiased and corrected intervals are widened for it. The target 'overlap' asks "
            "only about rows where the treatment varies.",
        ),
        (
            "correction",
            correction.abs().max() > _LARGE_CORRECTION,
            f"Debiasing moved the estimate by {correction.abs().max():.1f} standard errors, so the "
            "network alone is biased here. Check that it is stable with repeats=5.",
        ),
        (
            "influence",
            abs(worst.shift) > _LARGE_INFLUENCE,
            f"Row {worst.row} alone moves '{worst.term}' by {worst.shift:+.1f} standard errors. "
            "Check its values.",
        ),
        (
            "held_out_loss",
            gain < -2 * gain_se,
            "The network predicts held-out rows worse than constant coefficients do. Check the "
            "family, and consider constant coefficients with the covariates as regressors.",
        ),
        (
            "feasibility",
            ((estimate < low) | (estimate > high)).any(),
            f"The debiased estimate is outside the possible range [{low:g}, {high:g}]. It is "
            "reported unclipped; the data say little about this target.",
        ),
    ]
    return Diagnostics(
        frozen(eigenvalues),
        floor,
        regularised,
        share_uncorrected,
        *_propensities(problem, split),
        frozen(correction),
        influential,
        gain,
        gain_se,
        curvature is not None and curvature.learnt,
        tuple(Finding(check, message) for check, fires, message in candidates if fires),
    )


def _propensities(
    problem: Problem, split: Nuisances
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """A value with design d has the inverse weight dᵀΛ⁻¹d, which the floor lowers."""
    law, curvature = split.law, split.curvature
    if law is None or curvature is None or not law.discrete:
        return None, None
    raw = used = law.chances.T
    size = law.centres.shape[-1] + 1
    floored = (curvature.eigenvalues[:, 0] < curvature.floor).nonzero()[:, 0]
    if problem.wiring.varying == list(range(size)) and any(problem.likelihood.intercept_of):
        design = torch.nn.functional.pad(law.centres[:, floored], (1, 0), value=1.0).permute(
            1, 2, 0
        )
        inverse = curvature.inverse[floored]
        built = curvature.raw[floored]
        # A ridge far below the floor keeps a chance of exactly 0 from being singular.
        built = built + 1e-12 * torch.linalg.inv(inverse)
        ratio = (design * torch.linalg.solve(built, design)).sum(1) / (
            design * (inverse @ design)
        ).sum(1)
        used = raw.index_copy(0, floored, raw[floored] * ratio)
    return frozen(raw), frozen(used)
