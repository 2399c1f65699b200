"""The weights that give a corner's units the covariates of the treated cohort."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from bayesdml.adoption.nuisances import Units
from bayesdml.adoption.panel import Cell

# As for Λ: a calibrated floor is at most this, and has to lower the Riesz loss by this share.
_HIGHEST_FLOOR, _WORTHWHILE = 0.5, 0.03
# The treated beyond the last unit of a corner are rarely more than this many times its own share.
_EMPTY_STRETCH = 3.0


@dataclass(frozen=True, eq=False)
class Odds:
    """`densities` (N, B) is the density of each unit's x in each band, over that among all."""

    units: Units
    densities: np.ndarray

    def __call__(
        self, cell: Cell, corner: np.ndarray, treated: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The weights of the units in `corner`, and the share of the `treated` left unmatched."""
        units = self.units
        mixture = np.bincount(units.band[corner], units.mass[corner], self.densities.shape[1])
        mixture = mixture / mixture.sum()
        wanted = self.densities[corner, units.band_of[cell.cohort, cell.period]]
        present = np.maximum(self._supported[corner] @ mixture, self._floor)
        # No sample shows that a cohort has less than one unit in N like this one.
        odds = np.maximum(wanted, self._floor**2) / present

        share = units.mass[treated] / units.mass[treated].sum()
        floored = share @ (1 - self._supported[treated] @ mixture / self._floor).clip(0)
        # Shrinkage can keep a chance above the floor where the corner has nobody at all.
        own = self.densities[corner] @ mixture
        last = own.argmin()
        beyond = share @ (self.densities[treated] @ mixture < own[last] * (1 - 1e-9))
        by_chance = _EMPTY_STRETCH * max(odds[last] / odds.sum(), share @ share)
        return odds, float(max(floored, beyond - by_chance))

    @property
    def _floor(self) -> float:
        """1/√N of a typical unit's density, as for Λ."""
        return len(self.densities) ** -0.5

    @cached_property
    def _supported(self) -> np.ndarray:
        """The densities, raised where a band has more held-out members than they allow.

        The Riesz loss E[1(band)/d² − 2/d] is least at the true d. Minimising it over a floor keeps
        a unit from weighing more than the units that it stands for.
        """
        mass, supported = self.units.mass, self.densities.copy()
        floors = self._floor * 2 ** np.arange(0, np.log2(_HIGHEST_FLOOR / self._floor), 0.5)
        for band, densities in enumerate(supported.T if len(floors) else ()):
            own = (self.units.band == band) / np.average(self.units.band == band, weights=mass)
            used = (np.maximum(densities, floor) for floor in floors)
            losses = np.array([mass @ (own / d**2 - 2 / d) for d in used])
            if losses[0] - losses.min() > _WORTHWHILE * abs(losses.min()):
                np.maximum(densities, floors[losses.argmin()], out=densities)
        return supported


def odds_of(units: Units, chances: Tensor) -> Odds | None:
    """From the bands' chances (N, B). None without covariates, when all weigh alike."""
    if not units.problem.wiring.varying:
        return None
    return Odds(units, chances.numpy() / (np.bincount(units.band, units.mass) / units.mass.sum()))
