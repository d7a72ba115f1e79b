"""The whole recipe on a CPU, offline and from random weights.

    python -m experiments.cascade --config=cascade_demo

The teacher is scripted and the judge is the offline one. docs/cascade.md has its results.
"""

import ml_collections

from configs import demo, demo_seed


def get_config() -> ml_collections.ConfigDict:
    config = demo.get_config()
    config.model.update(path="", architecture=demo_seed.get_config().model.architecture)
    config.data.families = (*config.data.families, "ask_then_route", "missing_fact", "decline")
    config.data.update(tasks=14_000, task_seed=0, rename_places=True)
    config.agent.max_turns = 5
    config.batch.update(microbatch=4, length_step=256)
    config.eval.queries = 280
    config.checkpoint_every = 200
    config.steps = 100

    cascade = config.cascade
    cascade.synthesis.long_tail = 200
    cascade.mix.update(negative_share=0.15, replay_share=0.3)
    cascade.probe.queries = 1500
    sft = {"conversations": 16, "balance": 0.01}
    cascade.seed_sft.update(sft, epochs=2.5)  # Copying a name is learnt abruptly, after 1 to 2 epochs.
    cascade.seed_sft.optimizer = {"learning_rate": 1.5e-3, "warmup_steps": 50, "weight_decay": 0.1}
    cascade.sft.update(sft, epochs=1.5)
    cascade.sft.optimizer = {
        "learning_rate": 7e-4,
        "warmup_steps": 20,
        "weight_decay": 0.1,
        "schedule": "linear",
        "final_fraction": 0.0,
    }
    return config
