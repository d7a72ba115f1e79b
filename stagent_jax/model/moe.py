"""The mixture of experts: dropless top-k routing, and three ways to run the experts that it chose."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, Int

from stagent_jax import kernels
from stagent_jax.kernels.backends import MatmulBackend
from stagent_jax.kernels.grouped import WIDTH_MULTIPLES
from stagent_jax.kernels.permutation import permute, sorting
from stagent_jax.model import sharding
from stagent_jax.model.layers import Activations, Layer
from stagent_jax.model.lora import Factors

_FEW_TOKENS, _FEW_TOKENS_ON_CPU = 128, 16
"""Up to here, reading the weights costs more than multiplying by all of them."""

type Routes = Int[Array, "*layers batch length k"]
"""The experts of each token; -1 where they are not known, and for padding."""
type Members = Float[Array, "batch episodes length"]
"""How often each episode of a row has each of the row's tokens."""


class Experts(NamedTuple):
    """The weights of one layer's experts; inside `shard_map`, those of one device."""

    gate: Float[Array, "experts width mlp"]
    up: Float[Array, "experts width mlp"]
    down: Float[Array, "experts mlp width"]
    adapters: dict[str, Factors] | None = None

    def project(self, name: str, matmul: Callable[[Array, Array], Array], x: Array, tile: int = 1) -> Array:
        """Applies one of the three weights, and its adapter, by a `matmul` of widths that `tile` divides."""
        y = matmul(x, getattr(self, name))
        return y + self.adapters[name].padded(tile).apply(matmul, x) if self.adapters else y


_AXES: dict[str, Any] = {"gate": "experts _ mlp", "up": "experts _ mlp", "down": "experts mlp _"}
"""The logical axes that the experts run with. The width is whole, so what FSDP split is gathered first."""
_ADAPTER_AXES: dict[str, tuple[Any, Any]] = {
    "gate": ("experts", "experts _ mlp"),
    "up": ("experts", "experts _ mlp"),
    "down": ("experts _ mlp", "experts"),  # Each shard gives a part of the sum, as with the weight itself.
}


class RouterStats(NamedTuple):
    """The router's statistics, kept for each episode so that they do not depend on the packing."""

    load: Float[Array, "*layers episodes experts"]
    """How many tokens each expert received."""
    balance: Float[Array, "*layers episodes"]
    """The balance loss of arXiv 2101.03961 within the episode: 1 when even, experts / top_k at worst."""
    routes: Routes


class MoE(Layer):
    @nn.compact
    def __call__(
        self,
        x: Activations,
        live: Bool[Array, "batch length"],
        members: Members | None = None,
        replay: Routes | None = None,
    ) -> tuple[Activations, RouterStats]:
        """Routes tokens and runs their experts. `replay` fixes the experts; the router still weighs them."""
        config = self.config
        count, width, mlp = config.num_experts, config.width, config.mlp_width
        router = self.weight("router", width, count, fan_in=width)
        adapters = {name: factors for name in _AXES if (factors := self.adapter(f"expert_{name}"))}
        experts = Experts(
            self.weight("expert_gate", count, width, mlp, fan_in=width).astype(self.dtype),
            self.weight("expert_up", count, width, mlp, fan_in=width).astype(self.dtype),
            self.weight("expert_down", count, mlp, width, fan_in=mlp).astype(self.dtype),
            adapters,
        )

        with jax.named_scope("route"):
            logits = jnp.matmul(x.astype(jnp.float32), router.astype(jnp.float32), precision="highest")
            probabilities = jax.nn.softmax(logits)

        def mix(x: Array, probabilities: Array, live: Array, replay: Array | None, experts: Experts) -> tuple:
            gates, chosen = jax.lax.top_k(probabilities, config.top_k)
            if replay is not None:
                chosen = jnp.where(replay < 0, chosen, replay)
                gates = (jax.nn.one_hot(chosen, count) * probabilities[..., None, :]).sum(-1)
            if config.normalize_top_k:
                gates /= gates.sum(-1, keepdims=True)
            chosen = jnp.where(live[..., None], chosen, -1)
            return self._run_shard(x, chosen, gates, experts), chosen

        adapter_axes = {name: Factors(*_ADAPTER_AXES[name], each.scale) for name, each in adapters.items()}
        inputs = [*["batch"] * 4, Experts(**_AXES, adapters=adapter_axes)]
        mix = sharding.per_shard(mix, self.mesh, inputs, "batch")
        y, chosen = mix(x, probabilities, live, replay, experts)
        return y, _router_stats(
            probabilities, chosen, live[:, None].astype(jnp.float32) if members is None else members
        )

    @nn.nowrap
    def _run_shard(self, x: Array, chosen: Array, gates: Array, experts: Experts) -> Array:
        """Gathers the tokens of the expert axis, runs this device's experts, and sums the results back."""
        if expert_axis := sharding.collective_axis(self.mesh, "experts"):
            x, chosen, gates = jax.lax.all_gather((x, chosen, gates), expert_axis, tiled=True)
            chosen -= jax.lax.axis_index(expert_axis) * len(experts.gate)

        tokens = x.shape[0] * x.shape[1]
        run = self._strategy(tokens)
        y = run(*(array.reshape(tokens, -1) for array in (x, chosen, gates)), experts).reshape(x.shape)

        if expert_axis:
            y = jax.lax.psum_scatter(y, expert_axis, tiled=True)
        if mlp_axis := sharding.collective_axis(self.mesh, "mlp"):
            y = jax.lax.psum(y, mlp_axis)
        return y

    @nn.nowrap
    def _strategy(self, tokens: int) -> Callable[..., Array]:
        """The cheapest way to run the experts on this many tokens."""
        config, platform = self.config, self.device().platform
        shards = sharding.shards(self.mesh, "experts")
        sparse = tokens * config.top_k * 2 <= config.num_experts // shards
        if sparse and platform != "tpu":  # A TPU would copy what it gathers.
            return run_gathered_experts
        if not sparse and tokens <= (_FEW_TOKENS_ON_CPU if platform == "cpu" else _FEW_TOKENS):
            return run_all_experts
        run = functools.partial(run_chosen_experts, backend=self.backends().grouped_matmul)
        return run if shards == 1 else functools.partial(run_local_choices, run, shards)


