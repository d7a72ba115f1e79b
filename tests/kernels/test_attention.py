import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu import splash_attention

from stagent_jax.kernels import attention, reference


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
