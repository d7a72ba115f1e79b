"""The whole recipe on all ten tools and all 24 families of task, offline and from random weights.

    python -m experiments.cascade --config=cascade_full --workdir=runs/full

The held-out tasks have places and wordings of their own. docs/results.md has its results.
"""

import ml_collections

from configs import cascade_demo


def get_config() -> ml_collections.ConfigDict:
    config = cascade_demo.get_config()
    config.model.architecture.vocab_size = 1024
    config.data.update(families=(), paraphrase=True, tasks=30_000)
    config.agent.prompt.show = ("time",)  # Some queries say "today".
    config.agent.update(max_turns=5, max_tokens=2048, max_turn_tokens=384)
    config.engine.cache_tokens = 65_536
    config.batch.update(microbatch=1, length_step=2048)
    config.eval.update(queries=480, samples=1)

    cascade = config.cascade
    cascade.seed_share = 0.62
    cascade.synthesis.update(samples=1, long_tail=0)
    cascade.seed_sft.epochs = 4.0  # Copying is learnt abruptly, somewhere in steps 1,100 to 2,600.
    cascade.seed_sft.optimizer.update(kind="muon", learning_rate=3e-3, schedule="linear", final_fraction=0.2)
    cascade.probe.queries = 6000
    cascade.curriculum.flat_variance = 0.025  # Wrong answers alone, from 0 to 0.3, vary by less.

    # Larger groups than the demo's, and none of its sharpening, leave more with a success and a failure.
    # The large eps keeps Adam from moving the embeddings of tokens that no episode has.
    config.steps = 150
    config.rollout.update(group_size=8, replace_flat=1)
    config.optimizer.update(kind="muon", learning_rate=2e-4, eps=1e-4, final_norm_factor=1)
    return config
