"""`sweeps/loss` on Qwen3-30B-A3B. It has never run."""

from configs.sweeps import _bases, loss

get_config, get_sweep = _bases.large, loss.get_sweep
