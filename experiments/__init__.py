"""One short script per command; the only place that joins the library and the tools."""
