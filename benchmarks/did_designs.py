"""Staggered adoption with effects that vary and trends that are parallel only given covariates.

Cohorts select on the same curved functions of five covariates that bend the untreated trend, and
on a unit's own level, which is never observed.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

COVARIATES = " + ".join(f"x{j}" for j in range(5))
FORMULA = f"y ~ on | {COVARIATES}"
# Units over which the true effects are averaged, which leaves them a standard error near 0.001.
_TRUTH_UNITS = 400_000


@dataclass(frozen=True)
class Staggered:
    """`units` × `periods`, with cohorts that adopt at `dates` and one that never does.

    Attributes:
        paired: A panel; otherwise each period has its own sample of so many units.
        attrition: The share of units that enter late or leave early.
        control: As in `bayesdml.did`.
        confounded: Cohorts select on the covariates; otherwise the study is fitted without them.
    """

    family: str = "normal"
    units: int = 600
    periods: int = 6
    dates: tuple[int, ...] = (2, 3, 4)
    paired: bool = True
    attrition: float = 0.0
    control: str = "never"
    confounded: bool = True

    @property
    def options(self):
        role = {"unit": "unit"} if self.paired else {"group": "cohort"}
        return {"time": "period", "family": self.family, "control": self.control, **role}

    def sample(self, rng):
        count = self.units * (1 if self.paired else self.periods)
        x, date, treated, untreated, seen = self._means(rng, count)
        on = np.arange(self.periods) >= date[:, None]
        mean = np.where(on, treated, untreated)
        if self.family == "normal":
            # Half of the noise's variance carries over from one period to the next.
            noise = rng.normal(size=mean.shape)
            for t in range(1, self.periods):
                noise[:, t] = 0.5 * noise[:, t - 1] + np.sqrt(0.75) * noise[:, t]
            y = mean + noise * (0.8 + 0.4 * (x[:, 3:4] > 0))
        elif self.family == "poisson":
            y = rng.poisson(mean * rng.gamma(10, 0.1, mean.shape))
        else:
            # One uniform in two is the unit's own, which ties its periods and leaves their means.
            own = np.where(
                rng.random(mean.shape) < 0.5, rng.random((count, 1)), rng.random(mean.shape)
            )
            y = own < mean
        unit, period = np.nonzero(seen)
        columns = {f"x{j}": x[unit, j] for j in range(5)}
        layout = {"unit": unit, "period": period, "cohort": date[unit]}
        return pd.DataFrame({"y": y[seen] * 1.0, "on": on[seen] * 1, **layout, **columns})

    def truth(self):
        """By (target, term), the overall effect and the event study."""
        _, date, treated, untreated, seen = self._means(np.random.default_rng(0), _TRUTH_UNITS)
        since = np.arange(self.periods) - date[:, None]
        adopts = date < self.periods
        if self.paired:
            adopts &= seen[np.arange(len(date)), date - 1]
        used = seen & adopts[:, None]
        effect = np.where(since >= 0, treated - untreated, 0.0)
        times = np.unique(since[used])
        events = {("event_study", str(e)): effect[used & (since == e)].mean() for e in times}
        return {("att", "on"): effect[used & (since >= 0)].mean(), **events}

    def _means(self, rng, count):
        x = rng.normal(size=(count, 5))
        pull = np.sin(1.5 * x[:, 0]) + 0.7 * (np.abs(x[:, 1]) - 0.8) + 0.4 * x[:, 2]
        other = np.tanh(x[:, 0] * x[:, 1]) + 0.5 * (x[:, 3] > 0)
        keenness = np.linspace(0.8, 0.4, len(self.dates))
        logits = (
            np.outer(pull, keenness) + np.outer(other, 0.7 - keenness) - np.log(len(self.dates))
        )
        logits = logits if self.confounded else np.full_like(logits, -np.log(len(self.dates)))
        chances = softmax(np.column_stack([logits + 0.2, np.zeros(count)]), 1)
        cohort = (rng.random((count, 1)) > chances.cumsum(1)[:, :-1]).sum(1)
        date = np.append(self.dates, self.periods)[cohort]

        time = np.linspace(-1, 1, self.periods)
        trend = np.outer(pull, time) + 0.5 * np.outer(other, np.sin(3 * time)) + 0.3 * time
        level = 0.5 * pull + 0.3 * x[:, 4] + 0.4 * (date < self.periods)
        own = rng.normal(size=count)
        since = (np.arange(self.periods) - date[:, None]) / self.periods
        effect = (
            (0.5 + 1.5 * since)
            * (1 + 0.5 * np.tanh(x[:, :1]))
            * (1.3 - date[:, None] / self.periods)
        )
        if self.family == "normal":
            index, mean = (level + own)[:, None] + trend, np.asarray
        elif self.family == "poisson":
            index, mean, effect = (
                1 + (0.6 * level + 0.5 * own)[:, None] + 0.4 * trend,
                np.exp,
                0.4 * effect,
            )
        else:
            index, mean = level[:, None] - 0.5 + 0.7 * trend, expit

        periods = np.arange(self.periods)
        if self.paired:
            # Units with a high level of their own are the likelier to be short.
            short = rng.random((count, 2)) < self.attrition * expit(own)[:, None]
            cut = short * rng.integers(1, max(self.periods // 2, 2), (count, 2))
            seen = (periods >= cut[:, :1]) & (periods < self.periods - cut[:, 1:])
        else:
            seen = periods == rng.integers(self.periods, size=(count, 1))
        return x, date, mean(index + effect), mean(index), seen


DESIGNS = {
    "normal": Staggered(),
    "count": Staggered("poisson"),
    "binary": Staggered("logit", control="not_yet"),
    "unbalanced": Staggered(attrition=0.4, control="not_yet"),
    "cross_sections": Staggered(paired=False),
    "few_units": Staggered(units=50, periods=8, dates=(2, 3, 4, 5, 6, 7)),
    "few_units_plain": Staggered(units=50, periods=8, dates=(2, 3, 4, 5, 6, 7), confounded=False),
}
