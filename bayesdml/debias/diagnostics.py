"""Checks on a debiased estimate, and the findings that they raise."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bayesdml._util.display import Displayed, Page
from bayesdml._util.runtime import frozen
from bayesdml.core.assignment import assignment
from bayesdml.core.problem import Problem
from bayesdml.debias.overlap import WIDEN_SHARE, dispersion
from bayesdml.debias.sampling import contributions
from bayesdml.estimand import Estimand
from bayesdml.network.factorise import cholesky
from bayesdml.nuisance import Nuisances

_REGULARISED_SHARE = 0.05
_LARGE_CORRECTION = 2.0
_LARGE_INFLUENCE = 0.5
_LISTED_ROWS = 5
# Noise passes it in about one fit of a thousand, over all the kernels tried.
_SHARED_Z = 3.5
# In log likelihood over all rows: what a few units kept by chance cost a correct model.
_NEGLIGIBLE_LOSS = 5.0

Check = Literal[
    "regularised",
    "overlap",
    "correction",
    "shared",
    "grouped",
    "influence",
    "held_out_loss",
    "feasibility",
]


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
        shared_confounding: The z-statistic for confounding that both networks miss, before its
            correction; 0 where no kernel found enough to act on.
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
    shared_confounding: float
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
            ("shared", "z for confounding that both miss", self.shared_confounding),
            ("grouped", "treatment assigned by group", float("grouped" in self.fired)),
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
    shared = 0.0 if split.shared is None else split.shared.statistic
    found = None if curvature is None else assignment(problem.data)
    groups = () if found is None else found.columns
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
            "shared",
            shared > _SHARED_Z,
            f"θ's network and the treatment's miss the same structure (z = {shared:.1f}). "
            "The debiased and corrected estimates allow for it, and their intervals are widened "
            "for what may be left. Features that describe it would narrow them.",
        ),
        (
            "grouped",
            bool(groups),
            f"The treatment goes by groups of {' and '.join(groups)}. If it was assigned "
            "to whole groups, pass those as cluster=; these intervals take rows as independent.",
        ),
        (
            "influence",
            abs(worst.shift) > _LARGE_INFLUENCE,
            f"Row {worst.row} alone moves '{worst.term}' by {worst.shift:+.1f} standard errors. "
            "Check its values.",
        ),
        (
            "held_out_loss",
            gain < -2 * gain_se
            and -gain * problem.n > _NEGLIGIBLE_LOSS * dispersion(problem, split),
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
        shared,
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
    if problem.wiring.varying == list(range(size)) and any(problem.likelihood.intercept_of):
        design = torch.nn.functional.pad(law.centres, (1, 0), value=1.0).permute(1, 2, 0)
        # A ridge far below the floor keeps a chance of exactly 0 from being singular.
        typical = torch.cholesky_inverse(cholesky(curvature.whitener.mT @ curvature.whitener))
        built = torch.cholesky_solve(design, cholesky(curvature.raw + 1e-14 * typical))
        used = raw * (design * built).sum(1) / (design * (curvature.inverse @ design)).sum(1)
    return frozen(raw), frozen(used)
