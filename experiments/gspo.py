"""Trains a tool-using agent with Group Sequence Policy Optimization.

    python -m experiments.gspo --config=demo [--workdir=DIR] [--config.FIELD=VALUE ...]

A step rolls out a group of scored episodes on each of its rows. An episode's advantage A is its reward,
standardized within its group. Each minibatch then raises min(s·A, clip(s)·A), where s is the geometric
mean of π / π_old over the tokens that the policy sampled.

This is the loop that `stagent_jax.train` runs, line for line. Copy the file to change it.
"""

import numpy as np

from experiments.common import cli
from stagent_jax import Group, Run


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


if __name__ == "__main__":
    cli.train(gspo, __doc__)
