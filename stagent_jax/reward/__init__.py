"""Scores a finished episode: by a user's function, by an LLM with a rubric, or by a domain's checker."""

from stagent_jax.reward.config import RewardConfig
from stagent_jax.reward.judge import Checker, Judge, make_judge

__all__ = ["Checker", "Judge", "RewardConfig", "make_judge"]
