"""The two agents: our own model on the engine, and a model behind an endpoint."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from stagent_jax.agent.chat import ChatFormat
from stagent_jax.agent.episode import AgentConfig, Policy, Turn, make_env, run_episode
from stagent_jax.agent.parsing import Call, Reply
from stagent_jax.envs.base import Envs
from stagent_jax.envs.prompt import list_tools
from stagent_jax.envs.toolbox import Toolbox
from stagent_jax.llm import Endpoint, EndpointError
from stagent_jax.sampling import Engine, Shaping
from stagent_jax.trajectory import Message, Row, Schemas, Seed, Trajectory

_CONTEXT_FULL = re.compile(r"HTTP 4\d\d.*(context.(length|window|size)|prompt is too long)", re.IGNORECASE)


class AnyAgent(Protocol):
    async def run(self, row: Row, *, seed: Seed, temperature: float) -> Trajectory: ...


@dataclasses.dataclass(frozen=True)
class Agent:
    """Our model on the engine. Tokens are only appended, so each is trained in the context it came in."""

    engine: Engine
    chat: ChatFormat
    envs: Envs | Toolbox
    config: AgentConfig
    shaping: Shaping | None = None
    """Top-k, top-p and min-p, for benchmarks. Training samples from the whole distribution."""

    async def run(self, row: Row, *, seed: Seed, temperature: float = 1.0) -> Trajectory:
        """Runs one episode of the row, and scores it."""
        env = make_env(self.envs, self.config, row, seed)
        return await run_episode(env, self._policy(seed, temperature), self.config)

    @contextlib.contextmanager
    def _policy(self, seed: Seed, temperature: float) -> Iterator[Policy]:
        config, chat = self.config, self.chat
        options: dict[str, Any] = {"shaping": self.shaping} if self.shaping else {}

        async def take_turn(episode: Trajectory, added: list[Message], tools: Schemas) -> Turn | None:
            if len(episode.tokens):
                context = chat.continuation(episode.tokens[-1], added)
            else:
                episode.messages, schemas = list_tools(config.prompt, episode.messages, tools)
                context = chat.prompt(episode.messages, schemas)
            room = min(config.max_tokens - len(episode.tokens) - len(context), config.max_turn_tokens)
            if room < 1:
                return None
            episode.add_context(context)
            sampled = await session.generate(episode.tokens, room, **options)
            episode.add_sampled(sampled.tokens, sampled.logprobs, sampled.versions)
            if sampled.routes is not None:
                episode.add_routes(sampled.routes)
            written = sampled.tokens[:-1] if sampled.stopped else sampled.tokens
            return Turn(chat.parse(written, tools), not sampled.stopped)

        with self.engine.session(seed, temperature) as session:
            yield take_turn


@dataclasses.dataclass(frozen=True)
class EndpointAgent:
    """A model behind an endpoint. It always sees the tools' schemas, and has the endpoint's token limits."""

    endpoint: Endpoint
    envs: Envs | Toolbox
    config: AgentConfig
    may_say_nothing: bool = False
    """Whether an empty reply is its answer, as it must be for a model under test. If not, it is retried."""

    async def run(self, row: Row, *, seed: Seed, temperature: float | None = None) -> Trajectory:
        """Runs one episode, which has no tokens. If a call to the endpoint fails, it is `interrupted`.

        The same seed replays the cached turns for as long as the environment repeats its replies.
        """
        history: list[Message] = []  # With the server's own call ids, which some servers check.
        sample = np.ravel(seed).tolist()

        async def take_turn(episode: Trajectory, added: list[Message], tools: Schemas) -> Turn | None:
            first, theirs = not history, {}
            if not first:
                ours = episode.messages[-len(added) - 1].get("tool_calls", ())
                theirs = {
                    a["id"]: b["id"] for a, b in zip(ours, history[-1].get("tool_calls", ()), strict=True)
                }
            for each in added:
                id_ = theirs.get(each.get("tool_call_id"))
                history.append(each if id_ is None else each | {"tool_call_id": id_})
            try:
                message = await self.endpoint.chat(
                    history, tools, sample=sample, temperature=temperature, may_be_empty=self.may_say_nothing
                )
            except EndpointError as error:
                if not first and _CONTEXT_FULL.search(str(error)):  # Unscored, rambling would raise the mean.
                    return None
                raise
            history.append(message)
            calls = [
                Call(**each["function"], error=each.get("error", ""))
                for each in message.get("tool_calls", ())
            ]
            return Turn(
                Reply(message.get("reasoning_content", ""), message["content"], calls), "cut" in message
            )

        env = make_env(self.envs, self.config, row, seed)
        return await run_episode(env, contextlib.nullcontext(take_turn), self.config)
