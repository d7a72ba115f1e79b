"""The config's held-out queries, played and judged as they are during training."""

from pathlib import Path

from experiments.evaluate.benchmark import digest_of, play_through
from experiments.evaluate.config import EvaluateConfig, reply_fields
from experiments.evaluate.subject import Subject
from stagent_jax.errors import InputError
from stagent_jax.files.digests import contents
from stagent_jax.rollout import Group
from stagent_jax.rollout.heldout import Attempts, attempt, full_figures
from stagent_jax.rollout.intervals import Estimates
from stagent_jax.runs import datasets
from stagent_jax.runs.services import Services


class Tasks:
    name = "tasks"

    def __init__(self, config: EvaluateConfig, services: Services) -> None:
        self._config, self._services, self._rows = config, services, datasets.eval_queries(config)
        if not self._rows:
            raise InputError(
                "There is no held-out query. Set data.eval_queries to a file, and eval.queries above 0."
            )
        datasets.check_tools(self._rows, services.tools, "data.eval_queries")
        self._judge = services.judge_for(config.reward, self._rows)
        reward = config.reward.model_dump(mode="json", exclude={"timeout", "rubric"})
        files = {"rubric": config.reward.rubric, "function": config.reward.function.rpartition(":")[0]}
        self.conditions = {
            "queries": digest_of(self._rows),
            "agent": config.agent.model_dump(mode="json"),
            "tools": config.tools.model_dump(mode="json", include={"servers", "max_result_chars"}),
            "reward": reward | {"judge": reply_fields(config.reward.judge)},
            **{f"the contents of reward.{field}": contents(file) for field, file in files.items()},
            "user": reply_fields(config.user),
            "eval.samples": config.eval.samples,
            "rollout.temperature": config.rollout.temperature,
        }

    def check(self, subject: Subject) -> None:
        shortest = min(self._rows, key=lambda row: len(row["query"]))
        subject.check_room(self._config.agent, self._services.tools, [shortest])

    async def run(self, subject: Subject, folder: Path) -> Estimates:
        config, rows, samples = self._config, self._rows, self._config.eval.samples
        agent = subject.agent(config.agent, self._services.tools, self._services.users)

        async def play(index: int) -> dict[str, Group]:
            heat = config.rollout.temperature
            played = await attempt(agent, self._judge, rows[index], index, samples=samples, temperature=heat)
            return played._asdict()

        at_once = 2 * subject.slots // (samples + 1)  # Some are judged while others fill the slots.
        played = await play_through(config, rows, play, folder / "episodes.jsonl", at_once)
        return full_figures([Attempts(**groups) for groups in played])
