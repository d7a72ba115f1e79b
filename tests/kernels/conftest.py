import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments.check_accelerator.kernels import interpret_mosaic


@pytest.fixture
def normal():
    """Returns a function from a shape to a seeded random array."""
    rng = np.random.default_rng(0)
    return lambda *shape, dtype="float32": rng.standard_normal(shape).astype(jnp.dtype(dtype))


@pytest.fixture(scope="session")
def assert_matches():
    """Returns a check that a kernel agrees with its reference, run in float32, in value and gradient.

    `inputs` are differentiated; `constants` follow them as traced arguments.
    """

    @functools.partial(jax.jit, static_argnums=0)
    def value_and_gradients(function, inputs, constants):
        value, pullback = jax.vjp(lambda *inputs: function(*inputs, *constants), *inputs)
        cotangent = np.random.default_rng(1).standard_normal(value.shape).astype(jnp.bfloat16)
        return value, *pullback(cotangent.astype(value.dtype))

    def check(kernel, reference, inputs, constants=()):
        actual = jax.block_until_ready(value_and_gradients(kernel, inputs, constants))
        with jax.default_matmul_precision("highest"):
            expected = value_and_gradients(reference, [np.float32(x) for x in inputs], constants)
        tolerance = 1e-5 if inputs[0].dtype == np.float32 else 1.5e-2
        for got, wanted in zip(actual, expected, strict=True):
            allowed = tolerance * np.abs(wanted).max()
            np.testing.assert_allclose(np.float32(got), wanted, rtol=0, atol=allowed, equal_nan=False)
        return actual

    return check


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
def paged_inputs(normal):
    """Returns a function that makes (q, pages, table, positions), with garbage wherever no query may look.

    The rows: a full one, three that share a prefix, an idle one, and others that end unevenly.
    """

    def make(queries, length, dtype, *, heads=6, kv_heads=2, head_dim=16, size=16):
        last = np.int32([length - 1, length - 9, length // 2, 0, -1, 2, 64 % length, 17])
        table = np.random.default_rng(0).permutation(8 * length // size).astype(np.int32).reshape(8, -1)
        table[:, : length // size // 2] = table[0, : length // size // 2]
        pages = np.full((table.size, size, 2 * kv_heads, head_dim), 1e4, jnp.dtype(dtype))
        for row, end in enumerate(last):
            page, offset = np.divmod(np.arange(end + 1), size)
            pages[table[row, page], offset] = normal(end + 1, 2 * kv_heads, head_dim, dtype=dtype)
        positions = np.maximum(last - queries + 1, 0)[:, None] + np.arange(queries, dtype=np.int32)
        positions = np.where(positions <= last[:, None], positions, -1)
        return normal(8, queries, heads, head_dim, dtype=dtype), pages, table, positions

    return make


@pytest.fixture
def interpreted_mosaic():
    with interpret_mosaic():
        yield
