"""The configs that the ablations start from."""

import ml_collections

from configs import cascade_demo, cascade_full, demo, qwen3_30b_a3b, qwen3_30b_a3b_cascade


def small() -> ml_collections.ConfigDict:
    """Two thirds of the demo."""
    config = demo.get_config()
    config.update(steps=80, checkpoint_every=20, keep_checkpoints=1)
    config.eval.every = 20
    return config


def small_cascade() -> ml_collections.ConfigDict:
    """From the demo's checkpoint, as the 30B cascade is from Qwen's, so the seed SFT can be brief."""
    config = small()
    config.update(steps=60, checkpoint_every=100)
    config.eval.every = 10
    config.data.update(tasks=2000, rename_places=True)

    cascade, full = config.cascade, cascade_demo.get_config().cascade
    cascade.update(mix=full.mix, seed_sft=full.seed_sft, sft=full.sft)
    cascade.seed_sft.eval_every = cascade.sft.eval_every = 0
    cascade.probe.queries = 1000
    cascade.seed_sft.epochs = 0.3
    cascade.seed_sft.optimizer = {"learning_rate": 1e-4, "warmup_steps": 5, "weight_decay": 0.1}
    return config


def full_cascade() -> ml_collections.ConfigDict:
    """For forks of `cascade_full`. Their RL is shorter, and the sweep scores them once, at the end."""
    config = cascade_full.get_config()
    config.steps, config.rollout.replace_flat, config.eval.queries = 80, 0, 0
    return config


def large() -> ml_collections.ConfigDict:
    config = qwen3_30b_a3b.get_config()
    config.eval.every = 25
    return config


def large_cascade() -> ml_collections.ConfigDict:
    config = qwen3_30b_a3b_cascade.get_config()
    config.eval.every = 25
    config.cascade.seed_sft.eval_every = config.cascade.sft.eval_every = 0
    return config
