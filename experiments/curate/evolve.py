"""Grows a taxonomy of intents from seed queries with an LLM, a round at a time.

python -m experiments.curate.evolve --config=curate --config.input=FILE --workdir=DIR \\
    --config.annotator.url=URL --config.annotator.model=NAME [--config.taxonomy=FILE_TO_START_FROM]

Between rounds, edit the last round's taxonomy.toml, and fill in `correction` in its tags.csv.
"""

from experiments.curate import command
from stagent_jax.data.curation import evolve

if __name__ == "__main__":
    command.run(evolve, __doc__)
