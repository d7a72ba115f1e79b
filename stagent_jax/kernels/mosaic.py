"""What the attention kernels for Hopper GPUs share. It runs inside a kernel, on one warpgroup's 64 rows."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float

type Ref = Any

ROWS = 64
MASKED = -1e30
"""Finite, since a query may see none of a block's keys."""
PARAMS = plgpu.CompilerParams(approx_math=True)
TILED = (plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128))  # type: ignore[abstract]
"""How the tensor cores need a 16-bit matrix to lie in shared memory."""
PER_ROW, PER_COLUMN = plgpu.Layout.WGMMA.reduce(1), plgpu.Layout.WGMMA.reduce(0)


def base_two_scale(head_dim: int) -> float:
    """The scores' scale, for `exp2` in place of `exp`."""
    return head_dim**-0.5 * math.log2(math.e)


def full(value: float, *shape: int) -> Array:
    """A float32 matrix, or one value for each row, in registers."""
    return plgpu.layout_cast(
        jnp.full(shape, value, jnp.float32), plgpu.Layout.WGMMA if shape[1:] else PER_ROW
    )


def along(axis: int, vector: Array, like: Array) -> Array:
    """Broadcasts a vector that lies along this axis of a matrix."""
    return jax.lax.broadcast_in_dim(vector, like.shape, [axis])


def indices(axis: int, like: Array) -> Array:
    return plgpu.layout_cast(jax.lax.broadcasted_iota(jnp.int32, like.shape, axis), plgpu.Layout.WGMMA)


def dot_transposed(a: Ref, b: Ref) -> Array:
    """Returns `a @ b.T` in float32."""

    def multiply(total: Ref) -> Array:
        plgpu.wgmma(total, a, b.transpose((1, 0)))
        return total[...]

    return pl.run_scoped(multiply, plgpu.ACC((a.shape[0], b.shape[0]), jnp.float32))


def add_dot(total: Array, a: Array, b: Ref) -> Array:
    """Returns `total + a @ b`, with `a` rounded to the type of `b`."""
    return pl.run_state(lambda total: plgpu.wgmma(total, a.astype(b.dtype), b))(plgpu.ACC.init(total))


class Softmax(NamedTuple):
    """An online softmax in base 2: the highest score, the weights' sum, and the values' weighted sum."""

    peak: Float[Array, " rows"]
    total: Float[Array, " rows"]
    out: Float[Array, "rows D"]

    @classmethod
    def start(cls, head_dim: int) -> Self:
        return cls(full(MASKED, ROWS), full(0, ROWS), full(0, ROWS, head_dim))

    def add(self, scores: Float[Array, "rows keys"], v: Ref) -> Self:
        peak = jnp.maximum(self.peak, scores.max(1))
        weights, decay = jnp.exp2(scores - along(0, peak, scores)), jnp.exp2(self.peak - peak)
        total = self.total * decay + weights.sum(1)
        return type(self)(peak, total, add_dot(self.out * along(0, decay, self.out), weights, v))

    def finish(self) -> tuple[Float[Array, "rows D"], Float[Array, " rows"]]:
        """Returns the result, and the logarithm of its denominator."""
        total = jnp.maximum(self.total, 1)  # The peak alone adds 1, unless no block was added.
        return self.out * along(0, 1 / total, self.out), self.peak + jnp.log(total) * math.log2(math.e)
