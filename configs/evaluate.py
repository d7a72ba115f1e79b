"""Limits that suit a real model, for any checkpoint or endpoint.

    python -m experiments.evaluate --config=evaluate --config.model.path=runs/a --config.benchmarks=tasks,bfcl

Any training config serves too, and scores a checkpoint as that run did. docs/evaluation.md has the rest.
"""

import ml_collections

from experiments.evaluate.config import EvaluateConfig
from experiments.schema import defaults


def get_config() -> ml_collections.ConfigDict:
    config = defaults(EvaluateConfig)
    config.model.dtype = "bfloat16"
    config.agent.update(max_turns=20, max_tokens=32_768, max_turn_tokens=8192)
    config.engine.update(slots=32, cache_tokens=8 * 32_768)
    config.tools.max_result_chars = 32_000  # Real services write more than ours do.
    config.general.max_tokens = 16_384
    config.eval.samples = 3
    return config
