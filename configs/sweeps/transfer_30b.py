"""`sweeps/transfer` on Qwen3-30B-A3B, with all of BFCL's single-turn questions. It has never run."""

from configs.sweeps import _bases, transfer
from experiments.sweep import Sweep

get_config = _bases.large_cascade


def get_sweep() -> Sweep:
    one_host = {"mesh.tensor": 1, "engine.slots": 32, "engine.cache_tokens": 32 * 16_384}
    return transfer.with_bfcl({"general.max_tokens": 8192, **one_host})
