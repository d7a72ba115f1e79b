import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu import splash_attention

from stagent_jax.kernels import attention, cached_attention, reference


@pytest.fixture
def cudnn_stand_in(monkeypatch):
    """Answers cuDNN's calls with XLA, keeps its constraints, and returns the list of calls."""
    original, calls = jax.nn.dot_product_attention, []

    def stand_in(q, k, v, *, implementation, **options):
        assert implementation == "cudnn"
        assert "key_value_seq_lengths" in options or q.shape[1] % 2 == 0
        calls.append(options)
        out = original(q, k, v, implementation="xla", **options)
        if "key_value_seq_lengths" in options:
            out = jnp.where(options["key_value_seq_lengths"][:, None, None, None] > 0, out, jnp.nan)
        return out

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    return calls


@pytest.fixture
def interpreted_splash(monkeypatch):
    make = functools.partial(splash_attention.make_splash_mha_single_device, interpret=True)
    monkeypatch.setattr(splash_attention, "make_splash_mha_single_device", make)


def packed(length):
    """Two rows: three sequences, and one sequence followed by padding."""
    index = np.arange(length)
    return np.int32([1 + (index > 4) + (index > 0.9 * length), index < length // 2])


@pytest.mark.parametrize(
    ("backend", "length", "segments", "dtype"),
    [
        ("xla", 37, False, "float32"),
        ("xla", 37, True, "bfloat16"),
        ("xla", 300, True, "float32"),
        ("xla", 300, False, "bfloat16"),
        ("splash", 37, False, "bfloat16"),
        ("splash", 600, True, "float32"),
        ("cudnn", 37, False, "float32"),
        ("cudnn", 37, True, "float32"),
    ],
)
def test_attention_matches_the_reference(
    backend, length, segments, dtype, normal, assert_matches, cudnn_stand_in, interpreted_splash
):
    inputs = [normal(2, length, heads, 32, dtype=dtype) for heads in (4, 2, 2)]
    kernel = functools.partial(attention, backend=backend)
    out, *_ = assert_matches(kernel, reference.attention, inputs, [packed(length) if segments else None])
    assert out.dtype == dtype


def test_unpacked_rows_give_cudnn_no_mask(normal, cudnn_stand_in):
    x = normal(1, 5, 1, 8)
    jax.eval_shape(lambda x: attention(x, x, x, None, backend="cudnn"), x)
    assert cudnn_stand_in == [{"is_causal": True, "mask": None}]


def test_long_rows_need_no_square_buffer():
    length = 16_384
    q, k = (jax.ShapeDtypeStruct((1, length, heads, 32), jnp.float32) for heads in (4, 2))
    segment_ids = jax.ShapeDtypeStruct((1, length), jnp.int32)
    gradient = jax.grad(lambda *args: attention(*args, backend="xla").sum(), (0, 1, 2))
    memory = jax.jit(gradient).lower(q, k, k, segment_ids).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * length**2 / 3  # A third of one head's scores.


@pytest.mark.parametrize(
    ("backend", "queries", "length", "dtype"),
    [
        ("xla", 1, 40, "float32"),
        ("xla", 1, 600, "float32"),
        ("xla", 1, 600, "bfloat16"),
        ("xla", 5, 40, "bfloat16"),
        ("xla", 5, 600, "float32"),
        ("cudnn", 1, 40, "float32"),
        ("cudnn", 5, 40, "float32"),
    ],
)
def test_cached_attention_sees_up_to_each_position(backend, queries, length, dtype, normal, cudnn_stand_in):
    q = normal(5, queries, 6, 16, dtype=dtype)
    k, v = (normal(5, length, 2, 16, dtype=dtype) for _ in range(2))
    last = np.int32([length - 1, 0, -1, 2, min(256, length - 2)])
    positions = np.maximum(last[:, None] - np.arange(queries, dtype=np.int32)[::-1], -1)
    expected = jax.jit(reference.cached_attention)(*map(np.float32, (q, k, v)), positions)

    stale = np.arange(length) > last[:, None]
    k[stale] = v[stale] = 1e4
    out = jax.jit(functools.partial(cached_attention, backend=backend))(q, k, v, positions)

    assert out.dtype == dtype
    np.testing.assert_allclose(np.float32(out), expected, atol=1e-5 if dtype == "float32" else 2e-2)
    assert len(cudnn_stand_in) == (backend == "cudnn" and queries == 1)


@pytest.mark.parametrize("positions", [[[255], [-1]], [[-1], [-1]]])
def test_blocks_past_the_longest_context_are_never_read(positions, normal):
    cache = normal(2, 1024, 2, 8)
    cache[:, 256:] = np.nan  # Masking alone would not survive this: 0 × NaN is NaN.
    run = jax.jit(functools.partial(cached_attention, backend="xla"))
    assert np.isfinite(run(normal(2, 1, 4, 8), cache, cache, np.int32(positions))).all()


@pytest.mark.parametrize("length", [256, 4096])
def test_a_decode_loop_does_not_copy_the_cache(length):
    def decode(q, k, v, starts):
        def step(index, state):
            q, k, v = state
            k, v = (cache.at[jnp.arange(128), starts + index].set(q[:, 0, :2]) for cache in (k, v))
            return cached_attention(q, k, v, starts[:, None] + index, backend="xla"), k, v

        return jax.lax.fori_loop(0, 32, step, (q, k, v))

    q, cache = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(128, 1, 4, 32), (128, length, 2, 32)])
    starts = jax.ShapeDtypeStruct((128,), jnp.int32)
    memory = jax.jit(decode, donate_argnums=(1, 2)).lower(q, cache, cache, starts).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * cache.size / 2
