"""The sampler's device programs."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from stagent_jax.model import sharding
from stagent_jax.model.adapters import abstract_trained
from stagent_jax.model.attention import HEAD_AXES
from stagent_jax.model.lora import on_base, split, variables
from stagent_jax.model.moe import RouterStats
from stagent_jax.model.params import cast_for_inference, unstack_layers
from stagent_jax.model.sharding import PyTree
from stagent_jax.model.transformer import Cache, Transformer
from stagent_jax.sampling.shaping import RawLogprobs, Shapings, narrow, raw_logprobs_of, zero_logprobs

type Routes = Int[Array, "rows tokens layers k"] | None


class Chunks(NamedTuple):
    """The input of a prefill dispatch."""

    tokens: Any
    positions: Any
    """-1 for padding."""
    table: Any
    """The pages of each row's sequence."""


class Cursors(NamedTuple):
    """The input of a decode dispatch: each row's state."""

    token: Any
    """The last token, which is not in the cache yet."""
    position: Any
    table: Any
    budget: Any
    """How many more tokens the row may sample; 0 when it is idle."""
    temperature: Any
    """0 is greedy."""
    key: Any
    """The episode's random key, as two uint32."""
    shapings: Shapings | None = None


class Sampled(NamedTuple):
    tokens: Int[Array, "rows steps"]
    """-1 follows a row's last."""
    logprobs: Float[Array, "rows steps"]
    routes: Routes
    """Those of each step's input."""
    raw_logprobs: RawLogprobs | None


class Programs:
    """The compiled functions for one model. They update the cache in place, and tell every host the rest."""

    def __init__(self, model: Transformer, fsdp: bool, routes: bool) -> None:
        self._model, self._routes = model.clone(scan=False, remat=False), routes
        cache, whole = sharding.placement(model.mesh, HEAD_AXES), sharding.placement(model.mesh)
        weights = sharding.param_shardings(abstract_trained(self._model), model.mesh, fsdp=fsdp)
        # The trainer donates its buffers, so `copy_weights` copies them. `_take_over` consumes its argument.
        self.copy_weights = jax.jit(
            lambda params: jax.tree.map(jnp.copy, self._lay_out(params)), out_shardings=weights
        )
        self._take_over = jax.jit(self._lay_out, donate_argnames="params", out_shardings=weights)
        self.empty_cache = jax.jit(self._empty_cache, static_argnums=(0, 1), out_shardings=cache)
        self.prefill = jax.jit(self._prefill, donate_argnames="cache", out_shardings=(cache, whole))
        self.decode = jax.jit(
            self._decode, static_argnames="steps", donate_argnames="cache", out_shardings=(cache, whole)
        )

    def take(self, params: PyTree, donate: bool) -> PyTree:
        """The weights that `prefill` and `decode` take. A frozen base stays the very arrays that it is."""
        base, trained = split(params)
        if not trained:
            return on_base(base, trained)
        if donate and "layers" not in trained:
            return on_base(base, self._take_over(trained))
        copy = self.copy_weights(trained)
        if donate:  # No layer can reuse a stack's buffer, so donating one would not free it.
            for leaf in jax.tree.leaves(trained):
                leaf.delete()
        return on_base(base, copy)

    def _lay_out(self, params: PyTree) -> PyTree:
        return unstack_layers(cast_for_inference(self._model, params))

    def _empty_cache(self, pages: int, page_size: int) -> Cache:
        config = self._model.config
        zeros = jnp.zeros((pages, page_size, 2 * config.num_kv_heads, config.head_dim), self._model.dtype)
        return (zeros,) * config.num_layers

    def _prefill(self, params: PyTree, cache: Cache, chunks: Chunks) -> tuple[Cache, Routes]:
        """Fills the cache, and makes no logits: a prompt's last token is left for the first decode step."""
        _, cache, router = self._apply(params, "extend", chunks.tokens, chunks.positions, cache, chunks.table)
        return cache, self._routes_of(router)

    def _decode(self, params: PyTree, cache: Cache, cursors: Cursors, *, steps: int) -> tuple[Cache, Sampled]:
        """Samples up to `steps` tokens for each row."""
        config = self._model.config

        def step(carry: tuple) -> tuple:
            index, cache, at, sampled = carry
            live = at.budget > 0
            inputs = at.token[:, None], jnp.where(live, at.position, -1)[:, None]
            hidden, cache, router = self._apply(params, "extend", *inputs, cache, at.table)
            logits, by = self._apply(params, "logits", hidden[:, 0]), at.shapings
            token, logprob = sample(narrow(logits, at.temperature, by) if by else logits, at)
            raw = jax.tree.map(lambda x: x[:, None], raw_logprobs_of(logits, token, by)) if by else None
            new = Sampled(jnp.where(live, token, -1)[:, None], logprob[:, None], self._routes_of(router), raw)
            sampled = jax.tree.map(lambda old, new: old.at[:, index].set(new[:, 0]), sampled, new)
            stopped = jnp.isin(token, jnp.array(config.stop_ids, jnp.int32))
            budget = jnp.where(live & ~stopped, at.budget - 1, 0)
            at = at._replace(token=token, position=at.position + 1, budget=budget)
            return index + 1, cache, at, sampled

        def unfinished(carry: tuple) -> Array:
            index, _, at, _ = carry
            return (index < steps) & (at.budget > 0).any()

        shape = (len(cursors.token), steps)
        routes = jnp.zeros((*shape, config.num_layers, config.top_k), jnp.int16) if self._routes else None
        raw_logprobs = zero_logprobs(*shape) if cursors.shapings else None
        nothing = Sampled(jnp.full(shape, -1, jnp.int32), jnp.zeros(shape), routes, raw_logprobs)
        _, cache, _, sampled = jax.lax.while_loop(unfinished, step, (0, cache, cursors, nothing))
        return cache, sampled

    def _routes_of(self, router: RouterStats) -> Routes:
        return jnp.moveaxis(router.routes, 0, 2).astype(jnp.int16) if self._routes else None

    def _apply(self, params: PyTree, method: str, *args: Any) -> Any:
        return self._model.apply(variables(params), *args, method=method)


