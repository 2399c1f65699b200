"""The `Debiaser` and the `Bootstrap` of an adoption design, whose independent rows are its units.

An effect's Riesz representer is not Λ⁻¹ of one row: it joins four corners, and each row is in few
of them. So ψ comes from `comparisons`, and all that follows it is shared with `fit`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from bayesdml._util.runtime import chunks
from bayesdml.adoption.comparisons import Comparison, Linearised
from bayesdml.adoption.nuisances import HeldOut, Units
from bayesdml.adoption.odds import Odds, odds_of
from bayesdml.adoption.targets import Effects
from bayesdml.core.settings import Over
from bayesdml.data.text import label
from bayesdml.debias import Answer, Bootstrap, Debiased, Debiaser, Finding
from bayesdml.debias.influence import Influence
from bayesdml.debias.leverage import SmallSample
from bayesdml.debias.overlap import REFUSE_SHARE
from bayesdml.debias.sampling import simultaneous_critical_value
from bayesdml.estimand import Estimand, State
from bayesdml.inference import Posterior
from bayesdml.nuisance import Nuisances

_ONE_AGAINST_ONE = "It compares one cluster with one other, which leaves no measure of the noise."
_UNMATCHED = (
    "Overlap fails: most of its treated units have covariates that no control shares, so no "
    "interval would be honest. Use fewer covariates, or leave out those units."
)


@dataclass(frozen=True, eq=False, repr=False)
class PanelDebiased(Debiased):
    """Its per-row values are by unit. `borrows` (R,) flags the terms with very few clusters."""

    borrows: np.ndarray | None = None

    @property
    def Lambda(self) -> np.ndarray:
        raise ValueError("Difference-in-differences weights its controls directly, and has no Λ.")

    @property
    def regime_note(self) -> str:
        if not self._problem.wiring.varying:
            return "There are no covariates, so each effect is a comparison of four means."
        return "Controls are weighted by the learnt odds of each cohort, given the covariates."


@dataclass(frozen=True, eq=False)
class PanelAnswer(Answer):
    """Far from adoption a term rests on few cohorts, so the terms' degrees of freedom differ."""

    def _band_multiple(self, draws: np.ndarray | None) -> Any:
        """For the debiased band, each term's t-quantile at the tail that normal terms need."""
        if draws is not None:
            return super()._band_multiple(draws)
        debiased, live = self.debiased, self.debiased.answered
        covariance = debiased.covariance_matrix[np.ix_(live, live)]
        normal = simultaneous_critical_value(covariance, np.inf, debiased.level)
        return stats.t.isf(stats.norm.sf(normal), debiased.term_freedom)


