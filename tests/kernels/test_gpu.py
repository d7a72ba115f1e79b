"""The kernel parts of `make check-accelerator`, for `JAX_PLATFORMS=cuda pytest tests/kernels/test_gpu.py`."""

import jax
import pytest

from experiments.check_accelerator import kernels


@pytest.mark.parametrize("kernel", kernels.CASES)
def test_the_kernel_matches_its_reference(kernel):
    if jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
    assert [case for case in kernels.check(kernel) if case["status"] != "passed"] == []
