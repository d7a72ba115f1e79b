"""Reports: HTML pages of one file each, which open offline and treat all that they show as text."""

from stagent_jax.report.page import write_page
from stagent_jax.report.report import FILE, Report

__all__ = ["FILE", "Report", "write_page"]
