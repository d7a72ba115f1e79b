"""TravelBench, with its tools and the four models around the agent."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from absl import logging

from experiments.evaluate.benchmark import digest_of, play_through
from experiments.evaluate.config import EvaluateConfig, reply_fields
from experiments.evaluate.subject import Subject
from stagent_jax.agent import Toolbox, ToolsConfig
from stagent_jax.config import Config
from stagent_jax.envs.users import Users, endpoint_users, scripted_user
from stagent_jax.errors import InputError
from stagent_jax.files.digests import digest
from stagent_jax.llm import Endpoint, EndpointConfig
from stagent_jax.reward import Judge
from stagent_jax.rollout import Group, play_group
from stagent_jax.rollout.intervals import Estimates
from stagent_jax.trajectory import Row, ToolUse
from tools_env import DataError, travelbench
from tools_env.sandbox import Recordings

_ROLES = ("judge", "meta_judge", "user", "simulator")
_SIMULATOR_SECONDS = 24 * 3600.0  # A call may queue for its endpoint, which has deadlines of its own.


@dataclasses.dataclass
class TravelBench:
    name = "travelbench"

    conditions: dict[str, Any]
    config: EvaluateConfig
    rounds: list[travelbench.Round]
    tools: Toolbox
    recordings: Recordings
    endpoints: dict[str, Endpoint]

    def check(self, subject: Subject) -> None:
        for each in self.rounds:
            subject.check_room(each.agent, self.tools, each.rows)

    async def run(self, subject: Subject, folder: Path) -> Estimates:
        def is_recorded(row: Row, use: ToolUse) -> bool:
            return self.recordings.find(use.name, use.arguments, row["time"]) is not None

        played = {each.name: await self._play(each, subject, folder) for each in self.rounds}
        return travelbench.figures(played, is_recorded if self.recordings.files else None)

    async def _play(self, part: travelbench.Round, subject: Subject, folder: Path) -> list[Group]:
        settings, talks = self.config.travelbench, part.name == "multi_turn"
        users: Users = scripted_user
        if talks:
            users = travelbench.leaving_after(settings.turns, endpoint_users(self.endpoints["user"]))
        if part.subtask == "unsolvable":
            judge: Judge = travelbench.judge_refusal
        else:
            judges = self.endpoints["judge"], self.endpoints["meta_judge"]
            judge = travelbench.make_judge(*judges, self.tools.schemas_for, multi_turn=talks)
        agent = subject.agent(part.agent, self.tools, users)

        async def play(index: int) -> dict[str, Group]:
            row, seed = part.rows[index], (self.config.seed, index)
            return {
                "sampled": await play_group(agent, judge, row, settings.trials, seed, settings.temperature)
            }

        path, at_once = folder / f"{part.name}.jsonl", 2 * subject.slots // settings.trials
        return [each["sampled"] for each in await play_through(self.config, part.rows, play, path, at_once)]


@contextlib.asynccontextmanager
async def open_travelbench(config: EvaluateConfig, cache: Path) -> AsyncIterator[TravelBench]:
    """The judge's endpoint also plays each role that has none of its own. Replies are kept in `cache`."""
    settings = config.travelbench
    rounds = travelbench.read_rounds(settings, config.agent)
    try:
        recordings = Recordings(settings.sandbox)
    except DataError as error:
        raise InputError(f"travelbench.sandbox: {error}") from None
    judged = set(settings.subtasks) != {"unsolvable"}
    if judged and not settings.judge.is_set:
        raise InputError(
            "TravelBench needs an LLM judge. Set travelbench.judge.url and travelbench.judge.model, or "
            "travelbench.subtasks=unsolvable."
        )
    fields = {role: role if getattr(settings, role).is_set else "judge" for role in _ROLES}
    roles = {role: getattr(settings, field) for role, field in fields.items()}
    if settings.sandbox or settings.simulator.is_set:
        simulator = roles["simulator"].model_copy(update={"cache": roles["simulator"].cache or str(cache)})
        tools = _sandbox(config, recordings, simulator if judged else None, fields["simulator"])
        answered_by: Any = {tool: digest(file) for tool, file in recordings.files.items()}
    else:
        tools, answered_by = config.tools, config.tools.model_dump(mode="json")["servers"]
        if judged and tools.servers == Config.model_fields["tools"].default.servers:
            logging.warning("The tools have the map of Helsinki, not of China. Set travelbench.sandbox.")

    conditions = {
        "queries": digest_of([each.rows for each in rounds]),
        "agent": config.agent.model_dump(mode="json", exclude={"prompt", "max_turns"}),
        "the prompts": digest_of([each.agent.prompt.model_dump() for each in rounds]),
        "the sandbox or tools.servers": digest_of(answered_by),
        "tools.max_result_chars": tools.max_result_chars,
        "seed": config.seed,
        "travelbench": settings.model_dump(include={"trials", "temperature", "steps", "turns"})
        | {role: reply_fields(endpoint) for role, endpoint in roles.items()},
    }
    async with contextlib.AsyncExitStack() as stack:
        opened = {
            field: await stack.enter_async_context(Endpoint(roles[field], f"travelbench.{field}", cache))
            for field in dict.fromkeys(fields[role] for role in _ROLES if judged and role != "simulator")
        }
        endpoints = {role: opened[field] for role, field in fields.items() if field in opened}
        toolbox = await stack.enter_async_context(Toolbox(tools))
        chosen = [each for each in rounds if each.subtask in settings.subtasks]
        yield TravelBench(conditions, config, chosen, toolbox, recordings, endpoints)


def _sandbox(
    config: Config, recordings: Recordings, simulator: EndpointConfig | None, field: str
) -> ToolsConfig:
    arguments = {"folder": recordings, "simulator": simulator, "field": f"travelbench.{field}"}
    server = {"python": "experiments.evaluate.sandbox:create_server", "kwargs": arguments}
    return config.tools.model_copy(update={"servers": {"sandbox": server}, "deadline": _SIMULATOR_SECONDS})
