"""GSPO on SmolLM2-135M-Instruct, with the demo's tools and tasks. It continues from `smollm2_sft`.

    python -m experiments.gspo --config=smollm2 --config.model.path=runs/smollm2_sft/model

docs/results.md has its results.
"""

import ml_collections

from configs import demo
from experiments.schema import default_config


def get_config() -> ml_collections.ConfigDict:
    config = default_config()
    config.update(steps=24, checkpoint_every=8, keep_checkpoints=1)
    config.model.update(path="HuggingFaceTB/SmolLM2-135M-Instruct", remat=False)
    config.data.update(families=demo.get_config().data.families, languages=("en",), task_seed=1)

    # The tools' schemas would make each episode several times as long. SFT teaches them instead.
    config.agent.prompt.update(system="", tools="names", show=())
    config.agent.update(max_turns=4, max_tokens=384, max_turn_tokens=96)
    config.engine.update(cache_tokens=64 * 320, decode_steps=8, prefill_rows=16, prefill_chunk=32)

    config.rollout.update(queries=8, group_size=4, replace_flat=0)
    config.batch.update(minibatches=2, microbatch=2, length_step=32)
    config.loss.min_spread = 0.1
    config.optimizer.update(learning_rate=3e-5, warmup_steps=2, schedule="linear")
    config.eval.update(queries=16, samples=1)  # Only a check. `experiments.evaluate` scores the stages.
    return config
