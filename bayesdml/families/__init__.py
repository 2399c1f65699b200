"""Likelihoods. A family is one short Pyro function, and everything else is derived from it."""

from .binding import bind
from .catalogue import (
    beta,
    binomial,
    categorical,
    fractional_logit,
    fractional_probit,
    gamma,
    gumbel,
    hurdle,
    kumaraswamy,
    logistic_noise,
    logit,
    lognormal,
    multinomial,
    negbin,
    normal,
    ordinal,
    poisson,
    probit,
    quantile,
    student_t,
    tobit,
    weibull,
    zero_one_inflated_beta,
)
from .catalogue import zip as zip  # not in __all__, where it would hide Python's own
from .curves import Curve
from .family import BUILTINS, Family, Loss, from_loss, resolve
from .likelihood import Likelihood
from .model import Global
from .rows import Rows
from .support import Support

__all__ = [
    "BUILTINS",
    "Curve",
    "Family",
    "Global",
    "Likelihood",
    "Loss",
    "Rows",
    "Support",
    "beta",
    "bind",
    "binomial",
    "categorical",
    "fractional_logit",
    "fractional_probit",
    "from_loss",
    "gamma",
    "gumbel",
    "hurdle",
    "kumaraswamy",
    "logistic_noise",
    "logit",
    "lognormal",
    "multinomial",
    "negbin",
    "normal",
    "ordinal",
    "poisson",
    "probit",
    "quantile",
    "resolve",
    "student_t",
    "tobit",
    "weibull",
    "zero_one_inflated_beta",
]
