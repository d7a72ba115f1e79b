"""TravelBench as a `Benchmark`, with its tools and the four models around the agent."""

import contextlib
from pathlib import Path
from typing import Any, ClassVar

from absl import logging

from stagent_jax.envs.base import Observation
from stagent_jax.envs.prompt import opening
from stagent_jax.envs.tool_env import ToolEnvs
from stagent_jax.envs.toolbox import Toolbox
from stagent_jax.envs.users import Users, endpoint_users, scripted_user
from stagent_jax.errors import InputError
from stagent_jax.evaluation.benchmark import Benchmark, Headline, Headlines, roll_out_rows
from stagent_jax.evaluation.config import EvaluationConfig, reply_fields
from stagent_jax.evaluation.subject import Subject, as_condition
from stagent_jax.files.digests import digest, digest_of
from stagent_jax.fingerprint import Fingerprinter
from stagent_jax.llm import Endpoint
from stagent_jax.reward import Judge
from stagent_jax.rollout import Group, roll_out
from stagent_jax.rollout.intervals import Estimates
from stagent_jax.runs.services import with_reports
from stagent_jax.trajectory import Row, ToolUse
from tools_env import DataError
from tools_env.config import TOOLS
from tools_env.sandbox import Recordings
from tools_env.travelbench.config import TravelBenchConfig
from tools_env.travelbench.judging import judge_refusal, make_judge
from tools_env.travelbench.rounds import Round, leaving_after, read_rounds
from tools_env.travelbench.scores import estimate_all
from tools_env.travelbench.simulator import simulated_sandbox

_ROLES = ("judge", "meta_judge", "user", "simulator")
_TEMPERATURE = 0.7  # The benchmark's own.
_SIMULATOR_SECONDS = 24 * 3600.0  # A call may queue for its endpoint, which has deadlines of its own.


