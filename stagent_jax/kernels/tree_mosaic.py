"""Attention over prefix trees on Hopper GPUs: FlashAttention-2's three kernels, over visible blocks alone.

In each, a thread block keeps `BLOCK` tokens of one head in shared memory, half for each of two warpgroups,
while a third streams the other side's tokens past them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

from stagent_jax.kernels import mosaic, tree_mask
from stagent_jax.kernels.mosaic import PER_COLUMN, PER_ROW, ROWS, Ref, along, indices

BLOCK = 2 * ROWS
_FORWARD_KEYS, _BACKWARD_KEYS, _BACKWARD_QUERIES = 128, 64, 64
"""How many tokens are streamed at a time. More would not fit in the registers."""
_STAGES = 2


@jax.custom_vjp
def attend(
    q: Float[Array, "T H D"], k: Float[Array, "T KV D"], v: Float[Array, "T KV D"], ends: Int[Array, " T"]
) -> Float[Array, "T H D"]:
    return _forward(q, k, v, ends)[0]


@jax.jit  # So that all layers share one trace and lowering.
def _forward(q: Array, k: Array, v: Array, ends: Array) -> tuple[Array, tuple[Array, ...]]:
    outputs = q, jax.ShapeDtypeStruct((q.shape[1], len(q)), jnp.float32)
    blocks = tree_mask.visible_blocks(ends, BLOCK, _FORWARD_KEYS)
    out, logsumexp = _launch(_out_kernel, [q], [k, v, ends, *blocks], outputs)
    return out, (q, k, v, ends, out, logsumexp)


@jax.jit
def _backward(residuals: tuple[Array, ...], d_out: Array) -> tuple[Array | None, ...]:
    q, k, v, ends, out, logsumexp = residuals
    shared = ends, logsumexp, jnp.sum(d_out.astype(jnp.float32) * out, -1).T
    blocks = tree_mask.visible_blocks(ends, BLOCK, _BACKWARD_KEYS)
    (d_q,) = _launch(_d_q_kernel, [q, d_out], [k, v, *shared, *blocks], [q])
    # Each query head makes its own part, since a key head's work on a shared prefix would hold up the rest.
    parts = _launch(_d_kv_kernel, [k, v], [q, d_out, *shared, tree_mask.reach(ends, BLOCK)], [q, q])
    d_k, d_v = (x.reshape(*k.shape[:2], -1, k.shape[2]).sum(2) for x in parts)
    return d_q, d_k, d_v, None


attend.defvjp(_forward, _backward)


def _out_kernel(
    at: "_Block", q: Ref, k: Ref, v: Ref, ends: Ref, order: Ref, counts: Ref, *outputs: Ref
) -> None:
    def step(first_key: Array, k: Ref, v: Ref, ends: Ref, softmax: mosaic.Softmax) -> mosaic.Softmax:
        return softmax.add(_scores(q, k, at.first, first_key, ends), v)

    def finish(softmax: mosaic.Softmax) -> None:
        out, logsumexp = softmax.finish()
        outputs[1][at.head, at.tokens] = logsumexp
        at.store(out, q, outputs[0])

    start = functools.partial(mosaic.Softmax.start, q.shape[1])
    streamed = [at.of_head(k), at.of_head(v), ends]
    at.sweep(streamed, _FORWARD_KEYS, counts[at.block], lambda i: order[at.block, i], start, step, finish)


def _d_q_kernel(at: "_Block", q: Ref, d_out: Ref, k: Ref, v: Ref, ends: Ref, *refs: Ref) -> None:
    *per_query, order, counts, output = refs

    def start() -> tuple[Array, ...]:
        return mosaic.full(0, *q.shape), *(at.load(x.at[at.head]) for x in per_query)

    def step(first_key: Array, k: Ref, v: Ref, ends: Ref, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        d_q, logsumexp, overlap = carry
        scores = _scores(q, k, at.first, first_key, ends)
        weights = jnp.exp2(scores - along(0, logsumexp, scores))
        d_scores = weights * (mosaic.dot_transposed(d_out, v) - along(0, overlap, scores))
        return mosaic.add_dot(d_q, d_scores, k), logsumexp, overlap

    def finish(carry: tuple[Array, ...]) -> None:
        at.store(carry[0] * q.shape[1] ** -0.5, q, output)

    streamed = [at.of_head(k), at.of_head(v), ends]
    at.sweep(streamed, _BACKWARD_KEYS, counts[at.block], lambda i: order[at.block, i], start, step, finish)


def _d_kv_kernel(at: "_Block", k: Ref, v: Ref, q: Ref, d_out: Ref, ends: Ref, *refs: Ref) -> None:
    """Here the keys are the rows, and the queries that see them are consecutive."""
    *per_query, reach, d_k_output, d_v_output = refs

    def start() -> tuple[Array, ...]:
        return mosaic.full(0, *k.shape), mosaic.full(0, *v.shape), at.load(ends)

    def step(first_query: Array, q: Ref, d_out: Ref, logsumexp: Ref, overlap: Ref, carry: tuple) -> tuple:
        d_k, d_v, ends = carry
        scores = mosaic.dot_transposed(k, q) * mosaic.base_two_scale(k.shape[1])
        visible = tree_mask.sees(
            first_query + indices(1, scores), at.first + indices(0, scores), along(0, ends, scores)
        )
        weights = jnp.where(visible, jnp.exp2(scores - _columns(logsumexp, scores)), 0)
        d_scores = weights * (mosaic.dot_transposed(v, d_out) - _columns(overlap, scores))
        return mosaic.add_dot(d_k, d_scores, q), mosaic.add_dot(d_v, weights, d_out), ends

    def finish(carry: tuple[Array, ...]) -> None:
        at.store(carry[0] * k.shape[1] ** -0.5, k, d_k_output)
        at.store(carry[1], v, d_v_output)

    first = at.block * (BLOCK // _BACKWARD_QUERIES)
    count = lax.div(reach[at.block] + _BACKWARD_QUERIES - 1, _BACKWARD_QUERIES) - first
    streamed = [at.of_head(q), at.of_head(d_out), *(x.at[at.head] for x in per_query)]
    at.sweep(streamed, _BACKWARD_QUERIES, count, lambda i: first + i, start, step, finish)


def _scores(q: Ref, k: Ref, first_query: Array, first_key: Array, ends: Ref) -> Float[Array, "rows keys"]:
    scores = mosaic.dot_transposed(q, k) * mosaic.base_two_scale(q.shape[1])
    queries, keys = first_query + indices(0, scores), first_key + indices(1, scores)
    return jnp.where(tree_mask.sees(queries, keys, _columns(ends, scores)), scores, mosaic.MASKED)


def _columns(vector: Ref, like: Array) -> Array:
    return along(1, plgpu.load(vector, layout=PER_COLUMN), like)


class _Block:
    """A warpgroup's tokens and head, and how it moves their data."""

    def __init__(self, heads: int, held: Sequence[Ref], buffers: Sequence[Ref], barriers: Ref) -> None:
        group = lax.rem(lax.axis_index("group"), 2)  # The third uses none of what follows from it.
        self.block, self.head = (
            lax.div(lax.axis_index("blocks"), heads),
            lax.rem(lax.axis_index("blocks"), heads),
        )
        self.first = self.block * BLOCK + group * ROWS
        self.tokens = pl.ds(self.first, ROWS)
        self.buffers = [buffer.at[group] for buffer in buffers]
        self._heads, self._held, self._barrier = heads, held, barriers.at[group]

    def of_head(self, x: Ref) -> Ref:
        return x.at[:, lax.div(self.head, self._heads // x.shape[1])]

    def load(self, vector: Ref) -> Array:
        return plgpu.load(vector.at[self.tokens], layout=PER_ROW, optimized=False)

    def store(self, value: Array, buffer: Ref, output: Ref) -> None:
        buffer[...] = value.astype(buffer.dtype)
        plgpu.commit_smem()
        plgpu.copy_smem_to_gmem(buffer, output.at[self.tokens, self.head])
        plgpu.wait_smem_to_gmem(0)

    def sweep(
        self,
        streamed: Sequence[Ref],
        size: int,
        count: Array,
        block_of: Callable[[Array], Array],
        start: Callable[[], Any],
        step: Callable[..., Any],
        finish: Callable[[Any], None],
    ) -> None:
        """Folds `step(first token, *blocks, carry)` over `count` blocks of `size` streamed tokens."""

        def compute(run: Callable[[Any], Any]) -> None:
            for x, buffer in zip(self._held, self.buffers, strict=True):
                plgpu.copy_gmem_to_smem(self.of_head(x).at[self.tokens], buffer, self._barrier)
            carry = start()
            plgpu.barrier_wait(self._barrier)
            finish(run(carry))

        def spec(x: Ref) -> plgpu.BlockSpec:
            if x.ndim == 1:
                return plgpu.BlockSpec((size,), lambda i: (block_of(i),))
            return plgpu.BlockSpec((size, x.shape[1]), lambda i: (block_of(i), 0), transforms=mosaic.TILED)

        plgpu.emit_pipeline_warp_specialized(
            lambda i, *blocks: step(block_of(i[0]) * size, *blocks),
            grid=(count,),
            in_specs=[spec(x) for x in streamed],
            max_concurrent_steps=_STAGES,
            num_compute_wgs=2,
            wg_axis="group",
            memory_registers=40,
            compute_context=compute,
        )(*streamed)


def _launch(
    kernel: Callable[..., None], held: list[Array], others: list[Array], outputs: Sequence[Any]
) -> Any:
    """Runs `kernel(block, *its part of held, *others, *outputs)` for each block of tokens and query head."""
    length, heads, head_dim = outputs[0].shape

    def body(*refs: Ref) -> None:
        *arrays, buffers, barriers = refs
        at = _Block(heads, arrays[: len(held)], buffers, barriers)
        kernel(at, *at.buffers, *arrays[len(held) :])

    return plgpu.kernel(
        body,
        out_type=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs],
        scratch_types=[
            [plgpu.SMEM((2, ROWS, head_dim), x.dtype, transforms=mosaic.TILED) for x in held],
            plgpu.Barrier(num_arrivals=len(held), num_barriers=2),
        ],
        grid=(length // BLOCK * heads,),
        grid_names=("blocks",),
        num_threads=3,
        thread_name="group",
        compiler_params=mosaic.PARAMS,
    )(*held, *others)
