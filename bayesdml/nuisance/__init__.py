"""What ψ needs beside the target: θ, the treatment's law and Λ, each out of fold."""

from bayesdml.nuisance.crossfit import CrossFitting, constant_nuisances
from bayesdml.nuisance.estimator import EstimatorLaw, is_estimator
from bayesdml.nuisance.folds import default_folds, default_repeats
from bayesdml.nuisance.law import TreatmentLaw, known_law
from bayesdml.nuisance.learners import KnownLaw, NetworkTheta
from bayesdml.nuisance.treatment import NetworkLaw
from bayesdml.nuisance.values import Nuisances

__all__ = [
    "CrossFitting",
    "EstimatorLaw",
    "KnownLaw",
    "NetworkLaw",
    "NetworkTheta",
    "Nuisances",
    "TreatmentLaw",
    "constant_nuisances",
    "default_folds",
    "default_repeats",
    "is_estimator",
    "known_law",
]
