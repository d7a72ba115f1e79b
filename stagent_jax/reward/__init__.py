"""Turns a finished episode into a reward: by the rubric, offline or through an LLM, or by a function."""

from stagent_jax.reward.config import RewardConfig
from stagent_jax.reward.judge import make_judge
from stagent_jax.reward.score import Judge, Score

__all__ = ["Judge", "RewardConfig", "Score", "make_judge"]
