"""The mixture of experts: dropless top-k routing, and two ways to run the experts that it chose."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from stagent_jax import kernels
from stagent_jax.kernels.backends import MatmulBackend
from stagent_jax.model import sharding
from stagent_jax.model.layers import Activations, Layer

_FEW_TOKENS = 128
"""Up to here, reading the weights costs more than multiplying by all of them."""


class Experts(NamedTuple):
    gate: Float[Array, "experts width mlp"]
    up: Float[Array, "experts width mlp"]
    down: Float[Array, "experts mlp width"]


class RouterStats(NamedTuple):
    """Kept for each row, so that no figure depends on how rows are batched."""

    load: Float[Array, "*layers batch experts"]
    """How many tokens each expert received."""
    balance: Float[Array, "*layers batch"]
    """The balance loss of arXiv 2101.03961 within the row: 1 when even, experts / top_k at worst."""


class MoE(Layer):
    @nn.compact
    def __call__(self, x: Activations, live: Bool[Array, "batch length"]) -> tuple[Activations, RouterStats]:
        config = self.config
        count, width, mlp = config.num_experts, config.width, config.mlp_width
        router = self.weight("router", width, count, fan_in=width)
        experts = Experts(
            self.weight("expert_gate", count, width, mlp, fan_in=width).astype(self.dtype),
            self.weight("expert_up", count, width, mlp, fan_in=width).astype(self.dtype),
            self.weight("expert_down", count, mlp, width, fan_in=mlp).astype(self.dtype),
        )

        with jax.named_scope("route"):
            logits = jnp.matmul(x.astype(jnp.float32), router.astype(jnp.float32), precision="highest")
            probabilities = jax.nn.softmax(logits)

        def mix(x: Array, probabilities: Array, live: Array, *weights: Array) -> tuple[Array, Array]:
            gates, chosen = jax.lax.top_k(probabilities, config.top_k)
            if config.normalize_top_k:
                gates /= gates.sum(-1, keepdims=True)
            chosen = jnp.where(live[..., None], chosen, -1)
            return self._run_shard(x, chosen, gates, Experts(*weights)), chosen

        inputs = ["batch"] * 3 + ["experts _ mlp", "experts _ mlp", "experts mlp _"]
        y, chosen = sharding.per_shard(mix, self.mesh, inputs, "batch")(x, probabilities, live, *experts)
        return y, _router_stats(probabilities, chosen, live)

    @nn.nowrap
    def _run_shard(self, x: Array, chosen: Array, gates: Array, experts: Experts) -> Array:
        """Gathers the tokens of the expert axis, runs this device's experts, and sums the results back."""
        if expert_axis := sharding.collective_axis(self.mesh, "experts"):
            x, chosen, gates = jax.lax.all_gather((x, chosen, gates), expert_axis, tiled=True)
            chosen -= jax.lax.axis_index(expert_axis) * len(experts.gate)

        tokens = x.shape[0] * x.shape[1]
        run: Callable[..., Array] = functools.partial(
            run_chosen_experts, backend=self.backends().grouped_matmul
        )
        if self.config.num_experts <= tokens * self.config.top_k and tokens <= _FEW_TOKENS:
            run = run_all_experts
        y = run(*(array.reshape(tokens, -1) for array in (x, chosen, gates)), experts).reshape(x.shape)

        if expert_axis:
            y = jax.lax.psum_scatter(y, expert_axis, tiled=True)
        if mlp_axis := sharding.collective_axis(self.mesh, "mlp"):
            y = jax.lax.psum(y, mlp_axis)
        return y


@jax.named_scope("all_experts")
def run_all_experts(
    x: Float[Array, "tokens width"],
    chosen: Int[Array, "tokens k"],
    gates: Float[Array, "tokens k"],
    experts: Experts,
) -> Float[Array, "tokens width"]:
    """Runs every expert on every token and weighs the unchosen by 0: the reference, and the decode path."""
    weights = (jax.nn.one_hot(chosen, len(experts.gate)) * gates[..., None]).sum(1)
    copies = jnp.broadcast_to(x, (len(experts.gate), *x.shape))  # A batched matmul reads weights as they lie.
    hidden = nn.silu(copies @ experts.gate) * (copies @ experts.up)
    return ((hidden @ experts.down) * weights.T[..., None]).sum(0).astype(x.dtype)


@jax.named_scope("chosen_experts")
def run_chosen_experts(
    x: Float[Array, "tokens width"],
    chosen: Int[Array, "tokens k"],
    gates: Float[Array, "tokens k"],
    experts: Experts,
    *,
    backend: MatmulBackend,
) -> Float[Array, "tokens width"]:
    """Sorts tokens by expert for grouped matmuls. Choices outside `experts` sort last and give 0."""
    count, (tokens, k) = len(experts.gate), chosen.shape
    groups = jnp.where((chosen >= 0) & (chosen < count), chosen, count).reshape(-1)
    order = jnp.argsort(groups)
    inverse = jnp.zeros_like(order).at[order].set(jnp.arange(len(order)), unique_indices=True)
    sizes = jax.nn.one_hot(groups, count, dtype=jnp.int32).sum(0)

    def matmul(rows: Array, weights: Array) -> Array:
        return kernels.grouped_matmul(rows, weights, sizes, backend=backend)

    rows = _permute(jnp.repeat(x, k, axis=0), order, inverse)
    rows = matmul(nn.silu(matmul(rows, experts.gate)) * matmul(rows, experts.up), experts.down)
    return (_permute(rows, inverse, order).reshape(tokens, k, -1) * gates[..., None]).sum(1).astype(x.dtype)


@jax.custom_vjp
def _permute(rows: Array, order: Array, inverse: Array) -> Array:
    """`rows[order]`, whose gradient gathers by the inverse where autodiff would scatter and add."""
    return rows[order]


_permute.defvjp(
    lambda rows, order, inverse: (rows[order], inverse),
    lambda inverse, gradient: (gradient[inverse], None, None),
)


def _router_stats(probabilities: Array, chosen: Array, live: Array) -> RouterStats:
    count, k = probabilities.shape[-1], chosen.shape[-1]
    tokens = jnp.maximum(live.sum(1, keepdims=True), 1)
    load = jax.nn.one_hot(chosen, count).sum((1, 2))
    mean_probability = jnp.where(live[..., None], probabilities, 0).sum(1) / tokens
    return RouterStats(load, count * (load / (tokens * k) * mean_probability).sum(-1))
