"""What the benchmarks have in common: a checked plan, and episodes that are kept as they end."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from absl import logging

from experiments.evaluate.config import EvaluateConfig
from experiments.evaluate.subject import Subject
from stagent_jax.data.journal import work_through
from stagent_jax.errors import RunError
from stagent_jax.rollout import Group
from stagent_jax.rollout.intervals import Estimates
from stagent_jax.trajectory import Row


class Benchmark(Protocol):
    """Its settings and files are checked when it is made, and it may then run on several subjects."""

    name: str
    conditions: dict[str, Any]
    """All that its scores follow from, but the subject. If one changes, it starts afresh."""

    def check(self, subject: Subject) -> None:
        """Refuses a subject that could not sit it."""

    async def run(self, subject: Subject, folder: Path) -> Estimates:
        """Goes on from whatever an earlier attempt left in `folder`."""


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


async def play_through(
    config: EvaluateConfig,
    rows: Sequence[Row],
    play: Callable[[int], Awaitable[Mapping[str, Group]]],
    path: Path,
    at_once: int,
) -> list[dict[str, Group]]:
    """The groups that `play` gives for each row's index. A row with an unscored episode is played again."""
    places = {row["id"]: index for index, row in enumerate(rows)}

    async def work(row: Row) -> dict[str, Any]:
        groups = await play(places[row["id"]])
        failure = {"failed": causes[0]} if (causes := _unscored(list(groups.values()))) else {}
        return {"episodes": {kind: list(group.records()) for kind, group in groups.items()}, **failure}

    records = await work_through(
        rows, work, path, at_once=max(2, at_once), max_failures=config.rollout.max_failures
    )
    played = [{kind: Group.of_records(each) for kind, each in one["episodes"].items()} for one in records]
    groups = [group for query in played for group in query.values()]
    if causes := _unscored(groups):
        total = sum(len(group.scores) for group in groups)
        message = f"{len(causes)} of the {total} episodes in {path.name} are unscored. One cause: {causes[0]}"
        if len(causes) == total or len(causes) > config.max_unscored * total:
            raise RunError(f"{message}\nRun again with this --workdir to retry them, or raise max_unscored.")
        logging.warning("%s", message)
    return played


def _unscored(groups: Sequence[Group]) -> list[str]:
    return [score.note or "no reward" for group in groups for score in group.scores if score.reward is None]
