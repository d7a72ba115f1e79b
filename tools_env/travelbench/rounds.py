"""Reads the benchmark's files, and says how the agent is set to each part of them."""

import dataclasses
import random
import re
from pathlib import Path

from stagent_jax.agent import AgentConfig
from stagent_jax.data import read_queries
from stagent_jax.envs.prompt import PromptConfig
from stagent_jax.envs.users import User, Users
from stagent_jax.errors import InputError
from stagent_jax.trajectory import Row, Seed, Trajectory
from tools_env.rows import FIELDS
from tools_env.travelbench import prompts
from tools_env.travelbench.config import TravelBenchConfig

_FILES = {"single_turn": "single_turn.jsonl", "multi_turn": "multi_turn.jsonl", "unsolvable": "unsolve.jsonl"}
_POSITION = re.compile(r"latitude[:：]\s*(-?\d+\.\d+)\s+longitude[:：]\s*(-?\d+\.\d+)")


@dataclasses.dataclass(frozen=True)
class Round:
    """A subtask's queries; or `solvable`, the single-turn ones put as the unsolvable are, as a control."""

    name: str
    rows: list[Row]
    agent: AgentConfig

    @property
    def subtask(self) -> str:
        return "unsolvable" if self.name == "solvable" else self.name


def read_rounds(config: TravelBenchConfig, agent: AgentConfig) -> list[Round]:
    """Every round, chosen or not. `agent` gives the limits on tokens and calls, and how tools are listed."""
    folder = _find(config.folder)
    rows = {subtask: _read(folder / file, config.limit) for subtask, file in _FILES.items()}

    def told(system: str, replies: int) -> AgentConfig:
        prompt = PromptConfig(system=system, tools=agent.prompt.tools, show=("time", "context"))
        return agent.model_copy(update={"prompt": prompt, "max_turns": replies})

    talks = [_with_a_user(row, folder) for row in rows["multi_turn"]]
    return [
        Round("single_turn", rows["single_turn"], told(prompts.SINGLE_TURN, config.steps)),
        Round("multi_turn", talks, told(prompts.MULTI_TURN, config.steps * config.turns)),
        Round("unsolvable", rows["unsolvable"], told(prompts.UNSOLVABLE, 1)),  # Only the first reply counts.
        Round("solvable", rows["single_turn"], told(prompts.UNSOLVABLE, 1)),
    ]


def leaving_after(turns: int, users: Users) -> Users:
    """Users who send at most `turns` messages, the query included."""

    def make(row: Row, seed: Seed) -> User:
        user = users(row, seed)

        async def reply(episode: Trajectory) -> str | None:
            sent = sum(message["role"] == "user" for message in episode.messages)
            return await user(episode) if sent < turns else None

        return reply

    return make


def _find(name: str) -> Path:
    """The repository keeps its files in `datas/`."""
    root = Path(name).expanduser()
    for folder in (root, root / "datas") if name else ():
        if all((folder / file).is_file() for file in _FILES.values()):
            return folder
    raise InputError(
        f"travelbench.folder is {name or 'empty'}, and must be a folder with {', '.join(_FILES.values())}. "
        "Give your copy of github.com/small-xiangcheng/TravelBench, whose data is for non-commercial use."
    )


def _read(path: Path, limit: int) -> list[Row]:
    rows = read_queries(path, FIELDS)
    if 0 < limit < len(rows):  # The files are in order of intent.
        rows = [rows[index] for index in sorted(random.Random(0).sample(range(len(rows)), limit))]
    for row in rows:
        if "time" not in row:
            raise InputError(f"{path}: the query on {row['id']} has no `time`, which the tools need. Add it.")
        if found := _POSITION.search(row.get("context", "")):
            row.setdefault("position", ",".join(found.groups()))
    return rows


def _with_a_user(row: Row, folder: Path) -> Row:
    """A row's `intent` spells out what the user wants. The user knows it, and the agent does not."""
    if not row.get("user_profile"):
        raise InputError(
            f"{folder / _FILES['multi_turn']}: the query on {row['id']} has no `user_profile`. Add it."
        )
    return row | {"followups": [{"text": str(row["intent"])}]} if row.get("intent") else row
