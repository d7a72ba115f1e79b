"""GSPO on Qwen3-30B-A3B-Thinking-2507, with every weight trained.

    python -m experiments.gspo --config=qwen3_30b_a3b --workdir=DIR

It has never been run. By arithmetic it needs 490 GB for float32 weights, gradients and Adam moments, 825 GB
for the KV cache and 61 GB for the reference, and 8 GB on each chip for the sampler's weights: 30 GB a chip
on 64, before activations. That many chips span several hosts, which the commands cannot drive yet.

The clip range and the four minibatches are the GSPO paper's. The other values are ours.
"""

import ml_collections

from experiments.schema import default_config


def get_config() -> ml_collections.ConfigDict:
    config = default_config()
    config.steps = 500
    config.model.update(path="Qwen/Qwen3-30B-A3B-Thinking-2507", dtype="bfloat16")
    config.mesh.update(fsdp=-1, expert=4, tensor=2)
    config.data.tasks = 20_000

    config.agent.update(max_turns=20, max_tokens=16_384, max_turn_tokens=8192)
    config.engine.update(slots=512, prefill_chunk=512)

    config.rollout.update(queries=64, group_size=8, staleness=1)
    config.batch.update(minibatches=4, microbatch=1, length_step=4096)
    config.loss.kl = 0.001
    config.optimizer.update(learning_rate=1e-6, warmup_steps=10)
    config.eval.every = 50
    config.export.dtype = "bfloat16"
    return config
