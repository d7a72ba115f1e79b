"""The training step, for SFT and RL alike: accumulate a minibatch's gradient, then update."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from stagent_jax.model import Transformer, sharding
from stagent_jax.model.params import abstract_params
from stagent_jax.model.sharding import PyTree
from stagent_jax.training.batching import Microbatch, Minibatch
from stagent_jax.training.objectives import Metrics, Objective
from stagent_jax.training.optimizer import OptimizerConfig, make_optimizer, make_schedule


class TrainState(NamedTuple):
    """All in float32, whatever the model computes in: bfloat16 would round an update of 1e-6 away."""

    params: PyTree
    opt_state: PyTree
    updates: jax.Array


class Trainer:
    """The compiled functions of a run. It holds no arrays: state goes in and comes out.

    Args:
        steps: The length of the learning-rate schedule, in steps of `updates_per_step` updates.
        temperature: Must be the sampler's, or the ratios would not start at 1.
        balance: The weight of the router's balance loss.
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
    ) -> None:
        self._model, self._objective, self._temperature, self._balance = (
            model,
            objective,
            temperature,
            balance,
        )
        self.mesh = model.mesh
        self._schedule = make_schedule(optimizer, steps, updates_per_step)
        self._optimizer = make_optimizer(optimizer, self._schedule)
        self.abstract_state = sharding.with_shardings(
            jax.eval_shape(self._init, abstract_params(model)), model.mesh
        )

        state = sharding.param_shardings(self.abstract_state, model.mesh)
        self._rows, whole = sharding.placement(model.mesh, "batch"), sharding.placement(model.mesh)
        self.init = jax.jit(self._init, donate_argnames="params", out_shardings=state)
        self.zeros = jax.jit(optax.tree.zeros_like, out_shardings=state.params)
        self.accumulate = jax.jit(
            self._accumulate, donate_argnames="total", out_shardings=(state.params, whole)
        )
        self.apply = jax.jit(self._apply, donate_argnames="state", out_shardings=(state, whole))
        self.logprobs = jax.jit(lambda *inputs: self._score(*inputs).logprobs, out_shardings=self._rows)

    def update(self, state: TrainState, minibatch: Minibatch) -> tuple[TrainState, dict[str, float]]:
        """One optimizer update. It consumes `state`."""
        gradient, sums = self.gradient(state.params, minibatch)
        state, metrics = self.apply(state, gradient)
        return state, sums | {name: float(value) for name, value in jax.device_get(metrics).items()}

    def gradient(self, params: PyTree, minibatch: Minibatch) -> tuple[PyTree, dict[str, float]]:
        """The gradient and figures of a whole minibatch, however it was cut."""
        total, parts = self.zeros(params), []
        for batch in minibatch:
            total, part = self.accumulate(params, total, jax.device_put(batch, self._rows))
            parts.append(part)
        sums = jax.tree.map(lambda *each: np.sum(each, 0), *jax.device_get(parts))
        if (load := sums.pop("load", None)) is not None:  # 1 when even, experts / top_k at worst.
            sums["busiest_expert"] = np.mean(load.max(-1) / load.mean(-1))
            sums["idle_experts"] = np.mean(load == 0)
        return total, {name: float(value) for name, value in sums.items()}

    def with_old(self, minibatch: Minibatch, params: PyTree) -> Minibatch:
        """Adds log π_old, where π_old has these weights."""
        return [batch._replace(old_logprobs=self._logprobs_of(batch, params)) for batch in minibatch]

    def with_reference(self, minibatch: Minibatch, params: PyTree) -> Minibatch:
        """Adds log π_ref, where π_ref has these weights."""
        return [batch._replace(reference_logprobs=self._logprobs_of(batch, params)) for batch in minibatch]

    def _logprobs_of(self, batch: Microbatch, params: PyTree) -> jax.Array:
        return self.logprobs(params, *jax.device_put((batch.tokens, batch.lengths), self._rows))

    def _init(self, params: PyTree) -> TrainState:
        params = optax.tree.cast(params, jnp.float32)
        return TrainState(params, self._optimizer.init(params), jnp.zeros((), jnp.int32))

    def _score(self, params: PyTree, tokens: jax.Array, lengths: jax.Array, segment_ids: Any = None) -> Any:
        inputs = (tokens, lengths, self._temperature, segment_ids)
        return self._model.apply({"params": params}, *inputs, method="score")

    def _accumulate(self, params: PyTree, total: PyTree, batch: Microbatch) -> tuple[PyTree, Metrics]:
        def share_of_loss(params: PyTree) -> tuple[jax.Array, Metrics]:
            scored = self._score(params, batch.tokens, batch.lengths, batch.segment_ids)
            loss, metrics = self._objective(scored, batch)
            sums = {name: value * batch.share.sum() for name, value in {**metrics, "loss": loss}.items()}
            if scored.router:
                sums["load"] = scored.router.load.sum(1)
                sums["balance"] = (scored.router.balance.mean(0) * batch.share).sum()
                if self._balance:
                    sums["loss"] += self._balance * sums["balance"]
            return sums["loss"], sums

        gradient, sums = jax.grad(share_of_loss, has_aux=True)(params)
        return optax.tree.add(total, gradient), sums

    def _apply(self, state: TrainState, gradient: PyTree) -> tuple[TrainState, Metrics]:
        norm = optax.tree.norm(gradient)
        changes, opt_state = self._optimizer.update(gradient, state.opt_state, state.params)
        new = TrainState(optax.apply_updates(state.params, changes), opt_state, state.updates + 1)
        finite = jnp.isfinite(norm)
        metrics = {"grad_norm": norm, "learning_rate": self._schedule(state.updates), "skipped": ~finite}
        return optax.tree.where(finite, new, state), metrics
