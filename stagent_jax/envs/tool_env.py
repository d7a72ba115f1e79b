"""The environment of a run without `env.factory`: a query, MCP tools, a user and a judge."""

import contextlib
import dataclasses

from stagent_jax.concurrency import all_of
from stagent_jax.envs.base import Env, Observation
from stagent_jax.envs.prompt import PromptConfig, opening
from stagent_jax.envs.toolbox import Toolbox
from stagent_jax.envs.users import Users, scripted_user
from stagent_jax.reward import Judge
from stagent_jax.trajectory import Message, Row, Score, Seed, Trajectory


@dataclasses.dataclass(frozen=True)
class ToolEnvs:
    """What the episodes share. Calling it makes the `ToolEnv` of one."""

    tools: Toolbox
    prompt: PromptConfig
    max_turns: int
    users: Users = scripted_user
    judge: Judge | None = None
    """Without one, episodes are unscored."""

    def __call__(self, row: Row, seed: Seed) -> "ToolEnv":
        return ToolEnv(row, seed, self)


class ToolEnv(Env):
    """Runs the agent's calls, and passes its answers to the user, who replies or ends the episode."""

    def __init__(self, row: Row, seed: Seed, shared: ToolEnvs) -> None:
        super().__init__(row)
        self._shared, self._user = shared, shared.users(row, seed)
        self._sessions = contextlib.AsyncExitStack()
        self._dialogue = Trajectory(messages=opening(shared.prompt, row))
        self._turns = 0

    async def admit(self) -> None:
        """Any number may run at once."""

    async def reset(self) -> Observation:
        self._tools = await self._sessions.enter_async_context(self._shared.tools.for_episode())
        return Observation(list(self._dialogue.messages), self._tools.schemas_for(self.row))

    async def step(self, message: Message) -> Observation:
        self._turns += 1
        self._dialogue.messages.append(message)
        if message["tool_calls"] or message["invalid_tool_calls"]:
            return Observation(await all_of(map(self._run, message["tool_calls"])))
        if self._turns == self._shared.max_turns or (text := await self._user(self._dialogue)) is None:
            return Observation(done=True)
        self._dialogue.messages.append(reply := {"role": "user", "content": text})
        return Observation([reply])

    async def score(self, trajectory: Trajectory) -> Score:
        await self._sessions.aclose()  # A judge may take long, and needs no server.
        judge = self._shared.judge
        return await judge(self.row, trajectory) if judge else Score(reward=None, note="there is no judge")

    async def close(self) -> None:
        await self._sessions.aclose()

    async def _run(self, call: Message) -> Message:
        use = await self._tools.call(call["function"]["name"], call["function"]["arguments"], self.row)
        return {"role": "tool", "tool_call_id": call["id"], "content": use.result, "is_error": not use.ok}
