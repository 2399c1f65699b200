"""Save a fit to one file of arrays and JSON, and open it again without running code from it."""

from bayesdml.storage.fits import load, save
from bayesdml.storage.schema.given import Given

__all__ = ["Given", "load", "save"]
