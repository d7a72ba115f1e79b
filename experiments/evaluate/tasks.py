"""The config's held-out queries, played and judged as they are during training."""

from pathlib import Path

from absl import logging

from experiments import datasets
from experiments.evaluate.benchmark import digest_of, play_through
from experiments.evaluate.config import EvaluateConfig
from experiments.evaluate.subject import Subject, contents, reply_fields
from experiments.services import Services
from stagent_jax.agent.trajectory import Row
from stagent_jax.errors import InputError
from stagent_jax.evaluation import Group
from stagent_jax.evaluation.heldout import Attempts, attempt, full_figures
from stagent_jax.evaluation.intervals import Figures
from tools_env import DataError, other_map


class Tasks:
    name = "tasks"

    def __init__(self, config: EvaluateConfig, services: Services) -> None:
        self._config, self._services, self._rows = config, services, _held_out(config)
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

    async def run(self, subject: Subject, folder: Path) -> Figures:
        config, rows, samples = self._config, self._rows, self._config.eval.samples
        agent = subject.agent(config.agent, self._services.tools, self._services.users)

        async def play(index: int) -> dict[str, Group]:
            heat = config.rollout.temperature
            played = await attempt(agent, self._judge, rows[index], index, samples=samples, temperature=heat)
            return played._asdict()

        at_once = 2 * subject.slots // (samples + 1)  # Some are judged while others fill the slots.
        played = await play_through(config, rows, play, folder / "episodes.jsonl", at_once)
        return full_figures([Attempts(**groups) for groups in played])


def _held_out(config: EvaluateConfig) -> list[Row]:
    """Generated tasks are drawn on the world that the travel server has, so that their answers hold."""
    data, servers = config.data, config.tools.servers.values()
    travel = next((entry for entry in servers if entry.get("python") == "tools_env:create_server"), {})
    world = other_map.changes_to_the_world(travel.get("kwargs", {}))
    if world and not (data.queries or data.eval_queries or data.conversations):
        try:
            rows, left_out = other_map.held_out_tasks(
                world, config.eval.queries, data.families, data.languages
            )
        except DataError as error:
            raise InputError(f"eval.queries or data.families does not suit this map: {error}.") from None
        if left_out:
            logging.warning("This map has no task of the families %s.", ", ".join(left_out))
    else:
        rows = datasets.eval_queries(config)
    if not rows:
        raise InputError(
            "There is no held-out query. Set data.eval_queries to a file, and eval.queries above 0."
        )
    return rows
