"""Train a problem, and put targets to the result."""

from bayesdml.estimation.estimator import Estimator
from bayesdml.estimation.training import train_all

__all__ = ["Estimator", "train_all"]
