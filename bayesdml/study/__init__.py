"""Simulation studies: how often each method's interval covers a known truth."""

from bayesdml.study.sample import Estimate, Sample

__all__ = ["Estimate", "Sample"]
