"""Playing and judging episodes, and the figures that sum them up."""

from stagent_jax.rollout.groups import Group, play_group, summarize
from stagent_jax.rollout.heldout import EvalConfig, evaluate

__all__ = ["EvalConfig", "Group", "evaluate", "play_group", "summarize"]
