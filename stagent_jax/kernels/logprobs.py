"""Log-probabilities of chosen tokens, without ever holding all the logits."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from stagent_jax.kernels.padding import pad_to_multiple

_MASKED = -1e30  # Finite, so that a masked id adds 0 to the entropy and not 0 × ∞.


def token_logprobs(
    hidden: Float[Array, "B T W"],
    head: Float[Array, "V W"],
    targets: Int[Array, "B T"],
    *,
    temperature: float = 1.0,
    valid_vocab: int | None = None,
    vocab_axis: str | None = None,
    chunk: int = 1024,
) -> tuple[Float[Array, "B T"], Float[Array, "B T"]]:
    """Returns the log-probability of each target and the entropy at each position, both in float32.

    The distribution is `softmax(hidden @ head.T / temperature)`. The entropy has no gradient.

    Args:
        hidden: The last layer's normalised output.
        head: The output embedding.
        targets: The id to score at each position, counted over the whole vocabulary.
        temperature: The sampler's.
        valid_vocab: Ids from this one on are padding rows of the head, and get no probability.
        vocab_axis: The `shard_map` axis along which `head` is one slice of the vocabulary. `hidden`,
            `targets` and the results are the same all along it.
        chunk: The most tokens whose logits exist at once. The gradient computes them again.
    """
    count = targets.size
    size = -(-count // -(-count // chunk))  # Even chunks need the least padding.
    hidden = pad_to_multiple(hidden.reshape(count, -1), size).reshape(-1, size, hidden.shape[-1])
    chunked_targets = pad_to_multiple(targets.reshape(count), size).reshape(-1, size)
    with jax.named_scope("token_logprobs"):
        results = _score(_Softmax(temperature, valid_vocab, vocab_axis), hidden, head, chunked_targets)
    logprobs, entropy = (x.reshape(-1)[:count].reshape(targets.shape) for x in results)
    return logprobs, lax.stop_gradient(entropy)


@dataclasses.dataclass(frozen=True)
class _Softmax:
    """The distribution over the vocabulary, as one shard sees it."""

    temperature: float
    valid_vocab: int | None
    axis: str | None

    def logits(
        self, hidden: Float[Array, "C W"], head: Float[Array, "V W"], targets: Int[Array, " C"]
    ) -> tuple[Float[Array, "C V"], Bool[Array, "C V"]]:
        """This shard's logits, and where the targets are among them."""
        ids = jnp.arange(len(head)) + (lax.axis_index(self.axis) * len(head) if self.axis else 0)
        logits = jnp.einsum("cw,vw->cv", hidden, head, preferred_element_type=jnp.float32) / self.temperature
        if self.valid_vocab is not None:
            logits = jnp.where(ids < self.valid_vocab, logits, _MASKED)
        return logits, ids == targets[:, None]

    def sum_over_shards(self, x: Array) -> Array:
        return lax.psum(x, self.axis) if self.axis else x

    def max_over_shards(self, x: Array) -> Array:
        return lax.pmax(x, self.axis) if self.axis else x


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _score(softmax: _Softmax, hidden: Array, head: Array, targets: Array) -> tuple[Array, Array]:
    return _forward(softmax, hidden, head, targets)[0]


def _forward(
    softmax: _Softmax, hidden: Float[Array, "chunks C W"], head: Array, targets: Int[Array, "chunks C"]
) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
    def summarise(chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        logits, is_target = softmax.logits(chunk[0], head, chunk[1])
        peak = softmax.max_over_shards(logits.max(-1))
        shifted = logits - peak[:, None]
        weights = jnp.exp(shifted)
        return peak, jnp.stack(
            [x.sum(-1) for x in (weights, weights * shifted, jnp.where(is_target, shifted, 0))]
        )

    peak, sums = lax.map(summarise, (hidden, targets))
    total, weighted, target = jnp.unstack(softmax.sum_over_shards(sums), axis=1)
    log_total = jnp.log(total)
    return (target - log_total, log_total - weighted / total), (hidden, head, targets, peak + log_total)


def _backward(
    softmax: _Softmax, residuals: tuple[Array, ...], cotangents: tuple[Array, Array]
) -> tuple[Array, Array, None]:
    hidden, head, targets, logsumexp = residuals
    # `shard_map` gives each shard a share of a replicated result's cotangent, and adds up the shards'
    # gradients of a replicated argument. So the cotangent is summed here, and `d_hidden` is not.
    cotangent = softmax.sum_over_shards(cotangents[0]) / softmax.temperature

    def step(d_head: Array, chunk: tuple[Array, ...]) -> tuple[Array, Array]:
        hidden, targets, logsumexp, cotangent = chunk
        logits, is_target = softmax.logits(hidden, head, targets)
        d_logits = ((is_target - jnp.exp(logits - logsumexp[:, None])) * cotangent[:, None]).astype(
            hidden.dtype
        )
        d_hidden = jnp.einsum("cv,vw->cw", d_logits, head, preferred_element_type=jnp.float32)
        d_head += jnp.einsum("cv,cw->vw", d_logits, hidden, preferred_element_type=jnp.float32)
        return d_head, d_hidden.astype(hidden.dtype)

    d_head, d_hidden = lax.scan(
        step, jnp.zeros(head.shape, jnp.float32), (hidden, targets, logsumexp, cotangent)
    )
    return d_hidden, d_head.astype(head.dtype), None


_score.defvjp(_forward, _backward)