class TravelBench(Benchmark):
    """Its settings are the config's group `travelbench`. The judge's endpoint takes any role without one."""

    headlines: ClassVar[Headlines] = {
        "travelbench/score": Headline("TravelBench, unofficial", decimals=1),
        "travelbench/single_turn/score": Headline("TravelBench single-turn", decimals=1),
        "travelbench/multi_turn/score": Headline("TravelBench multi-turn", decimals=1),
        "travelbench/unsolvable/score": Headline("TravelBench unsolvable", decimals=1),
        "travelbench/unsolvable/false_refusals": Headline("TravelBench false refusals", is_fault=True),
        "travelbench/cut": Headline("TravelBench replies cut short", is_fault=True),
    }

    def __init__(self, name: str, config: EvaluationConfig) -> None:
        super().__init__(name, config)
        self._settings: TravelBenchConfig = getattr(config, "travelbench", TravelBenchConfig())

    async def open(self, stack: contextlib.AsyncExitStack, workdir: Path) -> None:
        config, settings = self.config, self._settings
        rounds = read_rounds(settings, config.agent)
        self._rounds = [each for each in rounds if each.subtask in settings.subtasks]
        try:
            self._recordings = Recordings(settings.sandbox)
        except DataError as error:
            raise InputError(f"travelbench.sandbox: {error}") from None
        judged = set(settings.subtasks) != {"unsolvable"}
        if judged and not settings.judge.is_set:
            raise InputError(
                "TravelBench needs an LLM judge. Set travelbench.judge.url and travelbench.judge.model, or "
                "travelbench.subtasks=unsolvable."
            )
        fields = {role: role if getattr(settings, role).is_set else "judge" for role in _ROLES}

        def endpoint(field: str) -> Endpoint:
            return Endpoint(getattr(settings, field), f"travelbench.{field}", workdir / "llm")

        tools = config.tools.model_copy(update={"meta": TOOLS.meta})
        if settings.sandbox or settings.simulator.is_set:
            simulator = endpoint(fields["simulator"]) if judged else None
            server = {
                "python": f"{simulated_sandbox.__module__}:{simulated_sandbox.__name__}",
                "kwargs": {"recordings": self._recordings, "simulator": simulator},
            }
            tools = tools.model_copy(update={"servers": {"sandbox": server}, "deadline": _SIMULATOR_SECONDS})
            answered_by: Any = {tool: digest(file) for tool, file in self._recordings.files.items()}
        else:
            answered_by = (fingerprinter := Fingerprinter(workdir)).servers(tools.servers)
            stack.enter_context(fingerprinter.watching())
            if not tools.servers:
                logging.warning("The agent has no tools. Set travelbench.sandbox, or tools.servers.")
            elif judged and tools.servers == TOOLS.servers:
                logging.warning("The tools have the map of Helsinki, not of China. Set travelbench.sandbox.")

        self.conditions = {
            "queries": digest_of([each.rows for each in rounds]),
            "agent": config.agent.model_dump(mode="json", exclude={"prompt", "max_turns"}),
            "the prompts": digest_of([each.agent.prompt.model_dump() for each in rounds]),
            "tools.max_result_chars": tools.max_result_chars,
            "seed": config.seed,
            "travelbench": settings.model_dump(include={"trials", "steps", "turns"})
            | {role: reply_fields(getattr(settings, field)) for role, field in fields.items()},
        }
        opened = {
            field: await stack.enter_async_context(endpoint(field))
            for field in dict.fromkeys(fields[role] for role in _ROLES if judged and role != "simulator")
        }
        self._endpoints = {role: opened[field] for role, field in fields.items() if field in opened}
        self._tools = await stack.enter_async_context(Toolbox(tools))
        if not isinstance(answered_by, dict):
            answered_by = with_reports(answered_by, self._tools, tools).whole or {}
        self.conditions["the sandbox or tools.servers"] = digest_of(answered_by)

    def check(self, subject: Subject) -> None:
        own = self.conditions["travelbench"] | {"temperature": as_condition(self._sampling(subject))}
        self.conditions = self.conditions | {"travelbench": own}
        for each in self._rounds:
            for row in each.rows:
                first = Observation(opening(each.agent.prompt, row), self._tools.schemas_for(row))
                subject.check_room(each.agent, first, f"query {row['id']}")

    async def run(self, subject: Subject, folder: Path) -> Estimates:
        def is_recorded(row: Row, use: ToolUse) -> bool:
            return self._recordings.find(use.name, use.arguments, row["time"]) is not None

        groups = {each.name: await self._run_round(each, subject, folder) for each in self._rounds}
        return estimate_all(groups, is_recorded if self._recordings.files else None)

    def _sampling(self, subject: Subject) -> dict[str, Any]:
        chosen = self._settings.model_dump(include={"temperature"}, exclude_none=True)
        return {"temperature": _TEMPERATURE} | subject.sampling() | chosen

    async def _run_round(self, part: Round, subject: Subject, folder: Path) -> list[Group]:
        settings, agent = self._settings, subject.agent(part.agent, self._envs(part), as_advised=True)
        temperature = self._sampling(subject)["temperature"]

        async def sample(index: int) -> dict[str, Group]:
            row, seed = part.rows[index], (self.config.seed, index)
            return {"sampled": await roll_out(agent, row, settings.trials, seed, temperature)}

        path, at_once = folder / f"{part.name}.jsonl", 2 * subject.slots // settings.trials
        results = await roll_out_rows(self.config, part.rows, sample, path, at_once)
        return [each["sampled"] for each in results]

    def _envs(self, part: Round) -> ToolEnvs:
        endpoints, multi_turn = self._endpoints, part.name == "multi_turn"
        users: Users = scripted_user
        if multi_turn:
            users = leaving_after(self._settings.turns, endpoint_users(endpoints["user"]))
        judge: Judge = judge_refusal
        if part.subtask != "unsolvable":
            judges = endpoints["judge"], endpoints["meta_judge"]
            judge = make_judge(*judges, self._tools.schemas_for, multi_turn=multi_turn)
        return ToolEnvs(self._tools, part.agent.prompt, part.agent.max_turns, users, judge)
