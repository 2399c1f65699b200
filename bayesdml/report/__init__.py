"""Tables, text, HTML and plots."""

from bayesdml.report.comparison import Report, Section
from bayesdml.report.summary import Summary, describe, summarise

__all__ = ["Report", "Section", "Summary", "describe", "summarise"]
