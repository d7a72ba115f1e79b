"""The real steps, at Qwen3-30B-A3B's width and vocabulary, compiled for a TPU that is not here."""

import math
import re

import jax
import jax.numpy as jnp
import pytest

from stagent_jax.model import QWEN3_30B_A3B, MeshConfig, Transformer, make_mesh, sharding
from stagent_jax.model.attention import HEAD_AXES
from stagent_jax.model.params import abstract_params
from stagent_jax.sampling.programs import Chunks, Cursors, Programs
from stagent_jax.training import LossConfig, OptimizerConfig, Trainer, policy_objective
from stagent_jax.training.batching import Microbatch

ROWS, LENGTH = 4, 8192


@pytest.fixture
def model(tpu_devices):
    mesh = make_mesh(MeshConfig(fsdp=2, expert=2, tensor=2), tpu_devices("v5p:2x2x2"))
    return Transformer(
        QWEN3_30B_A3B.model_copy(update={"num_layers": 2}), jnp.bfloat16, mesh, valid_vocab=151_669
    )


def rows(model, dtype, *shape, axes="batch"):
    return jax.ShapeDtypeStruct((ROWS, *shape), dtype, sharding=sharding.placement(model.mesh, axes))


def shapes_in(text):
    return [[int(size) for size in shape.split(",")] for shape in set(re.findall(r"\w\[([\d,]+)\]", text))]


def test_the_policy_step_holds_the_tpu_kernels_and_no_full_logits(model):
    trainer = Trainer(model, policy_objective(LossConfig()), OptimizerConfig(), steps=1)
    per_token, per_row = rows(model, "float32", LENGTH), rows(model, "float32")
    batch = Microbatch(
        *(rows(model, "int32", LENGTH), rows(model, "int32"), rows(model, bool, LENGTH), per_row),
        advantages=per_row,
        sampler_logprobs=per_token,
        old_logprobs=per_token,
        on_policy=rows(model, bool),
    )
    params = trainer.abstract_state.params
    program = trainer.accumulate.lower(params, params, batch).compile().as_text()

    kernels = " ".join(line for line in program.splitlines() if "tpu_custom_call" in line)
    assert "gmm" in kernels and "splash" in kernels
    vocabulary = model.config.vocab_size // 2
    assert (
        max(math.prod(shape) for shape in shapes_in(program) if vocabulary in shape)
        <= vocabulary * model.config.width
    )


def largest(program, operation):
    """The most elements in the result of any such operation."""
    results = " ".join(re.findall(rf"= (.*?) (?:{operation})(?:-start)?\(", program))
    return max(math.prod(shape) for shape in shapes_in(results))


def test_prefill_and_decode_update_the_cache_in_place_and_move_neither_it_nor_the_weights(model):
    programs = Programs(model, fsdp=False, routes=True)
    params = programs.adopt.eval_shape(abstract_params(model))
    cache = jax.tree.map(
        lambda pages: pages.update(sharding=sharding.placement(model.mesh, HEAD_AXES)),
        programs.empty_cache.eval_shape(32_768, 64),
    )
    chunk, index, table = rows(model, "int32", 64), rows(model, "int32"), rows(model, "int32", LENGTH // 64)
    cursors = Cursors(index, index, table, index, rows(model, "float32"), rows(model, "uint32", 2))
    cache_bytes = sum(buffer.size * 2 for buffer in jax.tree.leaves(cache)) // model.mesh.size
    for lowered, tokens in (
        (programs.prefill.lower(params, cache, Chunks(chunk, chunk, table)), ROWS * 64),
        (programs.decode.lower(params, cache, cursors, steps=16), ROWS),
    ):
        program = lowered.compile()
        assert program.memory_analysis().alias_size_in_bytes == cache_bytes
        assert program.memory_analysis().temp_size_in_bytes < cache_bytes / 4
        assert (
            largest(program.as_text(), "all-gather|all-reduce|all-to-all") <= 2 * tokens * model.config.width
        )
