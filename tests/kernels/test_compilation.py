"""The accelerators' kernels go through their compilers at Qwen3-30B-A3B's shapes, with no accelerator."""

import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from stagent_jax.kernels import attention, cached_attention, choose_backends, grouped_matmul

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
    inputs = abstract(device, dtype, *[(2, length, heads, head_dim) for heads in (32, 4, 4)])
    step = jax.value_and_grad(lambda *args: attention(*args, backend=backend).sum(), (0, 1, 2))
    compiled = jax.jit(step).lower(*inputs, *abstract(device, jnp.int32, (2, length))).compile()
    assert compiled.as_text().count('custom_call_target="tpu_custom_call"') == 3


def test_decoding_does_not_copy_the_cache_on_a_tpu(tpu_devices):
    device = tpu_devices("v5e:2x4")[0]
    q, cache = abstract(device, "bfloat16", (64, 1, 32, 128), (64, 16_384, 4, 128))
    run = jax.jit(functools.partial(cached_attention, backend="splash"))
    compiled = run.lower(q, cache, cache, *abstract(device, jnp.int32, (64, 1))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * cache.size / 2


@pytest.mark.parametrize(("rows", "mlp_width", "experts"), [(131_072, 768, 128), (500, 192, 8)])
def test_mosaic_lowers_for_cuda_with_its_gradient(rows, mlp_width, experts, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(jax, "devices", lambda: [SimpleNamespace(core_count=132)])  # The kernel asks for it.
        traced = expert_step("mosaic", None, "bfloat16", rows, mlp_width, experts)
    assert traced.lower(lowering_platforms=("cuda",)).as_text().count("custom_call @mosaic_gpu") == 6
