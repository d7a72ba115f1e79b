"""Run these with `JAX_PLATFORMS=cuda pytest tests/kernels/test_gpu.py`."""

import functools

import jax
import numpy as np
import pytest

from stagent_jax.kernels import attention, choose_backends, grouped_matmul, paged_attention, reference


@pytest.fixture
def backends():
    if jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
    return choose_backends(jax.devices()[0], "bfloat16", head_dim=128, expert_shape=(2048, 768))


@pytest.mark.parametrize("shape", [(2048, 768), (768, 2048), (2048, 192), (192, 2048)])
def test_mosaic_matches_the_reference(shape, backends, normal, assert_matches):
    if backends.grouped_matmul != "mosaic":
        pytest.skip("needs a Hopper GPU")
    kernel = functools.partial(grouped_matmul, backend="mosaic")
    inputs = normal(1000, shape[0], dtype="bfloat16"), normal(4, *shape, dtype="bfloat16")
    for sizes in [[1, 430, 64, 505], [0, 0, 1000, 0], [70, 0, 531, 0], [0, 0, 0, 0]]:
        assert_matches(kernel, reference.grouped_matmul, inputs, [np.int32(sizes)])


@pytest.mark.parametrize("length", [333, 1024])
@pytest.mark.parametrize("packed", [False, True])
def test_cudnn_attention_matches_the_reference(length, packed, backends, normal, assert_matches):
    if backends.attention != "cudnn":
        pytest.skip("needs an Ampere GPU or later")
    inputs = [normal(2, length, heads, 128, dtype="bfloat16") for heads in (32, 4, 4)]
    segment_ids = np.int32(np.arange(length) // [[100], [250]]) if packed else None
    assert_matches(functools.partial(attention, backend="cudnn"), reference.attention, inputs, [segment_ids])


@pytest.mark.parametrize("queries", [1, 64])
def test_paged_attention_matches_the_reference(queries, backends, paged_inputs):
    q, pages, *where = paged_inputs(queries, 1024, "bfloat16", heads=32, kv_heads=4, head_dim=128)
    out = jax.jit(functools.partial(paged_attention, backend=backends.paged_attention))(q, pages, *where)
    expected = reference.paged_attention(np.float32(q), np.float32(pages), *where)
    np.testing.assert_allclose(np.float32(out), expected, atol=2e-2)
