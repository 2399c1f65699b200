"""Simulation studies: how often each method's interval covers a known truth."""

from bayesdml.study.result import Study
from bayesdml.study.runner import load_study, simulation_study
from bayesdml.study.sample import Estimate, Sample

__all__ = ["Estimate", "Sample", "Study", "load_study", "simulation_study"]
