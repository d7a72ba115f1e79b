"""Playing and judging episodes, and the figures that sum them up."""

from stagent_jax.evaluation.groups import Group, play_group, summarize
from stagent_jax.evaluation.heldout import EvalConfig, evaluate

__all__ = ["EvalConfig", "Group", "evaluate", "play_group", "summarize"]
