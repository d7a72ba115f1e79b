"""The interface that every benchmark has, and rollouts that are saved as they end."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from absl import logging

from stagent_jax.data.journal import work_through
from stagent_jax.envs.toolbox import had_no_reply
from stagent_jax.errors import RunError
from stagent_jax.evaluation.config import EvaluationConfig
from stagent_jax.evaluation.subject import Subject
from stagent_jax.rollout import Group
from stagent_jax.rollout.intervals import Estimates
from stagent_jax.storage.stages import StageFolder
from stagent_jax.trajectory import Row, ToolUse


class Headline(NamedTuple):
    """How a metric is printed and compared."""

    title: str
    decimals: int = 3
    is_fault: bool = False
    """Whether it is a rate of faults, and so better when lower."""


type Headlines = Mapping[str, Headline]


class Benchmark:
    """Subclass it, and list it in `config.benchmarks`. It is opened once, and may score several subjects."""

    headlines: ClassVar[Headlines] = {}
    """The metrics that the tables show. By default, `NAME/score`."""

    def __init__(self, name: str, config: EvaluationConfig) -> None:
        """`name` is its short name, or else its class's in lower case. It names its folder in the workdir."""
        self.name, self.config = name, config
        self.conditions: dict[str, Any] = {}
        """All that its scores depend on, but the subject, as JSON. If a value changes, it starts afresh."""
        self.by_query: list[dict[str, float]] = []
        """`run` may leave each query's metrics here, in a fixed order, for a comparison to pair."""

    def upgrade(self, stage: StageFolder) -> StageFolder:
        """Puts the record of an earlier version into the terms of `conditions`, if its results still hold."""
        return stage

    async def open(self, stack: contextlib.AsyncExitStack, workdir: Path) -> None:
        """Reads and checks its files, and enters its tools and endpoints on `stack`. It writes nothing."""

    def check(self, subject: Subject) -> None:
        """Refuses a subject that it could not score, and sets any conditions that depend on the subject."""

    async def run(self, subject: Subject, folder: Path) -> Estimates:
        """Returns its metrics, and resumes from whatever an earlier attempt left in `folder`."""
        raise NotImplementedError


async def roll_out_rows(
    config: EvaluationConfig,
    rows: Sequence[Row],
    roll_out: Callable[[int], Awaitable[Mapping[str, Group]]],
    path: Path,
    at_once: int,
) -> list[dict[str, Group]]:
    """The groups that `roll_out` gives for each row's index, saved in `path` as they end.

    Rows that are already there are skipped, unless they have a failure or a call that had no reply.
    """
    indices = {row["id"]: index for index, row in enumerate(rows)}

    async def work(row: Row) -> dict[str, Any]:
        groups = await roll_out(indices[row["id"]])
        failure = {"failed": causes[0]} if (causes := _failures(list(groups.values()))) else {}
        return {"episodes": {kind: list(group.records()) for kind, group in groups.items()}, **failure}

    most = config.rollout.max_failures
    records = await work_through(
        rows, work, path, at_once=max(2, at_once), max_failures=most, reusable=_had_replies
    )
    results = [{kind: Group.of_records(each) for kind, each in one["episodes"].items()} for one in records]
    groups = [group for query in results for group in query.values()]
    if causes := _failures(groups):
        total = sum(len(group.scores) for group in groups)
        message = f"{len(causes)} of the {total} episodes in {path.name} are unscored. One cause: {causes[0]}"
        if len(causes) == total or len(causes) > config.max_unscored * total:
            raise RunError(f"{message}\nRun again with this workdir to retry them, or raise max_unscored.")
        logging.warning("%s", message)
    return results


def _failures(groups: Sequence[Group]) -> list[str]:
    return [score.note for group in groups for score in group.scores if score.failed]


def _had_replies(record: dict[str, Any]) -> bool:
    episodes = (episode for group in record["episodes"].values() for episode in group)
    return not any(had_no_reply(ToolUse(**use)) for episode in episodes for use in episode["tool_uses"])
