"""Runs GSPO steps on random weights and prompts, through the sampler, the learner and their kernels."""

import asyncio
import dataclasses
import functools
import math
import statistics
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.bench import machine, synthetic
from stagent_jax import losses
from stagent_jax.hosts import on_device
from stagent_jax.model import LoraConfig, ModelConfig, Transformer, init_params
from stagent_jax.model.adapters import init_adapters, init_base
from stagent_jax.sampling import Engine, EngineConfig
from stagent_jax.training import BatchConfig, Learner, LossConfig, OptimizerConfig, Trainer, policy_objective
from stagent_jax.trajectory import Group, Score, Trajectory

MAX_LOGPROB_GAP = 0.1
"""In nats a token, between the sampler and the trainer, which use different kernels."""

_STEPS, _GROUPS, _GROUP_SIZE = 3, 2, 4


@dataclasses.dataclass(frozen=True)
class Workload:
    shapes: ModelConfig
    lora_rank: int
    engine: EngineConfig
    microbatch: int
    length: int
    """Of the engine's longest sequence, and of every padded row in training."""
    prompt: int = 448
    reply: int = 64

    @property
    def model(self) -> Transformer:
        lora = LoraConfig(rank=self.lora_rank)
        return Transformer(self.shapes, jnp.bfloat16, lora=lora, scan=not lora.rank, loop=lora.rank > 0)


_TWO_LAYERS = synthetic.QWEN.model_copy(update={"num_layers": 2})
_ONE_GPU = EngineConfig(slots=32, cache_tokens=65_536, prefill_rows=8, prefill_chunk=256, halvings=0)

WORKLOADS = {
    "gspo": Workload(_TWO_LAYERS, 0, EngineConfig(slots=8, halvings=0), microbatch=4, length=512),
    "lora": Workload(synthetic.QWEN, 4, _ONE_GPU, microbatch=1, length=8192),
}
"""`lora` has the shapes of `qwen3_30b_a3b_lora_gpu`, and so its memory, but short episodes."""


def workload_for(name: str, small: bool) -> Workload:
    work = WORKLOADS[name]
    if small:
        engine = EngineConfig(slots=8, prefill_rows=2, prefill_chunk=16, halvings=0)
        return Workload(synthetic.TOY, work.lora_rank, engine, microbatch=8, length=32, prompt=16, reply=16)
    if jax.devices()[0].memory_stats()["bytes_limit"] < 50e9:  # Adam's state for two layers would not fit.
        return dataclasses.replace(work, lora_rank=4)
    return work


async def check(name: str, small: bool) -> dict[str, Any]:
    """Returns each step's metrics and the peak memory, and a `note` if something is wrong."""
    work = workload_for(name, small)
    steps = await _train(work)
    found: dict[str, Any] = {
        "layers": work.shapes.num_layers,
        "lora_rank": work.lora_rank,
        "peak_bytes": machine.peak_bytes(),
    }
    found |= {"steps": [{key: x if math.isfinite(x) else str(x) for key, x in row.items()} for row in steps]}
    return found | ({"note": " ".join(wrong)} if (wrong := problems(steps)) else {})


def problems(steps: list[dict[str, float]]) -> list[str]:
    gap = np.max([row["logprob_gap"] for row in steps])
    holds = {
        "A gradient is zero or not finite.": all(0 < row["grad_norm"] < math.inf for row in steps),
        f"The sampler's log-probs are {gap:.2g} nats from the trainer's.": gap <= MAX_LOGPROB_GAP,
        "The updates do not lower the loss.": statistics.fmean(row["loss_change"] for row in steps) < 0,
    }
    return [problem for problem, held in holds.items() if not held]


def make_trainer(work: Workload) -> Trainer:
    loss = LossConfig(clip_low=0.2, clip_high=0.2)  # GSPO's own range would hide what an update has gained.
    optimizer = OptimizerConfig(learning_rate=1e-4 if work.lora_rank else 1e-5)
    return Trainer(
        work.model, policy_objective(loss), optimizer, steps=_STEPS, updates_per_step=2, replay=True
    )


async def _train(work: Workload) -> list[dict[str, float]]:
    learner, steps = await on_device(_make_learner, work), []
    prompts = synthetic.random_tokens(work.shapes, _STEPS, _GROUPS, work.prompt).tolist()
    async with Engine(work.model, learner.params, work.engine, capacity=work.length, routes=True) as engine:
        for step in range(_STEPS):
            start = time.perf_counter()
            groups = await asyncio.gather(*map(functools.partial(_roll_out, engine, work), prompts[step]))
            sampled = time.perf_counter()
            metrics = await on_device(_learn, learner, work, groups)
            await engine.load(learner.params, version=step + 1)
            times = {"time/sampling": sampled - start, "time/training": time.perf_counter() - sampled}
            steps.append(metrics | times)
    return steps


def _make_learner(work: Workload) -> Learner:
    model, trainer = work.model, make_trainer(work)
    if work.lora_rank:
        return Learner(trainer, trainer.init(init_adapters(model, 0)), init_base(model, 0, fsdp=False))
    return Learner(trainer, trainer.init(init_params(model, 0)))


async def _roll_out(engine: Engine, work: Workload, prompt: list[int]) -> Group:
    async def sample(member: int) -> Trajectory:
        with engine.session((member, *prompt)) as session:
            reply = await session.generate(prompt, work.reply)
        episode = Trajectory(routes=reply.routes)
        episode.add_context(prompt)
        episode.add_sampled(reply.tokens, reply.logprobs, reply.versions)
        episode.score = Score(reward=synthetic.reward({}, episode))
        return episode

    return Group({}, await asyncio.gather(*map(sample, range(_GROUP_SIZE))))


def _learn(learner: Learner, work: Workload, groups: list[Group]) -> dict[str, float]:
    """Updates twice on one minibatch. The second loss shows whether the first update went downhill."""
    advantages = losses.group_advantages(jnp.array([group.rewards for group in groups]))
    config = BatchConfig(minibatches=1, microbatch=work.microbatch, length_step=work.length)
    (minibatch,) = learner.make_batch(groups, advantages, config)
    first, second = learner.update(minibatch), learner.update(minibatch)
    return first | {"loss_change": second["loss"] - first["loss"]}
