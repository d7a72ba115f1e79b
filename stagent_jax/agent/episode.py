"""The episode loop: sample a turn, run its calls, append their results, and sample again."""

import asyncio
import dataclasses
from collections.abc import Sequence

from pydantic import PositiveInt

from stagent_jax.agent.chat import ChatFormat
from stagent_jax.agent.parsing import Call, Reply
from stagent_jax.agent.prompt import PromptConfig, list_tools, opening
from stagent_jax.agent.toolbox import Toolbox, failed_use
from stagent_jax.agent.trajectory import Message, Row, ToolUse, Trajectory
from stagent_jax.agent.user import User, scripted_user
from stagent_jax.sampling import Engine
from stagent_jax.settings import Settings


class AgentConfig(Settings):
    prompt: PromptConfig = PromptConfig()
    thinking: bool = True
    """Whether the model may reason, where its chat template has that switch."""
    max_turns: PositiveInt = 10
    """The most turns that the model takes in an episode."""
    max_tokens: PositiveInt = 4096
    """The longest episode, with its prompt and tool results. Each sampler slot holds this many."""
    max_turn_tokens: PositiveInt = 2048
    """The most tokens that the model writes in one turn."""
    max_calls: PositiveInt = 8
    """The most calls that run in one turn; the rest get an error."""


@dataclasses.dataclass(frozen=True)
class Agent:
    engine: Engine
    chat: ChatFormat
    tools: Toolbox
    config: AgentConfig

    async def run(
        self, row: Row, *, seed: int | Sequence[int], temperature: float = 1.0, user: User | None = None
    ) -> Trajectory:
        """Plays one episode. Tokens are only appended, so each is trained in the context it was drawn in.

        Unless `user` is given, the user says what the row's `followups` hold, if anything.
        """
        async with self.tools.for_episode() as tools:
            agent = dataclasses.replace(self, tools=tools)
            return await agent._play(row, seed, temperature, user or scripted_user(row))

    async def _play(self, row: Row, seed: int | Sequence[int], temperature: float, user: User) -> Trajectory:
        config = self.config
        messages, schemas = list_tools(
            config.prompt, opening(config.prompt, row), self.tools.schemas_for(row)
        )
        episode, context = Trajectory(messages=messages), self.chat.prompt(messages, schemas)

        with self.engine.session(seed, temperature) as session:
            for turn in range(1, config.max_turns + 1):
                room = min(config.max_tokens - len(episode.tokens) - len(context), config.max_turn_tokens)
                if room < 1:
                    return dataclasses.replace(episode, status="length")
                episode.add_context(context)
                drawn = await session.generate(episode.tokens, room)
                episode.add_sampled(drawn.tokens, drawn.logprobs, drawn.versions)

                reply = self.chat.parse(drawn.tokens[:-1] if drawn.stopped else drawn.tokens)
                ids = [f"call_{len(episode.tool_uses) + index}" for index in range(len(reply.calls))]
                episode.messages.append(_as_message(reply, ids))
                episode.drafted_calls += reply.drafted_calls
                if not drawn.stopped:  # No call of a turn that was cut short is run.
                    return dataclasses.replace(episode, status="length")

                if not reply.calls:
                    if turn == config.max_turns or (text := await user(episode)) is None:
                        return episode
                    added = [{"role": "user", "content": text}]
                elif turn < config.max_turns:
                    uses = await asyncio.gather(*(self._use(*call, row) for call in enumerate(reply.calls)))
                    episode.tool_uses += uses
                    added = [
                        {"role": "tool", "tool_call_id": id_, "content": use.result}
                        for id_, use in zip(ids, uses, strict=True)
                    ]
                else:
                    break
                episode.messages += added
                context = self.chat.continuation(drawn.tokens[-1], added)
        return dataclasses.replace(episode, status="turns")

    async def _use(self, index: int, call: Call, row: Row) -> ToolUse:
        if index >= self.config.max_calls:
            return failed_use(call.name, call.arguments, f"only {self.config.max_calls} calls run in a turn")
        if call.error:
            return failed_use(call.name, call.arguments, call.error)
        return await self.tools.call(call.name, call.arguments, row)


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
