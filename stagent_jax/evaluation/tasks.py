"""The config's held-out rows, rolled out and scored as they are during training."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, ClassVar

from stagent_jax.errors import InputError
from stagent_jax.evaluation.benchmark import Benchmark, Headline, Headlines, roll_out_rows
from stagent_jax.evaluation.config import reply_fields
from stagent_jax.evaluation.subject import Subject
from stagent_jax.files.digests import contents, digest, digest_of
from stagent_jax.plugins import name_of
from stagent_jax.rollout import Group
from stagent_jax.rollout.heldout import Attempts, attempt, estimate_all, means_of
from stagent_jax.rollout.intervals import Estimates
from stagent_jax.runs import datasets
from stagent_jax.runs.services import Services, bears_on_scores, in_dataset, open_services
from stagent_jax.storage.stages import StageFolder
from stagent_jax.trajectory import DATASET, Row


class Tasks(Benchmark):
    headlines: ClassVar[Headlines] = {
        "eval/reward": Headline("reward"),
        "eval/success": Headline("success"),
        "eval/greedy_success": Headline("greedy success"),
        "eval/truncated": Headline("episodes cut short", is_fault=True),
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
        self._services, self.conditions = services, _conditions(services, self._rows)

    def upgrade(self, stage: StageFolder) -> StageFolder:
        """The first release knew code and servers mostly by name. Its episodes hold if all that it recorded
        is the same, it hid none of the servers' settings, and none of the user's files is newer.
        """
        if "tools" not in (old := stage.inputs):
            return stage
        config, function = self.config, name_of(self.config.reward.function)
        recorded = old["tools"], old["reward"]["function"], old["the contents of reward.function"]
        tools = {"servers": config.tools.servers, "max_result_chars": config.tools.max_result_chars}
        modified = max(each.modified for each in self._services.fingerprints.values())
        holds = (
            recorded == (tools, config.reward.function, contents(function.rpartition(":")[0]))
            and modified <= stage.written_at
            and config.tools.meta == type(config).model_fields["tools"].default.meta
            and not config.env.code
        )
        return stage if holds else dataclasses.replace(stage, inputs=old | {"tools.servers": "unknown"})

    def check(self, subject: Subject) -> None:
        for name, opening in self._shortest.items():
            with in_dataset(name):
                subject.check_room(self.config.agent, opening, "the shortest query")

    async def run(self, subject: Subject, folder: Path) -> Estimates:
        config, rows, samples = self.config, self._rows, self.config.eval.samples
        agent, temperature = subject.agent(config.agent, self._envs), config.eval_temperature

        async def roll_out(index: int) -> dict[str, Group]:
            attempts = await attempt(agent, rows[index], index, samples=samples, temperature=temperature)
            return attempts._asdict()

        at_once = 2 * subject.slots // (samples + 1)  # Some are scored while others fill the slots.
        named = [{"id": f"{row[DATASET]}/{row['id']}"} if config.datasets else row for row in rows]
        results = await roll_out_rows(config, named, roll_out, folder / "episodes.jsonl", at_once)
        attempts = [Attempts(**groups) for groups in results]
        self.by_query = list(map(means_of, attempts))
        return estimate_all(attempts, config.eval.pass_at)


def _conditions(services: Services, rows: list[Row]) -> dict[str, Any]:
    config = services.config
    if services.datasets:
        each = {f"datasets.{name}": _conditions(own, its) for name, own, its in services.by_dataset(rows)}
        return {"queries": digest_of(rows), **each}
    uses_rubric = config.reward.judge.is_set and not config.reward.rubric
    reward = config.reward.model_dump(mode="json", exclude={"function", "group", "timeout", "rubric"})
    return {
        **{field: each.whole for field, each in services.fingerprints.items() if bears_on_scores(field)},
        "tools.meta": list(config.tools.meta),
        "the domain's rubric": digest(services.domain.rubric) if uses_rubric else "",
        "queries": digest_of(rows),
        "agent": config.agent.model_dump(mode="json"),
        "tools.max_result_chars": config.tools.max_result_chars,
        "reward": reward | {"judge": reply_fields(config.reward.judge)},
        "the contents of reward.rubric": contents(config.reward.rubric),
        "user": reply_fields(config.user),
        "eval.samples": config.eval.samples,
        "rollout.temperature": config.eval_temperature,
    }
