import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest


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
