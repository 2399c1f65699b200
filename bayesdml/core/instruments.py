"""Join a data set's instruments to a family: which families can take them, and the first stage."""

from dataclasses import replace

import numpy as np

from bayesdml import families
from bayesdml._util.wording import listed
from bayesdml.data import Dataset
from bayesdml.families import Family, Likelihood, Rows
from bayesdml.families.two_equations import with_first_stage

# A shock that shifts the index leaves their mean, or tobit's latent one, in the same family.
_FAMILIES = (
    *("normal", "logit", "probit", "binomial", "fractional_logit", "fractional_probit"),
    *("poisson", "negbin", "gamma", "tobit", "multinomial"),
)


def stage_columns(data: Dataset) -> np.ndarray | None:
    """The endogenous treatments, the instruments and the exogenous treatments, each centred."""
    if data.z is None:
        return None
    stage = np.concatenate(
        [data.t[..., list(data.endogenous)], data.z, data.t[..., exogenous(data)]], -1
    )
    return stage - (stage if data.available is None else stage[data.available]).mean(0)


def exogenous(data: Dataset) -> list[int]:
    return [at for at in range(len(data.terms)) if at not in data.endogenous]


def discrete_endogenous(data: Dataset) -> list[str]:
    """The endogenous terms with two values, whose shock the data do not reveal."""
    return [data.terms[at] for at in data.endogenous if len(np.unique(data.t[..., at])) <= 2]


def instrumented(data: Dataset, family: Family) -> tuple[Dataset, Family]:
    """The data and family to fit, or ValueError where a control function is not identified."""
    if data.z is None:
        return data, family
    discrete = discrete_endogenous(data)
    unsuited = family.choice or data.trials is not None or data.offset is not None
    if data.censored is not None or (discrete and unsuited):
        what = "a censored duration" if data.censored is not None else f"the 0/1 {listed(discrete)}"
        raise ValueError(
            f"instruments= cannot identify an effect with {what} under family '{family.name}'"
            f"{' and an offset' * (data.offset is not None)}. Fit a rate or a 0/1 event instead."
        )
    if discrete and family.name != "normal":
        note = (
            f"With the two-valued {listed(discrete)} instrumented, only effects on the mean "
            f"are identified, so the fit is linear and not family '{family.name}'."
        )
        return replace(data, notes=(*data.notes, note)), families.resolve("normal")
    if not (family.builtin and family.name in _FAMILIES):
        raise ValueError(
            f"instruments= is not identified for the {family.kind} '{family.name}'. It works with "
            f"{', '.join(_FAMILIES)}."
        )
    return data, family


def add_first_stage(likelihood: Likelihood, data: Dataset, rows: Rows) -> Likelihood:
    if data.z is None:
        return likelihood
    regressors = [*data.instruments, *(data.terms[at] for at in exogenous(data))]
    names = [data.terms[at] for at in data.endogenous]
    return with_first_stage(likelihood, rows, names, regressors, data.alternatives)
