"""Tables, text, HTML and plots."""

from bayesdml.report.comparison import Report, section
from bayesdml.report.gallery import Plots
from bayesdml.report.models import Table, build_table
from bayesdml.report.summary import Summary, describe, summarise

__all__ = ["Plots", "Report", "Summary", "Table", "build_table", "describe", "section", "summarise"]
