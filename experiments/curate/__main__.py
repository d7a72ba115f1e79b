"""Turns a log of raw queries into a small, varied and graded pool for training.

python -m experiments.curate --config=curate --config.input=FILE [--workdir=DIR] [--config.FIELD=VALUE ...]
"""

from experiments.curate import command, funnel

if __name__ == "__main__":
    command.run(funnel.curate, __doc__)
