"""The scheduler: it admits requests to slots, prefills them and decodes all slots together."""

import asyncio
import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self, cast

import jax
import numpy as np
from pydantic import PositiveInt

from stagent_jax.model import Transformer, sharding
from stagent_jax.model.sharding import PyTree
from stagent_jax.sampling.device import on_device
from stagent_jax.sampling.programs import Cursors, programs_for
from stagent_jax.sampling.slots import Slots
from stagent_jax.settings import Settings


class EngineConfig(Settings):
    """The sampler's shapes. Counts of rows are rounded up to fill the mesh's batch axes."""

    slots: PositiveInt = 64
    """Episodes decoded together, each with its own KV. Further episodes wait for a slot."""
    decode_steps: PositiveInt = 16
    """Tokens decoded in one dispatch. Admissions and weight swaps come between dispatches."""
    prefill_rows: PositiveInt = 4
    """Episodes prefilled in one dispatch."""
    prefill_chunk: PositiveInt = 512
    """Tokens of each episode prefilled in one dispatch."""
    fsdp: bool = False
    """Whether the sampler's weights are split as the trainer's are, and so gathered for every token. It is
    slow, and saves memory: otherwise only the `expert` and `tensor` axes split them."""


@dataclasses.dataclass
class Completion:
    """Drawn tokens, each with its log-prob and the version of the weights that drew it."""

    tokens: list[int] = dataclasses.field(default_factory=list)
    logprobs: list[float] = dataclasses.field(default_factory=list)
    versions: list[int] = dataclasses.field(default_factory=list)
    stopped: bool = False
    """Whether the last token is a stop token; otherwise the budget ran out."""


@dataclasses.dataclass
class _Request:
    prompt: np.ndarray
    budget: int
    result: asyncio.Future[Completion]
    completion: Completion = dataclasses.field(default_factory=Completion)
    running: bool = False


class Session:
    """One episode's hold on the engine. Its slot, and so its KV, is kept from turn to turn."""

    def __init__(self, engine: "Engine", seed: int | Sequence[int], temperature: float) -> None:
        self._engine = engine
        self._key = np.random.SeedSequence(seed).generate_state(2)
        self._temperature = temperature
        self._slot: int | None = None
        self._request: _Request | None = None

    async def generate(self, tokens: Sequence[int], max_tokens: int) -> Completion:
        """Continues `tokens`, the whole sequence so far. Only what the slot has not seen is prefilled."""
        engine = self._engine
        if not (len(tokens) > 0 and 0 < max_tokens <= engine.capacity - len(tokens)):
            raise ValueError(f"{len(tokens)} tokens and {max_tokens} more do not fit in {engine.capacity}")
        if engine._scheduler is None or self not in engine._sessions or self._request:
            raise RuntimeError("generate needs an open engine and an open session with no other request")
        if engine._failure:
            raise engine._failure
        self._request = _Request(np.array(tokens), max_tokens, asyncio.get_running_loop().create_future())
        engine._wake.set()
        try:
            return await self._request.result
        finally:
            self._request = None


