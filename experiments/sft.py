"""Trains on conversations, with only the assistant's tokens in the loss.

python -m experiments.sft --config=demo_seed [--workdir=DIR] [--config.FIELD=VALUE ...]
"""

from experiments.common import cli
from stagent_jax.api import train_sft_async

if __name__ == "__main__":
    cli.run(train_sft_async, __doc__)
