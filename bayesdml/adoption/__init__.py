"""Difference-in-differences: a treatment that is adopted at known dates and then stays on."""

from bayesdml.adoption.estimator import PanelEstimator, train_panel
from bayesdml.adoption.links import link_of
from bayesdml.adoption.panel import Panel, Rules
from bayesdml.adoption.pretrends import PretrendTest, pretrend_test
from bayesdml.adoption.reading import Roles, read_panel
from bayesdml.adoption.targets import Average, EventTimes, average

__all__ = [
    "Average",
    "EventTimes",
    "Panel",
    "PanelEstimator",
    "PretrendTest",
    "Roles",
    "Rules",
    "average",
    "link_of",
    "pretrend_test",
    "read_panel",
    "train_panel",
]
