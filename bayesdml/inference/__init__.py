"""The posterior: the Pyro model of a fit, and SVI and NUTS on it."""

from bayesdml.inference.model import BayesianModel
from bayesdml.inference.posterior import Posterior, sample_posterior

__all__ = ["BayesianModel", "Posterior", "sample_posterior"]
