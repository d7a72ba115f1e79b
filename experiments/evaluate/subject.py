"""What is scored: a checkpoint on our own engine, or a model behind an endpoint."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Protocol

from experiments.evaluate.config import EvaluateConfig, reply_fields
from experiments.load import load
from stagent_jax import serving
from stagent_jax.agent import Agent, AgentConfig, ChatFormat, EndpointAgent, Toolbox
from stagent_jax.envs.prompt import list_tools, opening
from stagent_jax.envs.users import Users
from stagent_jax.errors import InputError
from stagent_jax.files.digests import contents
from stagent_jax.hosts import on_device
from stagent_jax.llm import Endpoint, EndpointConfig
from stagent_jax.rollout.groups import Player
from stagent_jax.runs import prepare
from stagent_jax.sampling import Engine
from stagent_jax.trajectory import Row

_PATIENCE = 3600.0  # Seconds for a reply. To ask our own engine again would not make it faster.


class Subject(Protocol):
    name: str
    identity: str
    """It changes when the replies would."""
    slots: int
    """How many episodes it can work on at once."""

    def agent(self, config: AgentConfig, tools: Toolbox, users: Users) -> Player: ...

    def check_room(self, config: AgentConfig, tools: Toolbox, rows: Sequence[Row]) -> None:
        """Refuses prompts that leave no room for a reply, as far as that can be known."""

    def served(self) -> contextlib.AbstractAsyncContextManager[EndpointConfig]:
        """Where a harness reaches it."""


@dataclasses.dataclass
class _Checkpoint:
    name: str
    identity: str
    slots: int
    engine: Engine
    chat: ChatFormat

    def agent(self, config: AgentConfig, tools: Toolbox, users: Users) -> Player:
        return Agent(self.engine, self.chat, tools, config, users)

    def check_room(self, config: AgentConfig, tools: Toolbox, rows: Sequence[Row]) -> None:
        for row in rows:
            listed = list_tools(config.prompt, opening(config.prompt, row), tools.schemas_for(row))
            if (length := len(self.chat.prompt(*listed))) >= config.max_tokens:
                raise InputError(
                    f"The prompt of query {row['id']} has {length} tokens, and agent.max_tokens is "
                    f"{config.max_tokens}. Raise it, or set agent.prompt.tools=names."
                )

    @contextlib.asynccontextmanager
    async def served(self) -> AsyncIterator[EndpointConfig]:
        """Our server, on a free loopback port and on this engine, so that the devices hold one copy."""
        service = serving.Service(self.engine, self.chat, name="subject", most_choices=4 * self.slots)
        with serving.listen("127.0.0.1", 0) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            answering = asyncio.create_task(serving.serve(service, listener))
            try:
                yield EndpointConfig(url=url, model=service.name, concurrency=self.slots, deadline=_PATIENCE)
            finally:
                service.closing.set()
                await answering


@dataclasses.dataclass
class _Remote:
    name: str
    identity: str
    slots: int
    endpoint: Endpoint

    def agent(self, config: AgentConfig, tools: Toolbox, users: Users) -> Player:
        return EndpointAgent(self.endpoint, tools, config, users, may_say_nothing=True)

    def check_room(self, config: AgentConfig, tools: Toolbox, rows: Sequence[Row]) -> None:
        """Only its server knows how long its context is."""

    def served(self) -> contextlib.AbstractAsyncContextManager[EndpointConfig]:
        return contextlib.nullcontext(self.endpoint.config)


@contextlib.asynccontextmanager
async def open_checkpoint(
    config: EvaluateConfig, source: str, step: int | None = None
) -> AsyncIterator[Subject]:
    """It has its own tokenizer, and otherwise the config's settings, whatever it was trained with."""
    loaded = await on_device(lambda: load(source, step=step, dtype=config.model.dtype, mesh=config.mesh))
    prepare.model_on(config, loaded.model.config)  # Refuses limits that this model cannot meet.
    chat = ChatFormat(loaded.chat.tokenizer, thinking=config.agent.thinking)
    identity, capacity = f"{contents(loaded.origin)} in {config.model.dtype}", config.agent.max_tokens
    async with Engine(loaded.model, loaded.params, config.engine, capacity=capacity, donate=True) as engine:
        yield _Checkpoint(loaded.origin, identity, config.engine.slots, engine, chat)


@contextlib.asynccontextmanager
async def open_endpoint(config: EndpointConfig, cache: Path) -> AsyncIterator[Subject]:
    async with Endpoint(config, "endpoint", cache) as endpoint:
        yield _Remote(config.model, repr(reply_fields(config)), config.concurrency, endpoint)
