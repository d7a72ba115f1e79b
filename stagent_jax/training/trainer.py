"""The training step, for SFT and RL alike: accumulate a minibatch's gradient, then update."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike

from stagent_jax import meter
from stagent_jax.model import Transformer, sharding
from stagent_jax.model.adapters import abstract_trained
from stagent_jax.model.flops import gradient_flops
from stagent_jax.model.lora import on_base, split, variables
from stagent_jax.model.sharding import PyTree
from stagent_jax.model.transformer import Scored
from stagent_jax.training.batching import Microbatch, Minibatch
from stagent_jax.training.objectives import Metrics, Objective
from stagent_jax.training.optimizer import OptimizerConfig, make_optimizer, make_schedule


class TrainState(NamedTuple):
    """All in float32, whatever the model computes in: bfloat16 would round an update of 1e-6 away."""

    params: PyTree
    """What is trained: under LoRA, only the adapters."""
    opt_state: PyTree
    updates: jax.Array


class Trainer:
    """The compiled functions of a run. It holds no arrays: state goes in and comes out.

    Under LoRA, the `params` that a method takes are `Adapted`, and gradients are the adapters' alone.

    Args:
        steps: The length of the learning-rate schedule, in steps of `updates_per_step` updates.
        temperature: Must be the sampler's, or the ratios would not start at 1.
        balance: The weight of the router's balance loss.
        replay: Send each token to the experts that the sampler chose, where a batch has `routes`.
        param_dtype: Of the weights and the optimizer's state. Any but float32 is for benchmarks alone.
    """

    def __init__(
        self,
        model: Transformer,
        objective: Objective,
        optimizer: OptimizerConfig,
        *,
        steps: int,
        updates_per_step: int = 1,
        temperature: float = 1.0,
        balance: float = 0.0,
        replay: bool = False,
        param_dtype: DTypeLike = jnp.float32,
    ) -> None:
        self._model, self._objective, self._temperature = model, objective, temperature
        self._balance, self._replay, self._param_dtype = balance, replay, param_dtype
        self.mesh = model.mesh
        self._schedule = make_schedule(optimizer, steps, updates_per_step)
        self._optimizer = make_optimizer(optimizer, self._schedule)
        self.abstract_state = sharding.with_shardings(
            jax.eval_shape(self._init, abstract_trained(model)), model.mesh
        )

        state = sharding.param_shardings(self.abstract_state, model.mesh)
        rows, whole = sharding.placement(model.mesh, "batch"), sharding.placement(model.mesh)
        self.init = jax.jit(self._init, donate_argnames="params", out_shardings=state)
        self.zeros = jax.jit(optax.tree.zeros_like, out_shardings=state.params)
        self.accumulate = jax.jit(
            self._accumulate, donate_argnames="total", out_shardings=(state.params, whole)
        )
        self.apply = jax.jit(self._apply, donate_argnames="state", out_shardings=(state, whole))
        self.logprobs = jax.jit(lambda *inputs: self._score(*inputs).logprobs, out_shardings=rows)

    @meter.span("training")
    def update(
        self, state: TrainState, minibatch: Minibatch, base: PyTree = None
    ) -> tuple[TrainState, dict[str, float]]:
        """One optimizer update. It consumes `state`, and only reads the `base` beneath any adapters."""
        gradient, sums = self.gradient(on_base(base, state.params), minibatch)
        state, metrics = self.apply(state, gradient)
        return state, sums | {name: float(value) for name, value in jax.device_get(metrics).items()}

    def gradient(self, params: PyTree, minibatch: Minibatch) -> tuple[PyTree, dict[str, float]]:
        """The gradient and figures of a whole minibatch, however it was cut."""
        total, parts = self.zeros(split(params)[1]), []
        for batch in minibatch:
            total, part = self.accumulate(params, total, sharding.place_rows(batch, self.mesh))
            self._count(batch)
            parts.append(part)
        sums = jax.tree.map(lambda *each: np.sum(each, 0), *jax.device_get(parts))
        if (load := sums.pop("load", None)) is not None:  # 1 when even, experts / top_k at worst.
            sums["busiest_expert"] = np.mean(load.max(-1) / load.mean(-1))
            sums["idle_experts"] = np.mean(load == 0)
        if routed := sums.pop("routed", None):
            sums["routing_gap"] /= routed
        return total, {name: float(value) for name, value in sums.items()}

    def with_old(self, minibatch: Minibatch, params: PyTree) -> Minibatch:
        """Adds log π_old, where π_old has these weights."""
        return [batch._replace(old_logprobs=self._logprobs_of(batch, params)) for batch in minibatch]

    def with_reference(self, minibatch: Minibatch, params: PyTree) -> Minibatch:
        """Adds log π_ref, where π_ref has these weights and chooses its own experts."""
        return [
            batch._replace(reference_logprobs=self._logprobs_of(batch._replace(routes=None), params))
            for batch in minibatch
        ]

    @meter.span("training")
    def _logprobs_of(self, batch: Microbatch, params: PyTree) -> jax.Array:
        inputs = batch.tokens, batch.lengths, None, batch.mask, batch.routes if self._replay else None
        return self.logprobs(params, *sharding.place_rows(inputs, self.mesh)).block_until_ready()

    def _count(self, batch: Microbatch) -> None:
        lengths = batch.lengths
        if batch.segment_ids is not None:
            lengths = np.concatenate([np.bincount(row)[1:] for row in batch.segment_ids])
        tokens, attended = float(np.sum(lengths)), float(np.sum(lengths * (lengths + 1.0))) / 2
        model, predicted = self._model, int(batch.mask.sum())
        flops = gradient_flops(
            model.config, model.lora, tokens=tokens, attended=attended, predicted=predicted
        )
        meter.add(trained=tokens, flops=flops)

    def _init(self, params: PyTree) -> TrainState:
        params = optax.tree.cast(params, self._param_dtype)
        return TrainState(params, self._optimizer.init(params), jnp.zeros((), jnp.int32))

    def _score(
        self,
        params: PyTree,
        tokens: Any,
        lengths: Any,
        segment_ids: Any = None,
        mask: Any = None,
        routes: Any = None,
    ) -> Scored:
        replay = jnp.moveaxis(routes, 2, 0) if self._replay and routes is not None else None
        inputs = (tokens, lengths, self._temperature, segment_ids)
        return cast(
            Scored, self._model.apply(variables(params), *inputs, mask=mask, replay=replay, method="score")
        )

    def _accumulate(self, params: PyTree, total: PyTree, batch: Microbatch) -> tuple[PyTree, Metrics]:
        base, trained = split(params)

        def share_of_loss(trained: PyTree) -> tuple[jax.Array, Metrics]:
            scored = self._score(
                on_base(base, trained),
                batch.tokens,
                batch.lengths,
                batch.segment_ids,
                batch.mask,
                batch.routes,
            )
            loss, metrics = self._objective(scored, batch)
            sums = {name: value * batch.share.sum() for name, value in {**metrics, "loss": loss}.items()}
            if scored.router:
                sums["load"] = scored.router.load.sum(1)
                sums["balance"] = (scored.router.balance.mean(0) * batch.share).sum()
                if self._balance:
                    sums["loss"] += self._balance * sums["balance"]
                if batch.routes is not None:
                    sums |= _compare_routes(jnp.moveaxis(scored.router.routes, 0, 2), batch.routes)
            return sums["loss"], sums

        gradient, sums = jax.grad(share_of_loss, has_aux=True)(trained)
        return optax.tree.add(total, gradient), sums

    def _apply(self, state: TrainState, gradient: PyTree) -> tuple[TrainState, Metrics]:
        norm = optax.tree.norm(gradient)
        changes, opt_state = self._optimizer.update(gradient, state.opt_state, state.params)
        new = TrainState(optax.apply_updates(state.params, changes), opt_state, state.updates + 1)
        finite = jnp.isfinite(norm)
        metrics = {"grad_norm": norm, "learning_rate": self._schedule(state.updates), "skipped": ~finite}
        return optax.tree.where(finite, new, state), metrics


def _compare_routes(trainer: jax.Array, sampler: jax.Array) -> Metrics:
    """Counts the sampler's choices of expert, and those of them that the trainer did not make."""
    known, made = sampler >= 0, (sampler[..., None] == trainer[..., None, :]).any(-1)
    return {"routed": known.sum(dtype=jnp.float32), "routing_gap": (known & ~made).sum(dtype=jnp.float32)}
