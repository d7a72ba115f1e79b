"""Qwen3, MoE and dense, and Llama: one definition for training and for sampling."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from stagent_jax import kernels
from stagent_jax.model import rope, sharding
from stagent_jax.model.attention import KV, Attention, Layout
from stagent_jax.model.layers import MLP, Activations, Layer, RMSNorm
from stagent_jax.model.moe import MoE, RouterStats

type Tokens = Int[Array, "batch length"]
type Cache = tuple[KV, ...]


class Scored(NamedTuple):
    """Entry t describes token t given the tokens before it. Entry 0 is 0."""

    logprobs: Float[Array, "batch length"]
    entropy: Float[Array, "batch length"]
    router: RouterStats | None
    """Stacked over layers; None for a dense model."""


class Block(Layer):
    @nn.compact
    def __call__(
        self, x: Activations, layout: Layout, cache: KV | None
    ) -> tuple[Activations, tuple[KV | None, RouterStats | None]]:
        shared = (self.config, self.dtype, self.mesh)
        y = RMSNorm(self.config.norm_eps, name="attention_norm")(x)
        y, cache = Attention(*shared, name="attention")(y, layout, cache)
        x = sharding.constrain(x + y, self.mesh, "batch _ _")

        y = RMSNorm(self.config.norm_eps, name="mlp_norm")(x)
        if self.config.num_experts:
            y, router = MoE(*shared, name="mlp")(y, layout.positions >= 0)
        else:
            y, router = MLP(*shared, name="mlp")(y), None
        return sharding.constrain(x + y, self.mesh, "batch _ _"), (cache, router)


class Transformer(Layer):
    """`model.apply({"params": params}, tokens)` gives float32 logits.

    On a mesh, the batch must be a multiple of `data × fsdp × expert`.
    """

    scan: bool = True
    """Whether layers are stacked in `params["layers"]` and compiled once, or lie in `layers_0` and so on."""
    remat: bool = True
    """Whether each layer's activations are computed again in the backward pass, rather than kept."""
    valid_vocab: int | None = None
    """Ids from here on only pad the vocabulary; sampling and scoring both give them probability 0."""

    def setup(self) -> None:
        config = self.config
        self.embedding = self.weight("embedding", config.vocab_size, config.width, fan_in=config.width)
        self.head = (
            self.embedding
            if config.tied_head
            else self.weight("head", config.vocab_size, config.width, fan_in=config.width)
        )
        block = nn.remat(Block, prevent_cse=not self.scan) if self.remat else Block
        if self.scan:
            self.layers: Any = nn.scan(
                block,
                variable_axes={"params": 0},
                split_rngs={"params": True},
                in_axes=nn.broadcast,
                length=config.num_layers,
                check_constancy_invariants=False,  # The check traces every layer twice.
            )(config, self.dtype, self.mesh)
        else:
            self.layers = [block(config, self.dtype, self.mesh) for _ in range(config.num_layers)]
        self.final_norm = RMSNorm(config.norm_eps)

    def __call__(
        self, tokens: Tokens, segment_ids: Tokens | None = None
    ) -> Float[Array, "batch length vocab"]:
        positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
        # Rotary attention depends only on distances, so packed sequences need not restart their positions.
        layout = Layout(positions, rope.rotation(self.config, positions), segment_ids)
        return self.logits(self._run(tokens, layout, None)[0])

    def score(
        self,
        tokens: Tokens,
        lengths: Int[Array, " batch"],
        temperature: float = 1.0,
        segment_ids: Tokens | None = None,
    ) -> Scored:
        """Scores right-padded rows, without ever holding their logits.

        In a packed row, the entry of a segment's first token means nothing.
        """
        index = jnp.arange(tokens.shape[1])
        positions = jnp.where(index < lengths[:, None], index, -1)
        layout = Layout(positions, rope.rotation(self.config, positions), segment_ids)
        hidden, _, router = self._run(tokens, layout, None)
        kernel = functools.partial(
            kernels.token_logprobs,
            temperature=temperature,
            valid_vocab=self.valid_vocab,
            vocab_axis=sharding.collective_axis(self.mesh, "vocab"),
        )
        of_next = sharding.per_shard(kernel, self.mesh, ["batch", "vocab", "batch"], "batch")(
            hidden, self.head.astype(self.dtype), jnp.roll(tokens, -1, axis=1)
        )
        logprobs, entropy = (jnp.pad(x[:, :-1], ((0, 0), (1, 0))) for x in of_next)
        return Scored(logprobs, entropy, router)

    def extend(
        self, tokens: Tokens, positions: Tokens, cache: Cache, slots: Int[Array, " batch"] | None = None
    ) -> tuple[Activations, Cache]:
        """Adds tokens to the cache, for prefill and decode alike. Needs `scan=False`."""
        if self.scan:
            raise ValueError("scan would copy the cache at every layer: use model.clone(scan=False)")
        layout = Layout(positions, rope.rotation(self.config, positions), slots=slots)
        return self._run(tokens, layout, cache)[:2]

    def logits(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        head = self.head.astype(self.dtype)
        logits = jnp.einsum("...w,vw->...v", hidden, head, preferred_element_type=jnp.float32)
        if self.valid_vocab is None:
            return logits
        return jnp.where(jnp.arange(len(head)) < self.valid_vocab, logits, -jnp.inf)

    def _run(
        self, tokens: Tokens, layout: Layout, cache: Cache | None
    ) -> tuple[Activations, Cache, RouterStats | None]:
        x = jnp.take(self.embedding, tokens, axis=0).astype(self.dtype)
        x = sharding.constrain(x, self.mesh, "batch _ _")
        if self.scan:
            x, (_, router) = self.layers(x, layout, None)
            return self.final_norm(x), (), router
        caches, routers = [], []
        for index, layer in enumerate(self.layers):
            x, (kv, router) = layer(x, layout, cache[index] if cache else None)
            caches.append(kv)
            routers.append(router)
        return self.final_norm(x), tuple(caches), jax.tree.map(lambda *each: jnp.stack(each), *routers)
