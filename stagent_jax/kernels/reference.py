"""What each kernel computes, with no thought for speed or memory. The tests hold every back end to these."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def grouped_matmul(
    rows: Float[Array, "M K"], weights: Float[Array, "G K N"], group_sizes: Int[Array, " G"]
) -> Float[Array, "M N"]:
    """Multiplies every row by every group's weights, and keeps the product with its own."""
    group = jnp.searchsorted(jnp.cumsum(group_sizes), jnp.arange(len(rows)), side="right")[:, None]

    def add(index: Array, out: Array) -> Array:  # One group at a time, so that the 30B shapes fit.
        return out + (group == index) * (rows @ weights[index])

    return jax.lax.fori_loop(0, len(weights), add, jnp.zeros((len(rows), weights.shape[2]), rows.dtype))


def attention(
    q: Float[Array, "B T H D"],
    k: Float[Array, "B T KV D"],
    v: Float[Array, "B T KV D"],
    ends: Int[Array, "B T"],
) -> Float[Array, "B T H D"]:
    """Each token attends to itself and to its ancestors: the earlier tokens whose subtrees it lies in."""
    index = jnp.arange(q.shape[1])
    return _attend(q, k, v, (index <= index[:, None]) & (index[:, None] < ends[:, None]))


def paged_attention(
    q: Float[Array, "B T H D"],
    pages: Float[Array, "pages size 2*KV D"],
    table: Int[Array, "B N"],
    positions: Int[Array, "B T"],
) -> Float[Array, "B T H D"]:
    """Each query attends to its row's pages, up to and including its position."""
    entries = pages[table].reshape(len(q), -1, *pages.shape[2:])
    visible = jnp.arange(entries.shape[1]) <= positions[:, :, None]
    return _attend(q, entries[:, :, 0::2], entries[:, :, 1::2], visible)


def token_logprobs(
    hidden: Float[Array, "B T W"],
    head: Float[Array, "V W"],
    targets: Int[Array, "B T"],
    *,
    temperature: float = 1.0,
    valid_vocab: int | None = None,
) -> tuple[Float[Array, "B T"], Float[Array, "B T"]]:
    """Returns the targets' log-probabilities and the entropy, from the full logits."""
    logprobs = jax.nn.log_softmax(hidden @ head[:valid_vocab].T / temperature)
    entropy = -jnp.sum(jnp.exp(logprobs) * logprobs, axis=-1)
    return jnp.take_along_axis(logprobs, targets[..., None], axis=-1)[..., 0], entropy


def _attend(q: Array, k: Array, v: Array, visible: Bool[Array, "#B T S"]) -> Array:
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    scores = jnp.einsum("bthd,bshd->bhts", q, k) * q.shape[-1] ** -0.5
    return jnp.einsum("bhts,bshd->bthd", jax.nn.softmax(scores, where=visible[:, None]), v)
