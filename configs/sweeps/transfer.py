"""BFCL before the cascade and after each stage that trains. Each arm stops a stage later than the last.

    python -m experiments.sweep --config=sweeps/transfer --config.general.bfcl_python=ENVIRONMENT

This size only tries the machinery: the small model knows three tools and a few hundred words.
"""

from typing import Any

from configs.sweeps._bases import small_cascade
from experiments.cascade.recipe import NAMES
from experiments.sweep import Sweep, grid, named, seeds

get_config = small_cascade


def get_sweep() -> Sweep:
    few = {"bfcl_categories": "simple,multiple", "limit": 20, "max_tokens": 64}
    return with_bfcl({"general": few, "agent.max_tokens": 4096, "engine.slots": 8})


def with_bfcl(fields: dict[str, Any]) -> Sweep:
    last_stages = {"start": "pool", "seed_sft": "seed_sft", "sft": "sft", "rl": "rl"}
    arms = {arm: {"cascade.stages": NAMES[: NAMES.index(last) + 1]} for arm, last in last_stages.items()}
    return Sweep(
        command="cascade",
        trials=grid(named("after", arms), seeds(3)),
        evaluation={"benchmarks": "bfcl", **fields},
        metrics=("evaluation/bfcl/score", "eval/reward"),
        target_metric="",
    )
