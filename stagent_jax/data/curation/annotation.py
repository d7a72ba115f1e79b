"""Labels shards of rows: by prototypes and rules, or by an LLM."""

import asyncio
import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stagent_jax.data.curation import llm_annotator, rules
from stagent_jax.data.curation.labels import label_table
from stagent_jax.data.curation.prototypes import Prototypes
from stagent_jax.data.curation.shards import Shards, to_numpy
from stagent_jax.data.curation.stages import Stage
from stagent_jax.data.curation.taxonomy import Taxonomy
from stagent_jax.errors import InputError
from stagent_jax.llm import Endpoint, EndpointConfig
from stagent_jax.trajectory import Row


def rows_of(table: pa.Table) -> list[Row]:
    """The users' rows in a shard."""
    stored = zip(table["query"].to_pylist(), table["fields"].to_pylist(), strict=True)
    return [{"query": query, **json.loads(fields)} for query, fields in stored]


def label_offline(
    rows: Sequence[Row], vectors: np.ndarray, nearest: Prototypes, taxonomy: Taxonomy, tools: Sequence[str]
) -> list[dict[str, Any]]:
    labels = []
    for row, (main, near) in zip(rows, nearest.intents([row["query"] for row in rows], vectors), strict=True):
        second = near if near and rules.has_several_requests(row["query"]) else None
        labels.append(rules.annotate(row, main, second, tools).fields(taxonomy, "prototypes", "rules"))
    return labels


@dataclasses.dataclass(frozen=True)
class Annotator:
    taxonomy: Taxonomy
    schemas: Sequence[dict[str, Any]]
    """Of the tools that the agent will have."""
    llm: EndpointConfig
    cache: Path
    """Where the LLM's replies are kept."""

    @property
    def tools(self) -> tuple[str, ...]:
        return tuple(schema["function"]["name"] for schema in self.schemas)

    @property
    def has_llm(self) -> bool:
        return self.llm.is_set

    def check(self, *, rules_decide: bool) -> None:
        """Refuses a wrong endpoint, and a taxonomy by which the rules would make every query a negative."""
        if self.has_llm:
            self._endpoint()
            if not rules_decide:
                return
        chains = [leaf.tools for leaf in self.taxonomy.leaves.values() if leaf.tools]
        if not any(all(rules.matching(step, self.tools) for step in chain) for chain in chains):
            raise InputError(
                f"No intent can be done with the tools of tools.servers ({', '.join(self.tools)}). "
                "Give a `taxonomy` whose leaves name them in `tools`; experiments.curate.evolve grows one."
            )

    def offline(self, stage: Stage, distinct: Shards, examples: np.ndarray) -> Shards:
        """A `label_table` for each shard, given the embeddings of the taxonomy's examples."""
        nearest = Prototypes.fit(self.taxonomy, examples)
        return stage.each("labels", len(distinct.paths), functools.partial(self._offline, distinct, nearest))

    def by_llm(self, rows: Sequence[Row], offline: Sequence[str]) -> pa.Table:
        """A `label_table`. A row whose call fails keeps its `offline` label, which says who made it."""

        async def ask() -> list[dict[str, Any] | None]:
            async with self._endpoint() as endpoint:
                return await llm_annotator.annotate(endpoint, rows, self.taxonomy, self.schemas)

        labels = [label or json.loads(kept) for label, kept in zip(asyncio.run(ask()), offline, strict=True)]
        return label_table(labels, self.taxonomy)

    def _endpoint(self) -> Endpoint:
        return Endpoint(self.llm, "annotator", self.cache)

    def _offline(self, distinct: Shards, nearest: Prototypes, shard: int) -> pa.Table:
        table = distinct.table(shard)
        labels = label_offline(rows_of(table), to_numpy(table["vector"]), nearest, self.taxonomy, self.tools)
        return label_table(labels, self.taxonomy)
