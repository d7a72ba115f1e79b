"""`sweeps/transfer` on Qwen3-30B-A3B, with all of BFCL's single-turn questions. It has never run."""

from configs.sweeps import _bases, transfer
from experiments.sweep import Sweep

get_config = _bases.large_cascade


def get_sweep() -> Sweep:
    return transfer.with_bfcl({"general.max_tokens": 8192})
