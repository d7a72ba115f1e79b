"""The loops that `train` and `train_sft` run."""

from pathlib import Path

import numpy as np

from stagent_jax.data.stream import endless
from stagent_jax.hosts import on_device
from stagent_jax.rollout import Group
from stagent_jax.runs import prepare
from stagent_jax.runs.job import open_job
from stagent_jax.runs.run import Run
from stagent_jax.runs.services import Services
from stagent_jax.training import Trainer, sft_minibatch, sft_objective


async def gspo(run: Run) -> None:
    for _ in run.steps():
        groups = await run.roll_out()  # Later steps' episodes keep running meanwhile.
        await learn(run, groups)
        await run.load_weights()
        await run.finish_step()  # Logs, and saves and evaluates when it is time.


async def learn(run: Run, groups: list[Group]) -> None:
    """Compares the episodes within each group, then updates once for each minibatch."""
    config, rewards = run.config, np.array([group.rewards for group in groups])
    if config.shuffle_rewards:
        rewards = np.random.default_rng((config.seed, run.step - 1)).permuted(rewards, axis=1)
    advantages = await run.advantages(groups, rewards)  # `losses.group_advantages`, or `loss.advantage`.
    for minibatch in await run.make_batch(groups, advantages):  # π_old is the policy before these updates.
        await run.update(minibatch)  # The loss is `losses.gspo_loss`, or `loss.kind`.


async def run_sft(services: Services, workdir: Path) -> dict[str, float]:
    """Starts or resumes SFT in `workdir`. Returns its last evaluation."""
    inputs, config = await prepare.for_sft(services, workdir), services.config
    batches = endless(inputs.train, config.seed).batch(config.batch.conversations, batch_fn=list)
    trainer = Trainer(
        inputs.model, sft_objective, config.optimizer, steps=config.steps, balance=config.loss.balance
    )
    async with open_job(inputs, trainer, workdir) as job:
        for step in job.steps():
            minibatch = sft_minibatch(batches[step - 1], config.batch, inputs.model.mesh)
            await job.finish_step(await on_device(job.learner.update, minibatch))
    return job.last_evaluation()
