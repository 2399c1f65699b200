"""Train a problem, and put targets to the result."""

from bayesdml.estimation.companions import train_all, with_waiting
from bayesdml.estimation.estimator import Estimator, Ready
from bayesdml.estimation.training import Trainer

__all__ = ["Estimator", "Ready", "Trainer", "train_all", "with_waiting"]
