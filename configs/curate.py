"""Curates a log of queries into a pool for training, offline, with the travel taxonomy and tools.

    python -m experiments.curate --config=curate --config.input=queries.jsonl

The first run downloads the embedding model (480 MB). docs/curation.md has the stages and their measurements.
"""

import ml_collections

from experiments.curate.config import CurateConfig
from experiments.schema import defaults


def get_config() -> ml_collections.ConfigDict:
    config = defaults(CurateConfig)
    config.annotator.temperature = 0.0
    return config
