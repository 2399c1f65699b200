"""The posterior: the Pyro model of a fit, and SVI and NUTS on it."""

from bayesdml.inference.model import BayesianModel
from bayesdml.inference.posterior import Posterior, sample_posterior
from bayesdml.inference.samples import posterior_from_samples
from bayesdml.inference.svi import Guide, check_guide

__all__ = [
    "BayesianModel",
    "Guide",
    "Posterior",
    "check_guide",
    "posterior_from_samples",
    "sample_posterior",
]
