"""Reports: HTML pages of one file each, which open offline and treat all that they show as text."""

from stagent_jax.report.page import write_page

__all__ = ["write_page"]
