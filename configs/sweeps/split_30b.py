"""`sweeps/split` on Qwen3-30B-A3B. It has never run."""

from configs.sweeps import _bases, split

get_config, get_sweep = _bases.large_cascade, split.get_sweep
