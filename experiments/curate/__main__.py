"""Turns a log of raw queries into a small, varied and graded pool for training.

python -m experiments.curate --config=curate --config.input=FILE [--workdir=DIR] [--config.FIELD=VALUE ...]
"""

from experiments.curate import command
from stagent_jax.data.curation import curate

if __name__ == "__main__":
    command.run(curate, __doc__)
