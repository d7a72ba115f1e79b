"""The config's held-out rows, rolled out and scored as they are during training."""

import contextlib
from pathlib import Path
from typing import Any, ClassVar

from stagent_jax.errors import InputError
from stagent_jax.evaluation.benchmark import Benchmark, Headline, Headlines, roll_out_rows
from stagent_jax.evaluation.config import reply_fields
from stagent_jax.evaluation.fingerprint import digest_of, fingerprint
from stagent_jax.evaluation.subject import Subject
from stagent_jax.files.digests import contents, digest
from stagent_jax.plugins import name_of
from stagent_jax.rollout import Group
from stagent_jax.rollout.heldout import Attempts, attempt, estimate_all
from stagent_jax.rollout.intervals import Estimates
from stagent_jax.runs import datasets
from stagent_jax.runs.services import Services, open_services
from stagent_jax.trajectory import Row


class Tasks(Benchmark):
    headlines: ClassVar[Headlines] = {
        "eval/reward": Headline("reward"),
        "eval/success": Headline("success"),
        "eval/greedy_success": Headline("greedy success"),
        "eval/vetoed": Headline("hallucination rate", is_fault=True),
        "eval/tool_error_rate": Headline("tool error rate", is_fault=True),
        "eval/right_refusals": Headline("right refusals"),
        "eval/wrong_refusals": Headline("wrong refusals", is_fault=True),
    }

    async def open(self, stack: contextlib.AsyncExitStack, workdir: Path) -> None:
        services = await stack.enter_async_context(open_services(self.config, workdir))
        self._rows = datasets.held_out_rows(services)
        if not self._rows:
            raise InputError(
                "There is no held-out query. Set data.eval_queries to a file, and eval.queries above 0."
            )
        self._envs = services.envs_for(self._rows, "data.eval_queries")
        self._shortest = await services.try_out(self._rows)
        self.conditions = _conditions(services, self._rows)

    def check(self, subject: Subject) -> None:
        subject.check_room(self.config.agent, self._shortest, "the shortest query")

    async def run(self, subject: Subject, folder: Path) -> Estimates:
        config, rows, samples = self.config, self._rows, self.config.eval.samples
        agent, temperature = subject.agent(config.agent, self._envs), config.rollout.temperature

        async def roll_out(index: int) -> dict[str, Group]:
            attempts = await attempt(agent, rows[index], index, samples=samples, temperature=temperature)
            return attempts._asdict()

        at_once = 2 * subject.slots // (samples + 1)  # Some are scored while others fill the slots.
        results = await roll_out_rows(config, rows, roll_out, folder / "episodes.jsonl", at_once)
        return estimate_all([Attempts(**groups) for groups in results])


def _conditions(services: Services, rows: list[Row]) -> dict[str, Any]:
    config, function = services.config, services.config.reward.function
    code = {"env.factory": config.env.factory, "reward.function": function, "domain": config.domain}
    servers = {} if config.env.factory else config.tools.servers
    code |= {f"tools.servers.{name}.python": entry.get("python") for name, entry in servers.items()}
    fingerprints = {field: fingerprint(each, field) for field, each in code.items()}
    uses_rubric = config.reward.judge.is_set and not config.reward.rubric

    tools: Any = config.tools.model_dump(mode="json", include={"servers", "max_result_chars"})
    reward: Any = config.reward.model_dump(mode="json", exclude={"timeout", "rubric"})
    reward["judge"] = reply_fields(config.reward.judge)
    # A key that a stored stage lacks is not compared, so these also change a key that every stage has.
    if config.env.factory or not isinstance(function, str):
        reward = digest_of([reward, fingerprints])
    if config.tools.meta != type(config).model_fields["tools"].default.meta:
        tools = digest_of([tools, config.tools.meta])
    return {
        **fingerprints,
        "tools.meta": list(config.tools.meta),
        "the domain's rubric": digest(services.domain.rubric) if uses_rubric else "",
        "queries": digest_of(rows),
        "agent": config.agent.model_dump(mode="json"),
        "tools": tools,
        "reward": reward,
        "the contents of reward.rubric": contents(config.reward.rubric),
        "the contents of reward.function": contents(name_of(function).rpartition(":")[0]),
        "user": reply_fields(config.user),
        "eval.samples": config.eval.samples,
        "rollout.temperature": config.rollout.temperature,
    }
