"""Groups of episodes: rolling them out, the asynchronous schedule, and held-out scoring."""

from stagent_jax.rollout.groups import Group, roll_out, summarize
from stagent_jax.rollout.heldout import EvalConfig, score_held_out
from stagent_jax.rollout.schedule import RolloutConfig, Rollouts

__all__ = ["EvalConfig", "Group", "RolloutConfig", "Rollouts", "roll_out", "score_held_out", "summarize"]
