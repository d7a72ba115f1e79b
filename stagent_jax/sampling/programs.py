"""The sampler's device programs. Each has one shape, so each compiles once."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from stagent_jax.model import sharding
from stagent_jax.model.attention import HEAD_AXES, KV
from stagent_jax.model.params import abstract_params, cast_for_inference, unstack_layers
from stagent_jax.model.sharding import PyTree
from stagent_jax.model.transformer import Cache, Transformer


class Cursors(NamedTuple):
    """Where each slot stands before a decode step. Every field has one row for each slot."""

    token: Any
    """The last token, which is not in the cache yet."""
    position: Any
    budget: Any
    """How many more tokens the slot may draw; 0 when it is idle."""
    temperature: Any
    """0 is greedy."""
    key: Any
    """The episode's random key, as two uint32."""


class Programs:
    """The compiled functions for one model. Those that take a cache update it in place."""

    def __init__(self, model: Transformer, fsdp: bool) -> None:
        self._model = model.clone(scan=False, remat=False)
        cache, rows = sharding.placement(model.mesh, HEAD_AXES), sharding.placement(model.mesh, "batch")
        weights = sharding.param_shardings(abstract_params(self._model), model.mesh, fsdp=fsdp)
        self.adopt = jax.jit(self._adopt, out_shardings=weights)
        self.empty_cache = jax.jit(self._empty_cache, static_argnums=(0, 1), out_shardings=cache)
        self.copy = jax.jit(self._copy, donate_argnames="cache", out_shardings=cache)
        self.prefill = jax.jit(self._prefill, donate_argnames="cache", out_shardings=cache)
        self.decode = jax.jit(
            self._decode,
            static_argnames=("steps", "stop_ids"),
            donate_argnames="cache",
            out_shardings=(cache, rows, rows),
        )

    def _adopt(self, params: PyTree) -> PyTree:
        """The sampler's own copy, since the trainer donates its buffers, with a buffer for each layer."""
        return jax.tree.map(jnp.copy, unstack_layers(cast_for_inference(self._model, params)))

    def _empty_cache(self, slots: int, capacity: int) -> Cache:
        config = self._model.config
        zeros = jnp.zeros((slots, capacity, config.num_kv_heads, config.head_dim), self._model.dtype)
        return tuple(KV(zeros, zeros) for _ in range(config.num_layers))

    def _copy(
        self,
        cache: Cache,
        sources: Int[Array, "rows 1"],
        targets: Int[Array, "rows 1"],
        positions: Int[Array, " chunk"],
    ) -> Cache:
        """Copies part of a prefix between slots, which may be on different devices."""
        return jax.tree.map(
            lambda kv: kv.at[targets, positions].set(kv[sources, positions], mode="drop"), cache
        )

    def _prefill(
        self,
        params: PyTree,
        cache: Cache,
        tokens: Int[Array, "rows chunk"],
        positions: Int[Array, "rows chunk"],
        slots: Int[Array, " rows"],
    ) -> Cache:
        """Makes no logits: a prompt's last token is left for the first decode step."""
        return self._apply(params, "extend", tokens, positions, cache, slots)[1]

    def _decode(
        self, params: PyTree, cache: Cache, cursors: Cursors, *, steps: int, stop_ids: tuple[int, ...]
    ) -> tuple[Cache, Int[Array, "slots steps"], Float[Array, "slots steps"]]:
        """Draws up to `steps` tokens for each slot, with their log-probs; -1 follows a slot's last."""

        def step(carry: tuple) -> tuple:
            index, cache, at, tokens, logprobs = carry
            live = at.budget > 0
            positions = jnp.where(live, at.position, -1)
            hidden, cache = self._apply(params, "extend", at.token[:, None], positions[:, None], cache)
            token, logprob = _draw(self._apply(params, "logits", hidden[:, 0]), at)
            stopped = jnp.isin(token, jnp.array(stop_ids, jnp.int32))
            budget = jnp.where(live & ~stopped, at.budget - 1, 0)
            at = at._replace(token=token, position=at.position + 1, budget=budget)
            tokens = tokens.at[:, index].set(jnp.where(live, token, -1))
            return index + 1, cache, at, tokens, logprobs.at[:, index].set(logprob)

        def unfinished(carry: tuple) -> Array:
            index, _, at, _, _ = carry
            return (index < steps) & (at.budget > 0).any()

        shape = (len(cursors.token), steps)
        start = (0, cache, cursors, jnp.full(shape, -1, jnp.int32), jnp.zeros(shape))
        _, cache, _, tokens, logprobs = jax.lax.while_loop(unfinished, step, start)
        return cache, tokens, logprobs

    def _apply(self, params: PyTree, method: str, *args: Any) -> Any:
        return self._model.apply({"params": params}, *args, method=method)


@functools.cache
def programs_for(model: Transformer, fsdp: bool) -> Programs:
    """Shares compiled code between engines on the same model."""
    return Programs(model, fsdp)


@jax.named_scope("draw")
def _draw(logits: Float[Array, "slots vocab"], at: Cursors) -> tuple[Array, Array]:
    """Samples by the Gumbel-max trick. The noise depends on the episode and position, never on the slot."""

    def gumbel(key: Array, position: Array) -> Array:
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
        return jax.random.gumbel(jax.random.fold_in(key, position), logits.shape[1:])

    greedy = at.temperature[:, None] == 0
    logits /= jnp.where(greedy, 1, at.temperature[:, None])
    token = jnp.argmax(logits + jnp.where(greedy, 0, jax.vmap(gumbel)(at.key, at.position)), -1)
    return token, jnp.take_along_axis(jax.nn.log_softmax(logits), token[:, None], -1)[:, 0]
