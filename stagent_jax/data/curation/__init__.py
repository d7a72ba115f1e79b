"""Turns millions of logged queries into a small, varied and graded pool, for any domain."""

from stagent_jax.data.curation.config import CurationConfig
from stagent_jax.data.curation.evolution import evolve
from stagent_jax.data.curation.funnel import curate
from stagent_jax.data.curation.job import DryRunEndedError
from stagent_jax.data.curation.rules import Rules

__all__ = ["CurationConfig", "DryRunEndedError", "Rules", "curate", "evolve"]
