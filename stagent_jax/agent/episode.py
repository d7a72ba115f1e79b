"""The episode loop: the agent takes a turn, the environment answers, and so on until one of them ends it."""

import contextlib
import dataclasses
import json
from collections.abc import Awaitable, Callable

from pydantic import PositiveInt

from stagent_jax import meter
from stagent_jax.agent.parsing import Call, Reply
from stagent_jax.concurrency import UserCodeError
from stagent_jax.envs.base import AsyncEnv, Envs, Observation
from stagent_jax.envs.prompt import PromptConfig
from stagent_jax.envs.tool_env import ToolEnvs
from stagent_jax.envs.toolbox import LostCallError, Toolbox
from stagent_jax.errors import InputError
from stagent_jax.llm import EndpointError
from stagent_jax.settings import Settings
from stagent_jax.trajectory import Message, Row, Schemas, Score, Seed, Status, ToolUse, Trajectory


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


type Policy = Callable[[Trajectory, list[Message], Schemas], Awaitable[Turn | None]]
"""Takes a turn, given the episode, its messages since the last turn, and the tools. None: no room is left."""


def make_env(envs: Envs | Toolbox, config: AgentConfig, row: Row, seed: Seed) -> AsyncEnv:
    """A bare `Toolbox` stands for its `ToolEnv`, with the row's `followups` as the user and no judge."""
    return (ToolEnvs(envs, config.prompt, config.max_turns) if isinstance(envs, Toolbox) else envs)(row, seed)


async def run_episode(
    env: AsyncEnv, policy: contextlib.AbstractContextManager[Policy], config: AgentConfig
) -> Trajectory:
    """Runs an episode and scores it. The policy is held only until its last turn.

    A mistake of the policy's is scored like any other turn. A failure in the user's code, an endpoint or a
    tool server leaves the episode `interrupted` and unscored. Any other is a bug of ours, and is not caught.
    """
    episode = Trajectory()
    try:
        await env.admit()
        with policy as take_turn:
            episode.status = await _take_turns(episode, env, take_turn, config)
        with meter.span("judging"):
            episode.score = await env.score(episode)
    except (UserCodeError, EndpointError, LostCallError) as error:
        episode.status, episode.cause = "interrupted", str(error)
        episode.score = Score.of_failure(error)
    finally:
        await env.close()
    return episode


async def _take_turns(episode: Trajectory, env: AsyncEnv, policy: Policy, config: AgentConfig) -> Status:
    opening = await env.reset()
    added, tools = list(opening.messages), opening.tools
    calls_made = 0
    for _ in range(config.max_turns):
        episode.messages += added
        if not (turn := await policy(episode, added, tools)):
            return "length"
        calls = {f"call_{calls_made + index}": call for index, call in enumerate(turn.reply.calls)}
        calls_made += len(calls)
        episode.messages.append(message := _as_message(turn.reply, calls))
        episode.drafted_calls += turn.reply.drafted_calls
        if turn.cut:
            return "length"

        errors = _call_errors(calls, {tool["function"]["name"] for tool in tools}, config.max_calls)
        written = message.get("tool_calls", [])
        sorted_calls = {
            "tool_calls": [call for call in written if call["id"] not in errors],
            "invalid_tool_calls": [
                call | {"error": errors[call["id"]]} for call in written if call["id"] in errors
            ],
        }
        with meter.span("tools"):
            observation = await env.step(message | sorted_calls)
        episode.step_rewards.append(observation.reward)
        uses = _tool_uses(calls, errors, observation)
        episode.tool_uses += uses.values()
        if observation.done:
            return "answered"
        added = [{"role": "tool", "tool_call_id": id_, "content": use.result} for id_, use in uses.items()]
        if new := [json.dumps(tool, ensure_ascii=False) for tool in observation.tools if tool not in tools]:
            added.append({"role": "user", "content": "\n".join(["You may now also call:", *new])})
        tools = observation.tools or tools
        added += [each for each in observation.messages if each["role"] != "tool"]
    return "turns"


def _as_message(reply: Reply, calls: dict[str, Call]) -> Message:
    message: Message = {"role": "assistant", "content": reply.content}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if calls:
        message["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for id_, call in calls.items()
        ]
    return message


def _call_errors(calls: dict[str, Call], offered: set[str], max_calls: int) -> dict[str, str]:
    """Why each call that cannot run cannot, in words for the model."""
    errors = {}
    for index, (id_, call) in enumerate(calls.items()):
        if index >= max_calls:
            errors[id_] = f"only {max_calls} calls run in a turn"
        elif call.error or call.name not in offered:
            errors[id_] = call.error or f"there is no tool named {call.name[:80]}"
    return errors


def _tool_uses(
    calls: dict[str, Call], errors: dict[str, str], observation: Observation
) -> dict[str, ToolUse]:
    """Pairs the calls with their results, in call order, since a chat template shows no ids."""
    results: dict[str, Message] = {}
    for result in (each for each in observation.messages if each["role"] == "tool"):
        waiting = [id_ for id_ in calls if id_ not in results]
        id_ = result.get("tool_call_id") or next((id_ for id_ in waiting if id_ not in errors), None)
        if id_ not in waiting:
            raise InputError(
                "env.factory: step returned a tool message that answers no call of the turn (its "
                f'tool_call_id is {id_!r}). Return one for each of message["tool_calls"], and all else with '
                'the role "user".'
            )
        results[id_] = result
    if not observation.done and (results or not observation.messages):  # It acted on some calls alone.
        errors = dict.fromkeys(calls, "the call was not run") | errors
    results = {id_: {"content": f"Error: {why}", "is_error": True} for id_, why in errors.items()} | results
    return {
        id_: ToolUse(
            name=call.name, arguments=call.arguments, result=found["content"], ok=not found.get("is_error")
        )
        for id_, call in calls.items()
        if (found := results.get(id_))
    }
