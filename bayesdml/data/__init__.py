"""Frames, formulas and arrays in; checked float64 arrays out."""

from bayesdml.data.dataset import Dataset
from bayesdml.data.encoder import Encoder, NewRows
from bayesdml.data.preparation import prepare

__all__ = ["Dataset", "Encoder", "NewRows", "prepare"]
