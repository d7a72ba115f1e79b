"""Tunix's GRPOLearner, with the settings that make it GSPO.

Tunix needs another JAX than ours, so this is a script for an environment of its own. It reads the arguments
of `measure` from standard input and prints the result, both as JSON.
"""

import contextlib
import json
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax
import transformers
import tunix
from flax import nnx
from tunix.models.qwen3 import model as qwen3
from tunix.models.qwen3 import params as qwen3_params

from experiments.bench.peers import StepShapes, even_fraction
from experiments.common import process


def measure(folder: str, prompts: list[list[int]], work: StepShapes) -> dict[str, float]:
    """Returns a step's median `seconds`, a reply's mean `tokens`, and the least that a tensor `moved`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = tokenizer.batch_decode(prompts)
    assert tokenizer(texts)["input_ids"] == prompts
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(-1, 1), ("fsdp", "tp"))
    model, times, lengths = load_model(folder, mesh), [], []
    before = jax.tree.map(np.array, nnx.state(model))

    def batches() -> Iterator[dict[str, np.ndarray]]:
        """Notes the time between steps, when Tunix has waited for its update."""
        for _ in range(work.warm_up + work.repeats):
            times.append(time.perf_counter())
            yield {"prompts": np.array(texts)}
        times.append(time.perf_counter())

    def reward(completions: list[str], **_: Any) -> list[float]:
        """Tunix shows a reward only the text, whose bytes stand in for the ids."""
        return [even_fraction(text.encode() or b"0") for text in completions]

    cluster = _cluster(work, mesh, max(map(len, prompts)))
    engine = tunix.RLEngine(actor=model, tokenizer=tokenizer, cluster_config=cluster)
    engine.with_external_metrics_logger(
        lambda step: lengths.extend(step.metrics.get("completions/mean_length", [()])[0])
    )
    gspo = tunix.GRPOConfig(
        num_generations=work.group_size, loss_algo="gspo-token", epsilon=3e-4, epsilon_high=4e-4, beta=0.0
    )
    tunix.GRPOLearner(engine, gspo, reward).train(batches())
    assert engine.actor_trainer.train_steps == len(times) - 1 == work.warm_up + work.repeats
    changes = jax.tree.map(lambda old, new: np.abs(new - old).max(), before, nnx.state(model))
    return {
        "seconds": float(np.median(np.diff(times)[work.warm_up :])),
        "tokens": statistics.fmean(lengths),
        "moved": float(min(jax.tree.leaves(changes))),
    }


def load_model(folder: str, mesh: jax.sharding.Mesh) -> Any:
    """Loads a dense Qwen3 in float32."""
    saved = transformers.AutoConfig.from_pretrained(folder)
    config = qwen3.ModelConfig(
        num_layers=saved.num_hidden_layers,
        vocab_size=saved.vocab_size,
        embed_dim=saved.hidden_size,
        hidden_dim=saved.intermediate_size,
        num_heads=saved.num_attention_heads,
        head_dim=saved.head_dim,
        num_kv_heads=saved.num_key_value_heads,
        rope_theta=saved.rope_parameters["rope_theta"],
        norm_eps=saved.rms_norm_eps,
        use_tied_embedding=saved.tie_word_embeddings,
    )
    return qwen3_params.create_model_from_safe_tensors(folder, config, mesh, jax.numpy.float32)


def _cluster(work: StepShapes, mesh: jax.sharding.Mesh, longest: int) -> Any:
    length = longest + work.new_tokens
    # Batch sizes count prompts. Long episodes are fastest in passes of one, which only packing can make.
    short = {"rollout_micro_batch_size": work.queries, "train_micro_batch_size": 1}
    long = {"rollout_micro_batch_size": 1, "max_seq_tokens_per_device": length}
    return tunix.ClusterConfig(
        role_to_mesh={tunix.Role.ACTOR: mesh, tunix.Role.ROLLOUT: mesh},
        gc_collect_after_weight_sync=False,
        training_config=tunix.RLTrainingConfig(
            max_steps=sys.maxsize,  # The batches end the run.
            eval_every_n_steps=sys.maxsize,
            actor_optimizer=optax.chain(optax.clip_by_global_norm(1.0), optax.adam(work.learning_rate)),
            mini_batch_size=work.queries,
            **(long if work.system_tokens else short),
        ),
        rollout_config=tunix.RolloutConfig(
            max_tokens_to_generate=work.new_tokens,
            max_prompt_length=longest,
            kv_cache_size=length,
            temperature=1.0,
        ),
    )


if __name__ == "__main__":
    process.set_up()
    folder, prompts, shapes = json.load(sys.stdin)
    with contextlib.redirect_stdout(sys.stderr):
        result = measure(folder, prompts, StepShapes(**shapes))
    print(json.dumps(result))
