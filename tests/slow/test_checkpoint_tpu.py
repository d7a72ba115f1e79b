"""The programs that load and export Qwen3-30B-A3B's largest parameters, compiled for TPUs but not run."""

import math

import jax
import jax.numpy as jnp
import pytest

from stagent_jax.model import QWEN3_30B_A3B, MeshConfig, Transformer, hf_blocks, make_mesh
from stagent_jax.model.params import abstract_params


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32])
@pytest.mark.parametrize(
    ("chips", "config"), [(1, MeshConfig()), (8, MeshConfig(fsdp=2, expert=2, tensor=2))]
)
def test_a_block_is_written_in_place_and_read_with_no_copy_of_the_rest(tpu_devices, chips, config, dtype):
    mesh = make_mesh(config, tpu_devices("v5p:2x2x2")[:chips])
    params = abstract_params(Transformer(QWEN3_30B_A3B, dtype, mesh))
    mlp = params["layers"]["mlp"]
    for leaf, cut_axes in [(params["embedding"], 1), (mlp["expert_up"], 2), (mlp["expert_down"], 2)]:
        array, corner = leaf.update(dtype=dtype), jax.ShapeDtypeStruct((leaf.ndim,), jnp.int32)
        shard, size = leaf.sharding.shard_shape(leaf.shape), array.dtype.itemsize

        block = hf_blocks._blocks(shard, shard, cut_axes, size)[0]
        shape = [
            whole // part * len(span) for whole, part, span in zip(leaf.shape, shard, block, strict=True)
        ]
        insert = hf_blocks._insert(leaf.sharding).lower(array, array.update(shape=shape), corner)
        memory = insert.compile().memory_analysis()
        assert memory.alias_size_in_bytes >= math.prod(shard) * size
        assert memory.temp_size_in_bytes <= 2 * hf_blocks.BLOCK_BYTES

        block = hf_blocks._blocks(leaf.shape, shard, cut_axes, size)[0]
        extract = hf_blocks._extract(leaf.sharding, leaf.shape, tuple(map(len, block))).lower(array, corner)
        memory = extract.compile().memory_analysis()
        assert memory.temp_size_in_bytes + memory.output_size_in_bytes <= 4 * hf_blocks.BLOCK_BYTES
