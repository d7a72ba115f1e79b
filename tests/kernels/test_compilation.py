"""The accelerators' kernels go through their compilers at Qwen3-30B-A3B's shapes, with no accelerator."""

import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from stagent_jax.kernels import attention, choose_backends, grouped_matmul, paged_attention, write_pages

TOPOLOGIES = ["v5e:2x4", "v5p:2x2x1", "v6e:2x4"]


def abstract(device, dtype, *shapes):
    sharding = device and NamedSharding(Mesh([device], "x"), PartitionSpec())
    return [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape in shapes]


def expert_step(backend, device, dtype, rows, mlp_width, experts=128):
    """Traces the value and gradient of a projection up and a projection down."""

    def loss(rows, up, down, sizes):
        matmul = functools.partial(grouped_matmul, group_sizes=sizes, backend=backend)
        return matmul(matmul(rows, up), down).sum()

    inputs = abstract(device, dtype, (rows, 2048), (experts, 2048, mlp_width), (experts, mlp_width, 2048))
    return jax.jit(jax.value_and_grad(loss, (0, 1, 2))).trace(
        *inputs, *abstract(device, jnp.int32, (experts,))
    )


@pytest.mark.parametrize(
    ("topology", "dtype", "rows", "mlp_width"),
    [
        *[(topology, "bfloat16", 131_072, 768) for topology in TOPOLOGIES],
        ("v5e:2x4", "bfloat16", 500, 192),
        ("v5e:2x4", "float32", 131_072, 768),
    ],
)
def test_megablox_compiles_with_its_gradient(topology, dtype, rows, mlp_width, tpu_devices):
    device = tpu_devices(topology)[0]
    backends = choose_backends(device, dtype, head_dim=128, expert_shape=(2048, mlp_width))
    compiled = expert_step(backends.grouped_matmul, device, dtype, rows, mlp_width).lower().compile()
    assert compiled.as_text().count('custom_call_target="tpu_custom_call"') == 6


@pytest.mark.parametrize(
    ("topology", "dtype", "length", "head_dim"),
    [*[(topology, "bfloat16", 16_384, 128) for topology in TOPOLOGIES], ("v5e:2x4", "float32", 160, 32)],
)
def test_splash_compiles_with_its_gradient(topology, dtype, length, head_dim, tpu_devices):
    device = tpu_devices(topology)[0]
    backend = choose_backends(device, dtype, head_dim=head_dim, expert_shape=None).attention
    inputs = abstract(device, dtype, *[(1, length, heads, head_dim) for heads in (32, 4, 4)])
    step = jax.value_and_grad(
        lambda q, k, v, ends: attention(q, k, v, ends=ends, backend=backend).sum(), (0, 1, 2)
    )
    compiled = jax.jit(step).lower(*inputs, *abstract(device, jnp.int32, (1, length))).compile()
    assert compiled.as_text().count('custom_call_target="tpu_custom_call"') == 3


@pytest.mark.parametrize(("topology", "queries", "kv_heads"), [("v5e:2x4", 64, 4), ("v6e:2x4", 1, 1)])
def test_paged_attention_compiles_and_does_not_copy_the_cache(topology, queries, kv_heads, tpu_devices):
    device = tpu_devices(topology)[0]
    backends = choose_backends(device, "bfloat16", head_dim=128, expert_shape=None, kv_heads=kv_heads)

    def extend(q, k, pages, *where):
        pages = write_pages(pages, k, k, *where)
        return paged_attention(q, pages, *where, backend=backends.paged_attention), pages

    shapes = (16, queries, 8 * kv_heads, 128), (16, queries, kv_heads, 128), (4096, 64, 2 * kv_heads, 128)
    inputs = *abstract(device, "bfloat16", *shapes), *abstract(device, jnp.int32, (16, 256), (16, queries))
    whole = PartitionSpec()  # The kernel learns its chip from the mesh.
    extend = jax.shard_map(extend, mesh=Mesh([device], "x"), in_specs=whole, out_specs=whole, check_vma=False)
    compiled = jax.jit(extend, donate_argnums=2).lower(*inputs).compile()
    assert "ragged_paged_attention" in compiled.as_text()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * inputs[2].size / 4


@pytest.mark.parametrize(("rows", "mlp_width", "experts"), [(131_072, 768, 128), (500, 192, 8)])
def test_mosaic_lowers_for_cuda_with_its_gradient(rows, mlp_width, experts, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(jax, "devices", lambda: [SimpleNamespace(core_count=132)])  # The kernel asks for it.
        traced = expert_step("mosaic", None, "bfloat16", rows, mlp_width, experts)
    assert traced.lower(lowering_platforms=("cuda",)).as_text().count("custom_call @mosaic_gpu") == 6
