"""Turns what the schedulers choose into dispatches. It runs on the device thread, alike on every host."""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import jax
import numpy as np

from stagent_jax import meter
from stagent_jax.errors import RunError
from stagent_jax.model import Transformer, sharding
from stagent_jax.model.flops import adapter_flops, forward_flops
from stagent_jax.model.sharding import PyTree
from stagent_jax.sampling.config import EngineConfig, Shapes
from stagent_jax.sampling.programs import Chunks, Cursors, programs_for
from stagent_jax.sampling.scheduler import Scheduler
from stagent_jax.sampling.sequence import Completion, Request, Sequence
from stagent_jax.sampling.shaping import RawLogprobs, Shapings

type Name = tuple[int, int]
"""A session's host, and its number there."""
type Change = Request | Literal["cancel", "close"]
type Span = tuple[Sequence, int, int]
"""A sequence, and the first position and the number of the tokens that a row computes."""


class Runner:
    """Holds the weights and the cache."""

    def __init__(self, model: Transformer, config: EngineConfig, capacity: int, routes: bool) -> None:
        self.version = 0
        self.counts = collections.Counter[str]()
        self._model, self._config = model, config
        self._shapes = shapes = Shapes.of(config, capacity, model.mesh)
        self._programs = programs_for(model, config.fsdp, routes)
        self._schedulers = [Scheduler(config, shapes) for _ in range(shapes.shards)]
        self._sequences: dict[Name, tuple[int, Sequence]] = {}
        self._ranks = itertools.count()
        self._params: PyTree = None
        self._cache: Any = None
        entry = (config.page_size, model.config.num_layers, model.config.top_k)
        self._routes = np.zeros((shapes.shards, shapes.pages, *entry), np.int16) if routes else None

    def load(self, params: PyTree, version: int, donate: bool = False) -> None:
        self._params = None  # Frees the old copy before the new one is made.
        self._params = self._programs.take(params, donate)
        if self._cache is None:
            pages = self._shapes.shards * self._shapes.pages
            self._cache = self._programs.empty_cache(pages, self._config.page_size)
        self.version = version
        self._forget()

    def release(self) -> None:
        self._params = self._cache = None

    @property
    def pages_in_use(self) -> int:
        return sum(each.pool.count - each.pool.available for each in self._schedulers)

    def so_far(self, name: Name) -> Completion:
        """What a session's latest turn has sampled. It grows with each dispatch."""
        return self._sequences[name][1].completion

    def routes_so_far(self, name: Name) -> np.ndarray | None:
        """The experts of a session's tokens that are in the cache, if they are recorded."""
        sequence = self._sequences[name][1]
        return None if self._routes is None else self._routes[self._where(sequence, 0, sequence.cached)]

    def apply(self, changes: Mapping[Name, Change], *, fresh_start: bool) -> None:
        """Applies requests, cancels and closes. `fresh_start` clears the prefix cache if none stays open."""
        for name in sorted(changes.keys() & self._sequences.keys()):
            shard, sequence = self._sequences[name]
            if changes[name] == "close":
                self._schedulers[shard].close(sequence)
                del self._sequences[name]
            else:
                sequence.request = None
        if fresh_start and not self._sequences:
            self._forget()

        requests = {name: new for name, new in sorted(changes.items()) if isinstance(new, Request)}
        newcomers = [name for name in requests if name not in self._sequences]
        # Those with one prompt go to one shard, as far as it can decode them together.
        for _, group in itertools.groupby(newcomers, lambda name: requests[name].tokens.tobytes()):
            for some in itertools.batched(group, self._shapes.slots):
                shard = int(np.argmin([scheduler.population for scheduler in self._schedulers]))
                for name in some:
                    self._sequences[name] = shard, self._schedulers[shard].open(name, next(self._ranks))
        for name, request in requests.items():
            shard, sequence = self._sequences[name]
            self._schedulers[shard].ask(sequence, request)

    def run(self, *, insist: bool) -> dict[Name, Completion] | None:
        """Prefills and decodes once. Returns the turns that ended, or None if nothing could run."""
        chosen = [scheduler.choose(insist=insist) for scheduler in self._schedulers]
        if not any(chosen):
            return None
        with meter.span("sampling"):
            prefills, chunks = [], [self._chunks(each) for each in chosen]
            for _ in range(self._config.decode_steps):  # Long prompts must not hold up decoding for long.
                spans = [list(itertools.islice(each, self._shapes.prefill_rows)) for each in chunks]
                if not any(spans):
                    break
                prefills.append(self._prefill(spans))
            for rows, routes in prefills:
                self._store_routes(rows, routes)
            return self._decode([[each for each in some if not each.unfilled] for some in chosen])

    def _forget(self) -> None:
        for scheduler in self._schedulers:
            scheduler.forget()

    def _chunks(self, sequences: list[Sequence]) -> Iterator[Span]:
        """Yields chunks to prefill. Each counts as cached at once: later rows of its dispatch see it."""
        for sequence in sequences:
            self._count(shared=sequence.catch_up())
            while count := min(sequence.unfilled, self._config.prefill_chunk):
                self._count(recomputed=min(max(sequence.lost - sequence.cached, 0), count))
                sequence.advance(count)
                yield sequence, sequence.cached - count, count

    def _prefill(self, spans: list[list[Span]]) -> tuple[dict[int, Span], Any]:
        rows, table = self._lay_out(spans, self._shapes.prefill_rows)
        tokens = np.zeros((len(table), self._config.prefill_chunk), np.int32)
        positions = np.full_like(tokens, -1)
        for row, (sequence, start, count) in rows.items():
            positions[row, :count] = np.arange(start, start + count)
            tokens[row, :count] = sequence.tokens[start : start + count]
        chunks = self._place(Chunks(tokens, positions, table))
        self._cache, routes = self._programs.prefill(self._params, self._cache, chunks)
        self._count_work("prefilled", rows)
        return rows, routes

    def _decode(self, sequences: list[list[Sequence]]) -> dict[Name, Completion]:
        if not any(sequences):
            jax.block_until_ready(self._cache)
            return {}
        steps = self._config.decode_steps
        spans = [[(each, each.cached, min(each.budget, steps)) for each in some] for some in sequences]
        rows, table = self._lay_out(spans, self._shapes.slots)
        token, position, budget = np.zeros((3, len(table)), np.int32)
        temperature, key = np.zeros(len(table), np.float32), np.zeros((len(table), 2), np.uint32)
        shaped = {}
        for row, (sequence, start, count) in rows.items():
            assert sequence.request
            token[row], position[row], budget[row] = sequence.tokens[-1], start, count
            temperature[row], key[row] = sequence.request.temperature, sequence.request.key
            if sequence.request.shaping:
                shaped[row] = sequence.request.shaping
        shapings = Shapings.of(shaped, len(table), self._model.config.vocab_size) if shaped else None
        at = self._place(Cursors(token, position, table, budget, temperature, key, shapings))
        self._cache, sampled = self._programs.decode(self._params, self._cache, at, steps=steps)

        sampled = jax.device_get(sampled)
        if not np.isfinite(sampled.logprobs[sampled.tokens >= 0]).all():
            raise RunError(
                f"Version {self.version} of the weights gives logits that are not finite. Check the starting "
                "weights, or lower the learning rate."
            )
        counts = (sampled.tokens >= 0).sum(1).tolist()
        rows = {row: (sequence, start, counts[row]) for row, (sequence, start, _) in rows.items()}
        self._store_routes(rows, sampled.routes)
        self._count_work("decoded", rows)
        ended = {}
        for row, (sequence, _, count) in rows.items():
            sequence.append(sampled.tokens[row, :count], sampled.logprobs[row, :count], self.version)
            if row in shaped and shaped[row].raw_logprobs:
                sequence.completion.raw_logprobs += map(
                    RawLogprobs, *(each[row, :count].tolist() for each in sampled.raw_logprobs)
                )
            sequence.completion.stopped = sequence.tokens[-1].item() in self._model.config.stop_ids
            if sequence.completion.stopped or not sequence.budget:
                sequence.request, ended[sequence.name] = None, sequence.completion
                sequence.completion.routes = self.routes_so_far(sequence.name)
        return ended

    def _lay_out(self, spans: list[list[Span]], most: int) -> tuple[dict[int, Span], np.ndarray]:
        """Gives each span a row on its shard, in the smallest shape that holds them, and a page table."""
        sizes = (math.ceil(most / 2**halvings) for halvings in range(self._config.halvings + 1))
        size = min(size for size in sizes if size >= max(map(len, spans)))
        rows = {row: span for shard, own in enumerate(spans) for row, span in enumerate(own, shard * size)}
        width = self._shapes.table_width
        if self._model.backends().paged_attention in ("cudnn", "gathered"):  # They read all of the table.
            longest = max(1024, *(start + count for _, start, count in rows.values()))
            width = min(width, math.ceil(2 ** math.ceil(math.log2(longest)) / self._config.page_size))
        table = np.zeros((len(spans) * size, width), np.int32)
        for row, (sequence, _, _) in rows.items():
            table[row, : len(sequence.pages)] = sequence.pages[:width]
        return rows, table

    def _place[T](self, rows: T) -> T:
        return sharding.place_rows(rows, self._model.mesh)

    def _store_routes(self, rows: dict[int, Span], routes: Any) -> None:
        if self._routes is not None:
            routes = np.asarray(routes)
            for row, (sequence, start, count) in rows.items():
                self._routes[self._where(sequence, start, count)] = routes[row, :count]

    def _where(self, sequence: Sequence, start: int, count: int) -> tuple[int, np.ndarray, np.ndarray]:
        index, offset = np.divmod(np.arange(start, start + count), self._config.page_size)
        return self._sequences[sequence.name][0], np.array(sequence.pages, int)[index], offset

    def _count_work(self, kind: str, rows: dict[int, Span]) -> None:
        tokens = sum(count for _, _, count in rows.values())
        attended = sum(count * (start + (count + 1) / 2) for _, start, count in rows.values())
        predicted = tokens if kind == "decoded" else 0
        flops = forward_flops(self._model.config, tokens=tokens, attended=attended, predicted=predicted)
        meter.add(flops=flops + adapter_flops(self._model.config, self._model.lora, tokens=tokens))
        self._count(**{kind: tokens})

    def _count(self, **tokens: int) -> None:
        self.counts.update(tokens)
        meter.add(**tokens)
