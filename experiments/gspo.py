"""Trains a tool-using agent with Group Sequence Policy Optimization.

python -m experiments.gspo --config=demo [--workdir=DIR] [--config.FIELD=VALUE ...]
"""

import statistics
from pathlib import Path

import jax
import numpy as np

from experiments import cli, prepare
from experiments.run import open_run
from experiments.schema import Config
from stagent_jax import losses
from stagent_jax.agent import Toolbox
from stagent_jax.data.stream import endless
from stagent_jax.evaluation import Group, play_group, summarize
from stagent_jax.model.params import cast_for_inference
from stagent_jax.sampling.device import on_device
from stagent_jax.training import Rollouts, Trainer, policy_minibatches, policy_objective
from stagent_jax.training.rollouts import staleness


async def train(config: Config, workdir: Path) -> None:
    async with Toolbox(config.tools) as tools:
        inputs = prepare.for_rl(config, tools)
        model, rollout, queries = inputs.model, config.rollout, endless(inputs.train, config.seed)
        trainer = Trainer(
            model,
            policy_objective(config.loss),
            config.optimizer,
            steps=config.steps,
            updates_per_step=config.batch.minibatches,
            temperature=rollout.temperature,
            balance=config.loss.balance,
        )
        skip_flat = not (config.loss.kl or config.loss.balance)
        group_advantages = jax.jit(losses.group_advantages)

        async def play(place: int) -> Group:
            seed, size, temperature = (config.seed, place), rollout.group_size, rollout.temperature
            return await play_group(
                agent, inputs.judge, queries[place], size=size, seed=seed, temperature=temperature
            )

        async with (
            open_run(inputs, trainer, workdir) as run,
            run.agent() as agent,
            Rollouts(play, rollout, steps=config.steps - run.step, position=run.position) as rollouts,
        ):
            if config.loss.kl:
                reference = await on_device(lambda: cast_for_inference(model, inputs.first_params()))

            for step in run.steps():
                # Judged episodes. Those of later steps keep running while this one trains.
                groups = await rollouts.next_batch()
                rewards = np.array([group.rewards for group in groups], np.float32)
                if config.shuffle_rewards:
                    rewards = np.random.default_rng((config.seed, step)).permuted(rewards, axis=1)
                advantages = await on_device(lambda rewards: np.asarray(group_advantages(rewards)), rewards)
                minibatches = policy_minibatches(
                    groups, advantages, config.batch, model.mesh, skip_flat=skip_flat
                )

                # π_old is the policy as it stands now. The first minibatch is trained under it already.
                for index, minibatch in enumerate(minibatches):
                    if index > 0:
                        minibatch = await on_device(
                            trainer.annotate, run.state.params, minibatch, "old_logprobs"
                        )
                    if config.loss.kl:
                        minibatch = await on_device(
                            trainer.annotate, reference, minibatch, "reference_logprobs"
                        )
                    minibatches[index] = minibatch

                updates = []
                for minibatch in minibatches:
                    run.state, figures = await on_device(trainer.update, run.state, minibatch)
                    updates.append(figures)
                await agent.engine.load(run.state.params, version=step)

                figures = {name: statistics.fmean(update[name] for update in updates) for name in figures}
                figures |= {"staleness": staleness(groups, step - 1), "dropped_groups": rollouts.dropped}
                run.logs.write_episodes("train", step, groups)
                await run.finish_step(summarize(groups) | figures, rollouts.position())


if __name__ == "__main__":
    cli.run(train)