@jax.named_scope("gathered_experts")
def run_gathered_experts(
    x: Float[Array, "tokens width"],
    chosen: Int[Array, "tokens k"],
    gates: Float[Array, "tokens k"],
    experts: Experts,
) -> Float[Array, "tokens width"]:
    """Reads each token's own experts, which is the least to read when few tokens share one."""
    present = (chosen >= 0) & (chosen < len(experts.gate))

    def matmul(rows: Array, weights: Array) -> Array:
        # Unlike a dot, a product and a sum fuse with the gather, so the weights are not copied.
        own = weights.at[jnp.where(present, chosen, 0)].get(mode="promise_in_bounds")
        return (rows[..., None].astype(jnp.float32) * own).sum(-2).astype(x.dtype)

    gate, up = (experts.project(name, matmul, x[:, None]) for name in ("gate", "up"))
    y = experts.project("down", matmul, nn.silu(gate) * up)
    return (y * jnp.where(present, gates, 0)[..., None]).sum(1).astype(x.dtype)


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
    gate, up = (experts.project(name, jnp.matmul, copies) for name in ("gate", "up"))
    y = experts.project("down", jnp.matmul, nn.silu(gate) * up)
    return (y * weights.T[..., None]).sum(0).astype(x.dtype)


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
    order, inverse = sorting(groups)
    sizes = jax.nn.one_hot(groups, count, dtype=jnp.int32).sum(0)

    def project(name: str, rows: Array) -> Array:
        matmul = functools.partial(kernels.grouped_matmul, group_sizes=sizes, backend=backend)
        return experts.project(name, matmul, rows, WIDTH_MULTIPLES[backend])

    rows = permute(jnp.repeat(x, k, axis=0), order, inverse)
    gate, up = (checkpoint_name(project(name, rows), "mlp") for name in ("gate", "up"))
    # Weighing the rows before the last matmul spares the gradient that matmul's result.
    weights = permute(gates.reshape(-1, 1), order, inverse)
    rows = project("down", (nn.silu(gate) * up * weights).astype(x.dtype))
    return permute(rows, inverse, order).reshape(tokens, k, -1).sum(1)


def run_local_choices(
    run: Callable[..., Array],
    shards: int,
    x: Float[Array, "tokens width"],
    chosen: Int[Array, "tokens k"],
    gates: Float[Array, "tokens k"],
    experts: Experts,
) -> Float[Array, "tokens width"]:
    """Gives `run` only the choices of this device's experts, which are about one in `shards`.

    They go in pieces of a fixed size. The first has some room to spare, so the others are seldom run.
    """
    local, room = ((chosen >= 0) & (chosen < len(experts.gate))).ravel(), -(-chosen.size * 3 // (2 * shards))
    size = chosen.size + -chosen.size % room
    pieces = jnp.flatnonzero(local, size=size, fill_value=chosen.size).reshape(-1, room)

    def add(y: Array, piece: Array) -> tuple[Array, None]:
        tokens = piece // chosen.shape[1]
        rows = x.at[tokens].get(mode="fill", fill_value=0, indices_are_sorted=True)
        expert, gate = (
            each.reshape(-1, 1).at[piece].get(mode="fill", fill_value=-1) for each in (chosen, gates)
        )
        out = run(rows, expert, gate, experts).astype(y.dtype)
        return y.at[tokens].add(out, mode="drop", indices_are_sorted=True), None

    @jax.checkpoint
    def add_others(y: Array) -> Array:
        def add_all(y: Array) -> Array:
            return jax.lax.scan(jax.checkpoint(add), y, pieces[1:])[0]

        return jax.lax.cond(local.sum() > room, add_all, lambda y: y, y)

    return add_others(add(jnp.zeros(x.shape, jnp.float32), pieces[0])[0]).astype(x.dtype)


def _router_stats(probabilities: Array, chosen: Array, members: Members) -> RouterStats:
    count, k = probabilities.shape[-1], chosen.shape[-1]
    tokens = jnp.maximum(members.sum(-1, keepdims=True), 1)
    load = jnp.matmul(members, jax.nn.one_hot(chosen, count).sum(2), precision="highest")
    mean_probability = jnp.matmul(members, probabilities, precision="highest") / tokens
    balance = count * (load / (tokens * k) * mean_probability).sum(-1)
    return RouterStats(load.reshape(-1, count), balance.reshape(-1), chosen)
