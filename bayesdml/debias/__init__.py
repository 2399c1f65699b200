"""From nuisance values to answers: ψ, standard errors, diagnostics and the corrected posterior."""

from bayesdml.debias.answer import METHODS, Answer, answer
from bayesdml.debias.bootstrap import Bootstrap
from bayesdml.debias.debiaser import Debiaser
from bayesdml.debias.diagnostics import Diagnostics, Finding, InfluentialRow
from bayesdml.debias.estimate import Debiased

__all__ = [
    "METHODS",
    "Answer",
    "Bootstrap",
    "Debiased",
    "Debiaser",
    "Diagnostics",
    "Finding",
    "InfluentialRow",
    "answer",
]
