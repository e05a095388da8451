"""The HTML report of a run, and its list of samples to label next."""

from gda.report.page import write_report
from gda.report.update_page import write_update_report

__all__ = ["write_report", "write_update_report"]
