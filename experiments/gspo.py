"""Trains a tool-using agent with Group Sequence Policy Optimization.

    python -m experiments.gspo --config=demo [--workdir=DIR] [--config.FIELD=VALUE ...]

A step plays a group of episodes on each of its queries, and a judge scores them. An episode's advantage A is
its reward, standardized within its group. Each minibatch then raises min(s·A, clip(s)·A), where s is the
geometric mean of π / π_old over the tokens that the policy sampled.
"""

import statistics
from pathlib import Path

import numpy as np

from experiments.common import cli
from experiments.schema import Config
from stagent_jax import losses
from stagent_jax.data.stream import easy_to_hard, endless
from stagent_jax.hosts import on_device
from stagent_jax.model import Transformer
from stagent_jax.model.sharding import PyTree
from stagent_jax.rollout import Group, play_group, summarize
from stagent_jax.rollout.schedule import Rollouts, staleness
from stagent_jax.runs import prepare
from stagent_jax.runs.run import Run, open_run
from stagent_jax.runs.services import Services, open_services
from stagent_jax.training import Trainer, policy_minibatches, policy_objective


async def train(config: Config, workdir: Path) -> None:
    async with open_services(config, workdir) as services:
        await run_with(config, services, workdir)


async def run_with(config: Config, services: Services, workdir: Path) -> None:
    inputs = prepare.for_rl(config, services)
    order = easy_to_hard if config.data.by_difficulty else endless
    rollout, queries = config.rollout, order(inputs.train, config.seed)
    trainer = make_trainer(config, inputs.model)

    async def play(place: int) -> Group:
        row, seed, size = queries[place], (config.seed, place), rollout.group_size
        return await play_group(agent, inputs.judge, row, size, seed, rollout.temperature)

    async with (
        open_run(inputs, trainer, workdir) as run,
        run.agent() as agent,
        Rollouts(
            play,
            rollout,
            steps=config.steps - run.step,
            position=run.position,
            min_spread=config.loss.min_spread,
        ) as rollouts,
    ):
        reference = await on_device(inputs.reference_params) if config.loss.kl else None
        for step in run.steps():
            groups = await rollouts.next_batch()  # Later steps' episodes keep running meanwhile.
            figures = await learn(config, run, trainer, groups, reference)
            await agent.engine.load(run.params, version=step)

            figures |= summarize(rollouts.played) | rollouts.figures()
            run.logs.write_episodes("train", step, [group.records() for group in rollouts.played])
            await run.finish_step(figures | {"staleness": staleness(groups, step - 1)}, rollouts.position())


def make_trainer(config: Config, model: Transformer) -> Trainer:
    return Trainer(
        model,
        policy_objective(config.loss),
        config.optimizer,
        steps=config.steps,
        updates_per_step=config.batch.minibatches,
        temperature=config.rollout.temperature,
        balance=config.loss.balance,
        replay=config.rollout.routes == "replay",
    )


async def learn(config: Config, run: Run, trainer: Trainer, groups: list[Group], reference: PyTree) -> dict:
    """One GSPO step: compares the episodes within each group, then updates once for each minibatch."""
    rewards = np.array([group.rewards for group in groups], np.float32)
    if config.shuffle_rewards:
        rewards = np.random.default_rng((config.seed, run.step)).permuted(rewards, axis=1)
    advantages = np.asarray(await on_device(losses.group_advantages, rewards, config.loss.min_spread))
    skip_flat = config.loss.skips_flat
    minibatches = policy_minibatches(groups, advantages, config.batch, trainer.mesh, skip_flat=skip_flat)

    # π_old is the policy before any update of this step. The first minibatch is trained under it anyway.
    for i in range(len(minibatches)):
        if i > 0:
            minibatches[i] = await on_device(trainer.with_old, minibatches[i], run.params)
        if reference:
            minibatches[i] = await on_device(trainer.with_reference, minibatches[i], reference)

    updates = []
    for minibatch in minibatches:
        run.state, figures = await on_device(trainer.update, run.state, minibatch, run.base)
        updates.append(figures)
    return {name: statistics.fmean(update[name] for update in updates) for name in figures}


if __name__ == "__main__":
    cli.run(train)