@dataclass(frozen=True, eq=False, kw_only=True)
class PanelDebiaser(Debiaser):
    units: Units
    held_out: Sequence[HeldOut]

    @classmethod
    def of(cls, units: Units, held_out: Sequence[HeldOut]) -> "PanelDebiaser":
        problem = units.problem
        none = torch.zeros_like(problem.weights)
        splits = [
            Nuisances(each.fold, each.phi, torch.zeros_like(each.phi), None, None, none[:0], none)
            for each in held_out
        ]
        return cls(problem, splits, False, units=units, held_out=held_out)

    @cached_property
    def separation(self) -> None:
        """No coefficient is reported, and a cell whose index is infinite is left out by name."""

    @cached_property
    def _leverage(self) -> "_Settled":  # type: ignore[override]
        return _Settled()

    def __call__(self, estimand: Estimand, level: float, over: Over) -> tuple[Debiased, Tensor]:
        """The estimate, and the chances (N, B) averaged over the splits, which set its weights."""
        assert isinstance(estimand, Effects)
        used = estimand.mixing != 0
        lines = [
            Comparison(self.units, each.phi, odds_of(self.units, each.chances))(estimand.averages)
            for each in self.held_out
        ]
        unmatched = np.mean([line.unmatched for line in lines], 0)
        freedom = np.mean([line.small.freedom for line in lines], 0)
        freedom = np.where(used, freedom, np.inf).min(1)
        reasons = [
            _ONE_AGAINST_ONE if few == 0 else _UNMATCHED if share > REFUSE_SHARE else None
            for few, share in zip(freedom, (used * unmatched).max(1), strict=True)
        ]
        if all(reasons):
            raise ValueError(f"Target '{estimand.name}' has no interval. {reasons[0]}")
        found = [self._influence(estimand, *each) for each in zip(self.splits, lines, strict=True)]
        added = np.square(estimand.mixing) @ np.mean([line.small.variance for line in lines], 0)
        result = self._estimate(estimand, found, level, over, reasons, torch.tensor(added))
        own = {
            "term_freedom": freedom.clip(1),
            "borrows": used @ lines[0].small.borrows,
            "diagnostics": replace(result.diagnostics, findings=self._findings(result)),
        }
        chances = torch.stack([each.chances for each in self.held_out]).mean(0)
        return PanelDebiased(**vars(result) | own), chances

    def _influence(self, estimand: Estimand, split: Nuisances, line: Linearised) -> Influence:
        problem, psi = self.problem, torch.tensor(line.psi)
        plug_in = torch.tensor(line.values).expand_as(psi)
        if problem.wiring.varying:
            plug_in = estimand.moments(State(problem, split.phi, problem.rows, slice(None)))
        # Past that share the term is refused already, with advice that suits this design.
        exposure = torch.tensor(line.small.spread).expand_as(psi)
        uncorrected = torch.tensor(line.small.spread * line.unmatched.clip(max=0.99 * REFUSE_SHARE))
        none = torch.zeros_like(uncorrected)
        return Influence(plug_in, none, psi, uncorrected.expand_as(psi), exposure, none, none)

    def _findings(self, result: Debiased) -> tuple[Finding, ...]:
        """The checks that fired, in this design's words."""
        checks = result.diagnostics
        worst = checks.influential[0]
        noun = "Unit" if self.units.trends.panel.paired else "Row"
        messages = {
            "overlap": f"Overlap is weak: up to {checks.share_uncorrected:.0%} of a term's treated "
            "units have covariates that few controls share, and rest on the model of the trend. "
            "The debiased and corrected intervals are widened for it.",
            "influence": f"{noun} {label(worst.row)} alone moves '{worst.term}' by "
            f"{worst.shift:+.1f} standard errors.",
        }
        return tuple(Finding(f.check, messages.get(f.check, f.message)) for f in checks.findings)


class _Settled:
    """Leverage is in each term's added variance and degrees of freedom already."""

    def __call__(self, representer: Tensor, jacobian: Tensor) -> SmallSample:
        zeros = jacobian.new_zeros(len(jacobian))
        return SmallSample(zeros[None], zeros + torch.inf, zeros, zeros)


class PanelBootstrap(Bootstrap):
    """Dirichlet weights on the clusters, paired with posterior draws of the trend.

    The plain draws leave the controls unweighted, and the corrected ones weight them as ψ does.
    A draw's change is taken to first order in the network's weights, which under the identity link
    is exact.
    """

    def __init__(self, units: Units, posterior: Posterior, seed: int) -> None:
        super().__init__(units.problem, posterior, seed)
        self.units = units

    @torch.no_grad()
    def draw(
        self, estimand: Estimand, representer: Tensor, over: str = "population"
    ) -> tuple[Tensor, Tensor]:
        """Plain and corrected draws of the terms, each (draws, R), given the chances (N, B)."""
        assert isinstance(estimand, Effects)
        plain, odds = self._draw(estimand, None), odds_of(self.units, representer)
        return plain, plain if odds is None else self._draw(estimand, odds)

    def _draw(self, estimand: Effects, odds: Odds | None) -> Tensor:
        varying = bool(self.problem.wiring.varying)
        line = Comparison(self.units, self._phi, odds)(estimand.averages, slopes=varying)
        draws = self._weighted_mean(torch.tensor(line.psi))
        if varying:
            draws += ((self.draws - self.network.weights) @ self._gradient(line))[:, None]
        # Dirichlet weights cannot move the mean of a side that has one cluster.
        noise = np.random.default_rng(self.seed).standard_normal(draws.shape)
        draws += torch.tensor(noise * np.sqrt(line.small.variance))
        centred = draws - draws.mean((0, 1)) + torch.tensor(line.values)
        return estimand.values(centred.flatten(0, 1))

    def _gradient(self, line: Linearised) -> Tensor:
        """The averages' derivatives in the network's weights, (M, R)."""
        assert line.slopes is not None
        problem, size = self.units.trends.problem, len(self.network.weights)
        total = np.zeros((len(line.values), size))
        for part in chunks(problem.n, size):
            t = problem.rows.t[part]
            columns = t.new_zeros(len(t), self.network.n_parameters)
            columns[:, 0], columns[:, 1 : 1 + t.shape[1]] = 1.0, t
            rows = self.network.design(problem.inputs[:, part]).row_gradients(columns)
            total += line.slopes[part].T @ rows.T.numpy()
        return torch.tensor(total.T)
