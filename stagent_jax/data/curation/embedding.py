"""Unit vectors for queries, from the encoder in JAX or from an endpoint."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt

from stagent_jax.data.curation.calls import call_each
from stagent_jax.data.curation.shards import Shards, from_matrix, to_numpy
from stagent_jax.data.curation.stages import Stage
from stagent_jax.errors import InputError, RunError
from stagent_jax.llm import Endpoint, EndpointConfig, EndpointError
from stagent_jax.model.encoder import SentenceEncoder, read_config
from stagent_jax.model.hf_source import Source, identify
from stagent_jax.settings import Settings


class EmbeddingConfig(Settings):
    model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """A folder or hub id of a BERT sentence encoder, which runs in JAX on all local devices."""
    endpoint: EndpointConfig = EndpointConfig()
    """An OpenAI-compatible embeddings API to use instead."""
    batch: PositiveInt = 64
    """Texts in one request to that endpoint."""


@dataclasses.dataclass(frozen=True)
class Embedder:
    config: EmbeddingConfig
    cache: Path
    """Where an endpoint's replies are kept."""

    @property
    def is_remote(self) -> bool:
        return self.config.endpoint.is_set

    @property
    def identity(self) -> Any:
        """The model's identity, for a stage's key."""
        if self.is_remote:
            return [self.config.endpoint.model, self.config.endpoint.extra_body]
        return identify(self.config.model)

    def check(self) -> None:
        """Refuses a wrong endpoint or model before the stages that come first have taken their time."""
        if self.is_remote:
            self._endpoint()
        else:
            with _naming_the_field():
                read_config(Source(self.config.model))

    def requests(self, texts: int) -> int:
        return math.ceil(texts / self.config.batch) if self.is_remote else 0

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Embeds the texts in half precision, which moves a cosine by about 1e-4 and halves the disk."""
        if self.is_remote:
            return asyncio.run(self._ask(texts))
        return _encoder(self.config.model, self.identity)(texts).astype(np.float16)

    def _endpoint(self) -> Endpoint:
        return Endpoint(self.config.endpoint, "embedding.endpoint", self.cache)

    async def _ask(self, texts: Sequence[str]) -> np.ndarray:
        async def embed(batch: Sequence[str]) -> np.ndarray:
            vectors = np.array(await endpoint.embed(batch))
            return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)

        try:
            async with self._endpoint() as endpoint:
                parts = await call_each(endpoint, embed, list(itertools.batched(texts, self.config.batch)))
        except EndpointError as error:
            raise RunError(f"{error} Mend that, or lower embedding.batch, and run again.") from None
        if len({part.shape[1] for part in parts}) > 1:
            raise RunError(
                "embedding.endpoint gave vectors of different lengths. Check that it serves one model."
            )
        return np.concatenate(parts)


def embed_distinct(stage: Stage, rows: Shards, twins: Shards, embedder: Embedder) -> Shards:
    """The rows that repeat no earlier one, each with its `vector`."""
    shards = [shard for shard, table in enumerate(twins.tables()) if to_numpy(table["twin"]).min() < 0]
    return stage.each("vectors", len(shards), functools.partial(_embed, rows, twins, shards, embedder))


def embed_texts(stage: Stage, texts: Sequence[str], embedder: Embedder) -> np.ndarray:
    return stage.each("vectors", 1, functools.partial(_embed_texts, texts, embedder)).column("vector")


def _embed_texts(texts: Sequence[str], embedder: Embedder, _: int) -> pa.Table:
    return pa.table({"vector": from_matrix(embedder(texts))})


def _embed(rows: Shards, twins: Shards, shards: list[int], embedder: Embedder, number: int) -> pa.Table:
    shard = shards[number]
    table = rows.table(shard).filter(to_numpy(twins.table(shard)["twin"]) < 0)
    return table.append_column("vector", from_matrix(embedder(table["query"].to_pylist())))


@functools.lru_cache(1)
def _encoder(model: str, _identity: str) -> SentenceEncoder:
    with _naming_the_field():
        return SentenceEncoder(model)


@contextlib.contextmanager
def _naming_the_field() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"embedding.model: {error}") from None
