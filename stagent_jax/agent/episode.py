"""The episode loop: take a turn, run its calls, append their results, and take another."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable

from pydantic import PositiveInt

from stagent_jax import meter
from stagent_jax.agent.chat import ChatFormat
from stagent_jax.agent.parsing import Call, Reply
from stagent_jax.envs.prompt import PromptConfig, list_tools, opening
from stagent_jax.envs.toolbox import Toolbox, failed_use
from stagent_jax.envs.users import Seed, User, Users, scripted_user
from stagent_jax.llm import EndpointError
from stagent_jax.sampling import Engine
from stagent_jax.settings import Settings
from stagent_jax.trajectory import Interrupted, Message, Row, ToolUse, Trajectory


class AgentConfig(Settings):
    prompt: PromptConfig = PromptConfig()
    thinking: bool = True
    """Whether the model may reason, where its chat template has that switch."""
    max_turns: PositiveInt = 10
    """The most turns that the model takes in an episode."""
    max_tokens: PositiveInt = 4096
    """The longest episode, with its prompt and tool results."""
    max_turn_tokens: PositiveInt = 2048
    """The most tokens that the model writes in one turn."""
    max_calls: PositiveInt = 8
    """The most calls that run in one turn; the rest get an error."""


@dataclasses.dataclass(frozen=True)
class Turn:
    reply: Reply
    cut: bool
    """Whether it ran out of tokens."""


type Policy = Callable[[list[Message]], Awaitable[Turn | None]]
"""Takes the next turn, given the messages since its last: none at first. None means that no room is left."""


@dataclasses.dataclass(frozen=True)
class Agent:
    engine: Engine
    chat: ChatFormat
    tools: Toolbox
    config: AgentConfig
    users: Users = scripted_user
    """Who answers the agent. By default, the row's `followups`."""

    async def run(self, row: Row, *, seed: Seed, temperature: float = 1.0) -> Trajectory:
        """Plays one episode. Tokens are only appended, so each is trained in the context it was drawn in."""
        config, chat = self.config, self.chat
        messages, schemas = list_tools(
            config.prompt, opening(config.prompt, row), self.tools.schemas_for(row)
        )
        episode = Trajectory(messages=messages)

        async def policy(added: list[Message]) -> Turn | None:
            context = (
                chat.continuation(episode.tokens[-1], added) if added else chat.prompt(messages, schemas)
            )
            room = min(config.max_tokens - len(episode.tokens) - len(context), config.max_turn_tokens)
            if room < 1:
                return None
            episode.add_context(context)
            drawn = await session.generate(episode.tokens, room)
            episode.add_sampled(drawn.tokens, drawn.logprobs, drawn.versions)
            if drawn.routes is not None:
                episode.add_routes(drawn.routes)
            return Turn(chat.parse(drawn.tokens[:-1] if drawn.stopped else drawn.tokens), not drawn.stopped)

        async with self.tools.for_episode() as tools:
            with self.engine.session(seed, temperature) as session:
                return await play(episode, row, policy, self.users(row, seed), tools, config)


async def play(
    episode: Trajectory, row: Row, policy: Policy, user: User, tools: Toolbox, config: AgentConfig
) -> Trajectory:
    """Plays an episode from its opening messages to its end."""

    async def use(index: int, call: Call) -> ToolUse:
        if index >= config.max_calls:
            return failed_use(call.name, call.arguments, f"only {config.max_calls} calls run in a turn")
        if call.error:
            return failed_use(call.name, call.arguments, call.error)
        return await tools.call(call.name, call.arguments, row)

    added: list[Message] = []
    try:
        for number in range(1, config.max_turns + 1):
            if not (turn := await policy(added)):
                return dataclasses.replace(episode, status="length")
            reply = turn.reply
            ids = [f"call_{len(episode.tool_uses) + index}" for index in range(len(reply.calls))]
            episode.messages.append(_as_message(reply, ids))
            episode.drafted_calls += reply.drafted_calls
            if turn.cut:  # No call of a turn that was cut short is run.
                return dataclasses.replace(episode, status="length")

            if not reply.calls:
                if number == config.max_turns or (text := await user(episode)) is None:
                    return episode
                added = [{"role": "user", "content": text}]
            elif number < config.max_turns:
                with meter.span("tools"):
                    uses = await asyncio.gather(*(use(*call) for call in enumerate(reply.calls)))
                episode.tool_uses += uses
                added = [
                    {"role": "tool", "tool_call_id": id_, "content": used.result}
                    for id_, used in zip(ids, uses, strict=True)
                ]
            else:
                break
            episode.messages += added
    except EndpointError as error:
        episode.status = "interrupted"
        return Interrupted(**vars(episode), cause=str(error))
    return dataclasses.replace(episode, status="turns")


def _as_message(reply: Reply, ids: list[str]) -> Message:
    message: Message = {"role": "assistant", "content": reply.content}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for id_, call in zip(ids, reply.calls, strict=True)
        ]
    return message
