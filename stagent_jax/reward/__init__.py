"""Turns a finished episode into a reward: by the offline rubric and its veto, or by a user's function."""

from stagent_jax.reward.config import RewardConfig
from stagent_jax.reward.judge import make_judge
from stagent_jax.reward.score import Judge, Score

__all__ = ["Judge", "RewardConfig", "Score", "make_judge"]
