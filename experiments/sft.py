"""Trains on conversations, with only the assistant's tokens in the loss.

python -m experiments.sft --config=demo_seed [--workdir=DIR] [--config.FIELD=VALUE ...]
"""

from pathlib import Path

from experiments.common import cli
from experiments.schema import Config
from stagent_jax.data.stream import endless
from stagent_jax.hosts import on_device
from stagent_jax.runs import prepare
from stagent_jax.runs.run import open_run
from stagent_jax.runs.services import Services, open_services
from stagent_jax.training import Trainer, sft_minibatch, sft_objective


async def train(config: Config, workdir: Path) -> None:
    async with open_services(config, workdir) as services:
        await run_with(config, services, workdir)


async def run_with(config: Config, services: Services, workdir: Path) -> None:
    inputs = await prepare.for_sft(config, services)
    batches = endless(inputs.train, config.seed).batch(config.batch.conversations, batch_fn=list)
    trainer = Trainer(
        inputs.model, sft_objective, config.optimizer, steps=config.steps, balance=config.loss.balance
    )

    async with open_run(inputs, trainer, workdir) as run:
        for step in run.steps():
            minibatch = sft_minibatch(batches[step - 1], config.batch, inputs.model.mesh)
            run.state, figures = await on_device(trainer.update, run.state, minibatch, run.base)
            await run.finish_step(figures)


if __name__ == "__main__":
    cli.run(train)
