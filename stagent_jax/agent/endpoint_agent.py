"""An agent whose model is behind an endpoint, such as the teacher."""

import dataclasses
import re

import numpy as np

from stagent_jax.agent.episode import AgentConfig, Turn, play
from stagent_jax.agent.parsing import Call, Reply
from stagent_jax.envs.prompt import opening
from stagent_jax.envs.toolbox import Toolbox
from stagent_jax.envs.users import Seed, Users, scripted_user
from stagent_jax.llm import Endpoint, EndpointError
from stagent_jax.trajectory import Message, Row, Trajectory

_FULL = re.compile(r"HTTP 4\d\d.*(context.(length|window|size)|prompt is too long)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class EndpointAgent:
    """Plays as `Agent` does, but always sees the tools' full schemas, and has the endpoint's token limits."""

    endpoint: Endpoint
    tools: Toolbox
    config: AgentConfig
    users: Users = scripted_user
    may_say_nothing: bool = False
    """Whether an empty reply is its answer, as it must be for a model under test. If not, it is retried."""

    async def run(self, row: Row, *, seed: Seed, temperature: float | None = None) -> Trajectory:
        """Plays one episode, which has no tokens. If a call to the endpoint fails, it is `Interrupted`.

        The same seed replays the cached turns for as long as the tools repeat their results.
        """
        episode = Trajectory(messages=opening(self.config.prompt, row))
        history = list(episode.messages)  # With the server's own call ids, which some servers check.
        schemas, sample = self.tools.schemas_for(row), np.ravel(seed).tolist()

        async def policy(added: list[Message]) -> Turn | None:
            if calls := history[-1].get("tool_calls"):
                added = [each | {"tool_call_id": call["id"]} for each, call in zip(added, calls, strict=True)]
            history.extend(added)
            try:
                message = await self.endpoint.chat(
                    history,
                    schemas,
                    sample=sample,
                    temperature=temperature,
                    may_be_empty=self.may_say_nothing,
                )
            except EndpointError as error:
                if added and _FULL.search(str(error)):  # Left unscored, rambling would raise the mean.
                    return None
                raise
            history.append(message)
            return _as_turn(message)

        async with self.tools.for_episode() as tools:
            return await play(episode, row, policy, self.users(row, seed), tools, self.config)


def _as_turn(message: Message) -> Turn:
    calls = [Call(**call["function"], error=call.get("error", "")) for call in message.get("tool_calls", ())]
    return Turn(Reply(message.get("reasoning_content", ""), message["content"], calls), "cut" in message)
