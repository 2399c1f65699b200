"""Post-hoc debiasing: cross-fitting, Λ, the influence function and the corrected posterior."""

from bayesdml.debias.answer import METHODS, Answer, answer
from bayesdml.debias.bootstrap import Bootstrap
from bayesdml.debias.crossfit import CrossFit, constant_fit, cross_fit, fit_network, training_rows
from bayesdml.debias.diagnostics import Diagnostics, Finding, InfluentialRow
from bayesdml.debias.estimate import Debiased, debias
from bayesdml.debias.folds import check_size, default_folds, default_repeats
from bayesdml.debias.law import TreatmentLaw, known_law

__all__ = [
    "METHODS",
    "Answer",
    "Bootstrap",
    "CrossFit",
    "Debiased",
    "Diagnostics",
    "Finding",
    "InfluentialRow",
    "TreatmentLaw",
    "answer",
    "check_size",
    "constant_fit",
    "cross_fit",
    "debias",
    "default_folds",
    "default_repeats",
    "fit_network",
    "known_law",
    "training_rows",
]