class Engine:
    """A continuous-batching sampler that lives in the trainer's process, on the trainer's mesh.

        async with Engine(model, params, capacity=4096) as engine:
            with engine.session(seed=0) as session:
                completion = await session.generate(prompt, max_tokens=256)

    Args:
        model: Replies end at any of its `config.stop_ids`.
        params: Copied, so the caller may donate them.
        capacity: The longest sequence, prompt included.
        version: The label of these weights, which completions carry.
        lockstep: Admit requests only when every open session is waiting, in the order they were opened.
            Batches are then the same, bit for bit, however long each session spends in its tools.
    """

    def __init__(
        self,
        model: Transformer,
        params: PyTree,
        config: EngineConfig | None = None,
        *,
        capacity: int,
        version: int = 0,
        lockstep: bool = False,
    ) -> None:
        self.capacity, self.version = capacity, version
        self.counts: collections.Counter[str] = collections.Counter()
        """Tokens `prefilled`, `shared` from another sequence's KV, and `decoded` so far."""
        self._model, self._config, self._lockstep = model, config or EngineConfig(), lockstep
        self._programs, self._params = programs_for(model, self._config.fsdp), params
        self._rows = sharding.round_up_batch(self._config.prefill_rows, model.mesh)
        slots = sharding.round_up_batch(self._config.slots, model.mesh)
        self._slots = Slots(slots, capacity, sharding.shards(model.mesh, "batch"))
        self._sessions: dict[Session, None] = {}  # An ordered set.
        self._wake, self._tick = asyncio.Event(), asyncio.Lock()
        self._scheduler: asyncio.Task | None = None
        self._failure: Exception | None = None

    async def __aenter__(self) -> Self:
        await self.load(self._params, self.version)
        self._cache = await on_device(self._programs.empty_cache, *self._slots.tokens.shape)
        self._scheduler = asyncio.create_task(self._schedule())
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._scheduler:
            self._scheduler.cancel()
            await asyncio.wait([self._scheduler])
        self._fail(RuntimeError("The engine is closed."))
        self._params = self._cache = None

    async def load(self, params: PyTree, version: int) -> None:
        """Takes new weights between two decode dispatches, device to device.

        Episodes under way keep their KV and go on with the new weights. New ones share none of it.
        """
        async with self._tick:
            self._params = None  # Frees the old copy before the new one is made.
            self._params, self.version = await on_device(self._programs.adopt, params), version
            self._slots.shareable[:] = False

    @contextlib.contextmanager
    def session(self, seed: int | Sequence[int], temperature: float = 1.0) -> Iterator[Session]:
        """Opens an episode. Its draws depend on `seed` and the position alone; temperature 0 is greedy."""
        if not temperature >= 0:
            raise ValueError(f"temperature must be 0 or more, not {temperature}")
        if self._lockstep and not self._sessions:
            self._slots.shareable[:] = False  # What ran before must not shape this round's batches.
        session = Session(self, seed, temperature)
        self._sessions[session] = None
        try:
            yield session
        finally:
            del self._sessions[session]
            if session._slot is not None:
                self._slots.taken[session._slot] = False
            self._wake.set()

    async def _schedule(self) -> None:
        try:
            while True:
                await self._wake.wait()
                self._wake.clear()
                async with self._tick:
                    admit = not self._lockstep or len(self._requests(running=False)) == len(self._sessions)
                    while admit and await self._admit():
                        await self._prefill()
                    if self._requests(running=True):
                        await self._decode()
                        self._wake.set()
        except Exception as error:
            self._fail(error)

    def _requests(self, *, running: bool) -> list[tuple[Session, _Request]]:
        return [
            (session, request)
            for session in self._sessions
            if (request := session._request) and request.running == running and not request.result.done()
        ]

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        for _, request in self._requests(running=True) + self._requests(running=False):
            request.result.set_exception(self._failure)

    async def _admit(self) -> bool:
        """Starts every waiting request that has or can get a slot. Returns whether there was one."""
        slots, copies, admitted = self._slots, [], False
        for session, request in self._requests(running=False):
            if session._slot is not None:
                slots.resume(session._slot, request.prompt)
            elif slots.taken.all():
                continue
            else:
                promised = slots.shared_with(request.prompt)
                ready = np.minimum(promised, slots.cached)
                source, shared = int(ready.argmax()), int(ready.max())
                coming = promised[slots.prefilling()].max(initial=0) - shared
                if coming > 0 and coming >= min(self._config.prefill_chunk, len(request.prompt) - 1 - shared):
                    continue  # Another is about to prefill this prompt, or much of it: copy it next round.
                in_place = not slots.taken[source]
                session._slot = source if in_place else slots.first_free()
                slots.take(session._slot, request.prompt, cached=shared if in_place else 0)
                if shared and not in_place:
                    copies.append((source, session._slot, shared))
                self.counts["shared"] += shared
            request.running = admitted = True

        for some in itertools.batched(copies, self._rows):
            await self._copy(some)
        return admitted

    async def _copy(self, copies: Sequence[tuple[int, int, int]]) -> None:
        slots, chunk = self._slots, self._config.prefill_chunk
        sources = np.zeros((self._rows, 1), np.int32)
        targets = np.full_like(sources, len(slots.taken))  # Unused rows write past the end, which is dropped.
        for row, (source, target, shared) in enumerate(copies):
            sources[row], targets[row], slots.cached[target] = source, target, shared
        for start in range(0, max(shared for *_, shared in copies), chunk):
            positions = np.arange(start, start + chunk, dtype=np.int32)
            self._cache = await on_device(self._programs.copy, self._cache, sources, targets, positions)

    async def _prefill(self) -> None:
        """Each shard's rows serve its own slots, so that no KV leaves its device."""
        slots, chunk = self._slots, self._config.prefill_chunk
        per_shard = self._rows // len(slots.by_shard)
        while (waiting := slots.prefilling()).any():
            tokens, rows = np.zeros((self._rows, chunk), np.int32), np.zeros(self._rows, np.int32)
            positions = np.full_like(tokens, -1)
            for shard, own in enumerate(slots.by_shard):
                for row, index in enumerate(np.flatnonzero(waiting[own])[:per_shard], shard * per_shard):
                    new = slots.next_chunk(own[index], chunk)
                    tokens[row, : len(new)], positions[row, : len(new)] = slots.tokens[own[index], new], new
                    rows[row] = index
                    self.counts["prefilled"] += len(new)
            prefill = self._programs.prefill
            self._cache = await on_device(prefill, self._params, self._cache, tokens, positions, rows)

    async def _decode(self) -> None:
        slots, count = self._slots, len(self._slots.taken)
        running = [
            (cast(int, session._slot), session, request) for session, request in self._requests(running=True)
        ]
        at = Cursors(
            token=slots.tokens[np.arange(count), slots.length - 1],
            position=slots.length - 1,
            budget=np.zeros(count, np.int32),
            temperature=np.zeros(count, np.float32),
            key=np.zeros((count, 2), np.uint32),
        )
        for slot, session, request in running:
            at.budget[slot], at.temperature[slot], at.key[slot] = (
                request.budget,
                session._temperature,
                session._key,
            )

        stop_ids = self._model.config.stop_ids
        decode = functools.partial(self._programs.decode, steps=self._config.decode_steps, stop_ids=stop_ids)

        def run() -> Any:
            self._cache, *drawn = decode(self._params, self._cache, at)
            return jax.device_get(drawn)

        tokens, logprobs = await on_device(run)
        for slot, _, request in running:
            drawn = tokens[slot][tokens[slot] >= 0].tolist()
            slots.append(slot, drawn)
            self.counts["decoded"] += len(drawn)
            completion = request.completion
            completion.tokens += drawn
            completion.logprobs += logprobs[slot, : len(drawn)].tolist()
            completion.versions += [self.version] * len(drawn)
            completion.stopped = drawn[-1] in stop_ids
            request.budget -= len(drawn)
            if (completion.stopped or not request.budget) and not request.result.done():
                request.result.set_result(completion)