@functools.cache
def programs_for(model: Transformer, fsdp: bool, routes: bool) -> Programs:
    """Shares compiled code between engines on the same model."""
    return Programs(model, fsdp, routes)


@jax.named_scope("sample")
def sample(logits: Float[Array, "rows vocab"], at: Cursors) -> tuple[Array, Array]:
    """Returns a token for each row, and its log-prob. The noise depends on the episode and position alone.

    It uses the Gumbel-max trick twice, for a run of neighbouring ids and then within that run. The
    distribution is the same as in one go, and far fewer random numbers are made.
    """
    greedy, run = at.temperature == 0, math.gcd(logits.shape[1], 32)
    logits /= jnp.where(greedy, 1, at.temperature)[:, None]

    def gumbel(key: Array, position: Array) -> Array:
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
        return jax.random.gumbel(jax.random.fold_in(key, position), (run + logits.shape[1] // run,))

    def pick(scores: Array, index: Array) -> Array:
        return jnp.take_along_axis(scores, index[:, None], -1)[:, 0]

    noise = jnp.where(greedy[:, None], 0, jax.vmap(gumbel)(at.key, at.position))
    runs = logits.reshape(len(logits), -1, run)
    masses = jax.nn.logsumexp(runs, -1)
    which = jnp.argmax(jnp.where(greedy[:, None], runs.max(-1), masses) + noise[:, run:], -1)
    within = jnp.take_along_axis(runs, which[:, None, None], 1)[:, 0]
    offset = jnp.argmax(within + noise[:, :run], -1)
    return which * run + offset, pick(within, offset) - jax.nn.logsumexp(masses, -1)
