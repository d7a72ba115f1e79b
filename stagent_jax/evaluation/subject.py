"""What is scored: a checkpoint on our own engine, or a model behind an endpoint."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Protocol

import pydantic

from stagent_jax import serving
from stagent_jax.agent import AgentConfig, AnyAgent, ChatFormat, EndpointAgent
from stagent_jax.envs.base import Envs, Observation
from stagent_jax.envs.prompt import list_tools
from stagent_jax.errors import InputError
from stagent_jax.evaluation.config import EvaluationConfig, reply_fields
from stagent_jax.hosts import on_device
from stagent_jax.llm import Endpoint, EndpointConfig
from stagent_jax.model.hf_source import identify
from stagent_jax.runs import prepare
from stagent_jax.runs.load import load_agent
from stagent_jax.sampling import Engine, Shaping

_DEADLINE = 3600.0  # Seconds for a reply. To ask our own engine again would not make it faster.


_FOR_THINKING = {"temperature": 0.6, "top_p": 0.95, "top_k": 20}
"""Qwen's advice for its thinking models, which repeat themselves without end when decoded greedily."""


class _GenerationConfig(pydantic.BaseModel):
    do_sample: bool | None = None
    temperature: pydantic.NonNegativeFloat = 1.0
    top_p: float = pydantic.Field(1.0, ge=0, le=1)
    top_k: int = pydantic.Field(0, ge=-1)
    min_p: float = pydantic.Field(0.0, ge=0, le=1)


class Subject(Protocol):
    name: str
    identity: dict[str, str]
    """It changes when the replies would. A key that is missing on one side is not compared."""
    slots: int
    """How many episodes it can work on at once."""

    def sampling(self) -> dict[str, Any]:
        """The `temperature`, `top_p`, `top_k` and `min_p` that its makers advise, as far as we know them."""

    def agent(self, config: AgentConfig, envs: Envs, *, as_advised: bool = False) -> AnyAgent:
        """The subject as an agent in these environments. `as_advised` applies top-p, top-k and min-p."""

    def check_room(self, config: AgentConfig, opening: Observation, name: str) -> None:
        """Refuses a prompt that leaves no room for a reply, if that can be known. `name` says whose."""

    def served(self) -> contextlib.AbstractAsyncContextManager[EndpointConfig]:
        """Serves it as an OpenAI-compatible endpoint, for a harness that makes its own calls."""


@dataclasses.dataclass
class _Checkpoint:
    name: str
    identity: dict[str, str]
    slots: int
    engine: Engine
    chat: ChatFormat
    generation: str
    gateway: serving.Gateway

    def sampling(self) -> dict[str, Any]:
        given = {name: value for name, value in json.loads(self.generation).items() if value is not None}
        try:
            advice = _GenerationConfig.model_validate(given)
        except pydantic.ValidationError as error:
            field = error.errors()[0]["loc"][0]
            raise InputError(
                f"{field} is {given[field]!r} in the generation_config.json of {self.name}. Correct it."
            ) from None
        if advice.do_sample is False or not advice.model_fields_set:
            return dict(_FOR_THINKING) if self.chat.opens_reasoning else {}
        cuts = advice.model_dump(include={"top_p", "top_k", "min_p"}, exclude_defaults=True)
        return {"temperature": advice.temperature} | cuts

    def agent(self, config: AgentConfig, envs: Envs, *, as_advised: bool = False) -> AnyAgent:
        cuts = (
            {name: each for name, each in self.sampling().items() if name != "temperature" and each > 0}
            if as_advised
            else {}
        )
        shaping = Shaping(**cuts) if cuts else None
        return serving.ServedAgent(self.engine, self.chat, envs, config, shaping, gateway=self.gateway)

    def check_room(self, config: AgentConfig, opening: Observation, name: str) -> None:
        length = len(self.chat.prompt(*list_tools(config.prompt, list(opening.messages), opening.tools)))
        if length >= config.max_tokens:
            raise InputError(
                f"The prompt of {name} has {length} tokens, and agent.max_tokens is {config.max_tokens}. "
                "Raise it, or set agent.prompt.tools=names."
            )

    @contextlib.asynccontextmanager
    async def served(self) -> AsyncIterator[EndpointConfig]:
        """Our server, on a free loopback port and on this engine, so that the devices hold one copy."""
        service = serving.Service(self.engine, self.chat, name="subject", most_choices=4 * self.slots)
        with serving.listen("127.0.0.1", 0) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            answering = asyncio.create_task(serving.serve(service, listener))
            try:
                yield EndpointConfig(url=url, model=service.name, concurrency=self.slots, deadline=_DEADLINE)
            finally:
                service.closing.set()
                await answering


@dataclasses.dataclass
class _Remote:
    name: str
    identity: dict[str, str]
    slots: int
    endpoint: Endpoint

    def sampling(self) -> dict[str, Any]:
        """The endpoint's own temperature, if it has one. Its server supplies the rest."""
        return self.endpoint.config.model_dump(include={"temperature"}, exclude_none=True)

    def agent(self, config: AgentConfig, envs: Envs, *, as_advised: bool = False) -> AnyAgent:
        return EndpointAgent(self.endpoint, envs, config, may_say_nothing=True)

    def check_room(self, config: AgentConfig, opening: Observation, name: str) -> None:
        """Refuses nothing, since only the endpoint's server knows how long its context is."""

    def served(self) -> contextlib.AbstractAsyncContextManager[EndpointConfig]:
        return contextlib.nullcontext(self.endpoint.config)


def as_condition(sampling: dict[str, Any]) -> float | str:
    """Sampling settings as one value of a benchmark's conditions: the temperature, if there is no more."""
    return sampling["temperature"] if sampling.keys() == {"temperature"} else json.dumps(sampling)


@contextlib.asynccontextmanager
async def open_checkpoint(
    config: EvaluationConfig, source: str, step: int | None = None
) -> AsyncIterator[Subject]:
    """Loads a checkpoint with its own tokenizer, and otherwise the config's settings."""
    loaded = await on_device(
        lambda: load_agent(
            source, step=step, dtype=config.model.dtype, mesh=config.mesh, domain=config.domain
        )
    )
    prepare.model_on(config, loaded.model.config)  # Refuses limits that this model cannot meet.
    chat = ChatFormat(loaded.chat.tokenizer, thinking=config.agent.thinking)
    base = f" on {found}" if "@" in (found := identify(loaded.base)) else ""  # A folder has been checked.
    identity = {"the model": f"{identify(loaded.origin)}{base} in {config.model.dtype}"}
    capacity = config.agent.max_tokens
    engine = Engine(loaded.model, loaded.params, config.engine, capacity=capacity, donate=True)
    async with engine, serving.Gateway(engine, chat) as gateway:
        yield _Checkpoint(
            loaded.origin,
            identity,
            config.engine.slots,
            engine,
            chat,
            loaded.model.config.generation,
            gateway,
        )


@contextlib.asynccontextmanager
async def open_endpoint(config: EndpointConfig, cache: Path) -> AsyncIterator[Subject]:
    async with Endpoint(config, "endpoint", cache) as endpoint:
        identity = {"the model": repr(reply_fields(config))}
        identity |= {"the endpoint's weights": weights} if (weights := await endpoint.identify()) else {}
        yield _Remote(config.model, identity, config.concurrency, endpoint)
