"""Scores the offline annotator against TravelBench's labels.

python -m experiments.bench.curation.intents --input=FOLDER_OF_TRAVELBENCH_FILES
"""

import collections
import re
from pathlib import Path

import numpy as np
import scipy.stats
from absl import flags

from experiments.bench.results import Result, Target, table
from experiments.common import cli, process
from experiments.curate.config import CurateConfig
from stagent_jax.data import read_queries
from stagent_jax.data.curation import prototypes
from stagent_jax.data.curation.annotation import Annotator
from stagent_jax.data.curation.embedding import Embedder
from stagent_jax.data.curation.job import tool_schemas
from stagent_jax.data.curation.taxonomy import Taxonomy
from stagent_jax.errors import InputError
from stagent_jax.files.listing import list_files
from stagent_jax.trajectory import Row
from tools_env.curation import TRAVEL

_INPUT = flags.DEFINE_string("input", "", "A file, folder or pattern, of rows with `primary_intent`.")


def measure(rows: list[Row], config: CurateConfig) -> list[Result]:
    taxonomy, embedder = Taxonomy.read(config.taxonomy or TRAVEL.taxonomy), Embedder(config.embedding, Path())
    nearest = prototypes.Prototypes.fit(taxonomy, embedder(prototypes.examples(taxonomy)))
    annotator = Annotator(taxonomy, config.rules, tool_schemas(config), config.annotator, Path())
    shown: list[Row] = [{field: row[field] for field in ("query", "context") if field in row} for row in rows]
    labels = annotator.by_rules(shown, embedder([row["query"] for row in rows]), nearest)

    theirs = [re.findall(r"\w+", str(row["primary_intent"])) for row in rows]
    ours = [label["intent_path"].split("/") for label in labels]
    results = []
    for work, level, target in (("Primary intent", 0, Target("ours", ">=", 70)), ("Leaf intent", -1, None)):
        right = np.mean([a[level] == b[level] for a, b in zip(ours, theirs, strict=True)])
        commonest = max(collections.Counter(path[level] for path in theirs).values()) / len(rows)
        name = f"{work}, {len(rows)} queries"
        results.append(Result(name, "%", 100 * right, 100 * commonest, "the commonest", target=target))
    return results + difficulty_against_calls(rows, labels)


def difficulty_against_calls(rows: list[Row], labels: list[Row]) -> list[Result]:
    """The rank correlation of difficulty with calls, unless too few rows say how many they take."""
    graded = [
        (label["difficulty"], row["avg_tool_calls"])
        for row, label in zip(rows, labels, strict=True)
        if row.get("avg_tool_calls") is not None
    ]
    if len(graded) < 3:
        return []
    rank = scipy.stats.spearmanr(graded)
    note = f"against avg_tool_calls; p = {rank.pvalue:.1g}"
    return [Result(f"Difficulty, {len(graded)} queries", "Spearman", rank.statistic, note=note)]


def main() -> None:
    rows = [row for file in list_files([_INPUT.value], "--input") for row in read_queries(file)]
    if not all(row.get("primary_intent") for row in rows):
        raise InputError("A row of --input has no `primary_intent`. Give TravelBench's files.")
    print(table(measure(rows, CurateConfig())))


if __name__ == "__main__":
    process.set_up()
    cli.with_flags(main, __doc__, ["input"])
