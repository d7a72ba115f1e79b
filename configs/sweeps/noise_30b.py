"""`sweeps/noise` on Qwen3-30B-A3B. It has never run."""

from configs.sweeps import _bases, noise

get_config, get_sweep = _bases.large_cascade, noise.get_sweep
