"""Serves the policy to harnesses on loopback, with a key for each episode."""

import asyncio
import contextlib
import dataclasses
import resource
import secrets
from collections.abc import AsyncIterator, Iterator
from typing import Self

from absl import logging

from stagent_jax.agent import Agent, ChatFormat
from stagent_jax.agent.episode import make_env, run_episode
from stagent_jax.envs.base import HarnessEndpoint
from stagent_jax.envs.harness import Harness
from stagent_jax.errors import InputError, RunError
from stagent_jax.redaction import Redactor
from stagent_jax.sampling import Engine
from stagent_jax.serving.app import app_of, key_digest, listen, run_app
from stagent_jax.serving.episode import EpisodeService
from stagent_jax.serving.vocabulary import Vocabulary
from stagent_jax.trajectory import Row, Score, Seed, Trajectory

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 30.0
"""How long a sampler in lockstep waits for a harness, which may itself be waiting for another."""
_NOT_WAITING = (
    "The sampler goes on without a harness that has not called for %g s, so this run may not repeat bit for "
    "bit. If harnesses wait for each other, set env.concurrency to how many can run at once."
)
_OPEN_FILES = 1 << 16
"""An episode takes about five, and many systems allow a process only 1,024 until it asks for more."""


class Gateway:
    """One server for all the harnesses on this host. It starts when the first needs it."""

    def __init__(self, engine: Engine, chat: ChatFormat) -> None:
        self._engine, self._chat = engine, chat
        self._services: dict[bytes, EpisodeService] = {}
        self._closing, self._held = asyncio.Event(), contextlib.ExitStack()
        self._server: asyncio.Task | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        with self._held:
            if self._server:
                await self._server

    async def run(self, agent: Agent, harness: Harness, seed: Seed, temperature: float) -> Trajectory:
        """Runs one episode. A failure of the harness leaves it `interrupted` and unscored."""
        key = f"sk-{secrets.token_hex(24)}"
        with (redact := Redactor({"api_key": key})).in_logs():
            try:
                await harness.admit()
                async with self._serving(agent, seed, temperature, key) as service:
                    score = await self._watch(harness, service, HarnessEndpoint(self._url, key, service.name))
            except (InputError, RunError) as error:
                error.args = (redact(str(error)),)
                raise
            finally:
                await harness.close()
        if failure := service.failure or self._engine.failure:
            raise failure
        episode = service.trajectory()
        if score.reward is not None and episode.status == "answered" and not len(episode.tokens):
            cause = (
                f"had no reply from the model: {service.refusal}"
                if service.refusal
                else "never called the model"
            )
            score = Score.of_failure(f"the harness {cause}", score.judge)
        if score.failed and episode.status != "answered":
            limit = "turns (agent.max_turns)" if episode.status == "turns" else "tokens"
            score = dataclasses.replace(score, note=f"{score.note}, after the model ran out of {limit}")
        episode.score = dataclasses.replace(score, note=redact(score.note))
        if score.failed:
            episode.status, episode.cause = "interrupted", episode.score.note
        return episode

    @contextlib.asynccontextmanager
    async def _serving(
        self, agent: Agent, seed: Seed, temperature: float, key: str
    ) -> AsyncIterator[EpisodeService]:
        """The key works within the block."""
        if not self._server:
            self._start()
        self._services[key_digest(key)] = service = EpisodeService(
            agent, self._vocabulary, seed, temperature, key
        )
        try:
            yield service
        finally:
            del self._services[key_digest(key)]
            await service.close()

    async def _watch(self, harness: Harness, service: EpisodeService, endpoint: HarnessEndpoint) -> Score:
        """Waits for the score. The time that the sampler takes does not count against `env.timeout`."""
        running = asyncio.create_task(harness.run(endpoint, service.forget))
        patience = min(_PATIENCE_SECONDS, harness.timeout / 2)
        try:
            while not (await asyncio.wait([running], timeout=_POLL_SECONDS))[0]:
                if service.idle_seconds > harness.timeout or service.failure:
                    cause = (
                        f"the harness went over {harness.timeout:g} s without a reply or an end (env.timeout)"
                    )
                    return Score.of_failure(cause, "harness")
                if service.idle_seconds > patience and self._engine.lockstep:
                    logging.log_first_n(logging.WARNING, _NOT_WAITING, 1, patience)
                    service.close_session()
            return running.result()
        finally:
            running.cancel()

    def _start(self) -> None:
        self._vocabulary, listener = Vocabulary(self._chat, self._engine.stop_ids), listen("127.0.0.1", 0)
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        app = app_of(lambda key: self._services.get(key_digest(key)))
        # A library's shared client must not hand a connection from one episode's event loop to another's.
        self._server = asyncio.create_task(run_app(app, listener, self._closing, keep_alive=False))
        self._held.enter_context(_more_open_files())


@contextlib.contextmanager
def _more_open_files() -> Iterator[None]:
    """Raises the process's soft limit within the block, as far as the system lets it."""
    soft, hard = limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServedAgent(Agent):
    """Our model on the engine, for episodes in an `Env` and for those of a harness."""

    gateway: Gateway

    async def run(self, row: Row, *, seed: Seed, temperature: float = 1.0) -> Trajectory:
        env = make_env(self.envs, self.config, row, seed)
        if isinstance(env, Harness):
            return await self.gateway.run(self, env, seed, temperature)
        return await run_episode(env, self._policy(seed, temperature), self.config)
