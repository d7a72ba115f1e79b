"""Sorts queries by what the seed policy's rewards say can be learnt from them.

The regions, the learnability S = σ²·μ and the teacher's budget are STAgent's. The thresholds, and taking
μ for certainty, are ours.
"""

import bisect
import dataclasses
import math
import random
import statistics
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from stagent_jax.settings import Settings

type Region = Literal["trivial", "noise", "learnable", "unscored"]


class CurriculumConfig(Settings):
    flat_variance: float = Field(default=0.01, ge=0)
    """The greatest variance of rewards that counts as none."""
    trivial_mean: float = Field(default=0.9, ge=0, le=1)
    """A query without variance is trivial from this mean up."""
    noise_mean: float = Field(default=0.3, ge=0, le=1)
    """A query without variance is noise up to this mean. By default, the most that a wrong answer scores."""
    split: Literal["mean", "variance", "random"] = "mean"
    """What makes a learnable query certain: a high mean, a low variance, or chance."""
    quantile: float = Field(default=0.5, gt=0, lt=1)
    """The fraction of learnable queries, the least certain ones, that goes to RL. The rest goes to SFT."""
    keep_noise: float = Field(default=0.0, ge=0, le=1)
    """The fraction of the noise region that goes to RL too."""


@dataclasses.dataclass(kw_only=True)
class Placement:
    """One query's region and reward statistics, and the training set that it goes to."""

    region: Region
    mean: float | None = None
    variance: float | None = None
    learnability: float = 0.0
    use: Literal["sft", "rl", "none"] = "none"
    budget: int = 0
    """How many episodes the teacher samples for the second SFT."""


def place_queries(
    rewards: Sequence[Sequence[float | None]], config: CurriculumConfig, *, max_budget: int, seed: int
) -> list[Placement]:
    """One placement for each query's rewards, which are from 0 to 1, or None where unscored."""
    placements = [_locate([reward for reward in each if reward is not None], config) for each in rewards]
    shuffled = random.Random(seed).sample(placements, len(placements))  # So that chance breaks ties.
    learnable, noise = ([each for each in shuffled if each.region == name] for name in ("learnable", "noise"))

    if config.split == "mean":
        learnable.sort(key=lambda each: each.mean or 0)
    elif config.split == "variance":
        learnable.sort(key=lambda each: -(each.variance or 0))
    cut = round(config.quantile * len(learnable))
    uncertain, certain = learnable[:cut], learnable[cut:]

    for placement in uncertain + noise[: round(config.keep_noise * len(noise))]:
        placement.use = "rl"
    ranked = sorted(placement.learnability for placement in certain)
    for placement in certain:
        rank = bisect.bisect_right(ranked, placement.learnability) if placement.learnability else 0
        placement.use, placement.budget = "sft", max(1, math.ceil(max_budget * rank / len(ranked)))
    return placements


def _locate(rewards: list[float], config: CurriculumConfig) -> Placement:
    if len(rewards) < 2:
        return Placement(region="unscored")
    mean, variance = statistics.fmean(rewards), statistics.pvariance(rewards)
    region: Region = "learnable"
    if variance <= config.flat_variance and mean >= config.trivial_mean:
        region = "trivial"
    elif variance <= config.flat_variance and mean <= config.noise_mean:
        region = "noise"
    return Placement(region=region, mean=mean, variance=variance, learnability=variance * mean)
