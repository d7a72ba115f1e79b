"""The map that a run's report draws for each travel episode."""

from pathlib import Path

MAP_VIEW = Path(__file__).with_name("map.js")
"""The `view` of a `stagent_jax.report.Report`."""
