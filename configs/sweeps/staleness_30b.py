"""`sweeps/staleness` on Qwen3-30B-A3B. It has never run."""

from configs.sweeps import _bases, staleness

get_config, get_sweep = _bases.large, staleness.get_sweep
