"""`sweeps/veto` on Qwen3-30B-A3B. It has never run."""

from configs.sweeps import _bases, veto

get_config, get_sweep = _bases.large, veto.get_sweep
