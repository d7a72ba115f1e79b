"""A run's readable record: `metrics.jsonl`, TensorBoard events and `trajectories/`."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tensorboardX

from stagent_jax.errors import InputError
from stagent_jax.evaluation import Group
from stagent_jax.files.writing import json_line, write_lines


class Logs:
    """Opens the record for a run that starts after `step`.

    What a former attempt logged past that step is removed, since those steps are about to run again.
    """

    def __init__(self, folder: Path, step: int) -> None:
        self.folder = folder
        self._metrics, self._trajectories = folder / "metrics.jsonl", folder / "trajectories"
        first_new = step + 1 if step else 0
        self.rows = [row for row in _read_rows(self._metrics) if row["step"] < first_new]
        write_lines(self._metrics, self.rows)
        self._trajectories.mkdir(exist_ok=True)
        for path in self._trajectories.iterdir():
            if (name := re.fullmatch(r"(?:train|eval|greedy)-(\d+)\.jsonl", path.name)) and int(
                name[1]
            ) >= first_new:
                path.unlink()
        self._tensorboard = tensorboardX.SummaryWriter(str(folder), purge_step=first_new)

    def write_metrics(self, step: int, figures: dict[str, float]) -> None:
        row = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        self.rows.append({"step": step, **row})
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(json_line(self.rows[-1]))
        for name, value in row.items():
            if value is not None:
                self._tensorboard.add_scalar(name, value, step)

    def evaluations(self) -> list[dict[str, Any]]:
        return list(filter(_is_evaluation, self.rows))

    def forget_evaluation(self, step: int) -> None:
        self.rows = [row for row in self.rows if not (row["step"] == step and _is_evaluation(row))]
        write_lines(self._metrics, self.rows)

    def write_episodes(self, kind: str, step: int, groups: Iterable[Group]) -> None:
        """Stores the `train`, `eval` or `greedy` episodes of a step."""
        records = (
            {"step": step, "group": index, **record}
            for index, group in enumerate(groups)
            for record in group.records()
        )
        write_lines(_episodes_file(self.folder, kind, step), records)

    def close(self) -> None:
        self._tensorboard.close()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    return _read_rows(folder / "metrics.jsonl")


def read_episodes(folder: Path, kind: str, step: int) -> list[dict[str, Any]]:
    return _read_rows(_episodes_file(folder, kind, step))


def _is_evaluation(row: dict[str, Any]) -> bool:
    return any(name.startswith("eval/") for name in row)


def _episodes_file(folder: Path, kind: str, step: int) -> Path:
    return folder / "trajectories" / f"{kind}-{step:06d}.jsonl"


def _read_rows(path: Path) -> list[dict[str, Any]]:
    *lines, _torn = path.read_bytes().split(b"\n") if path.exists() else [b""]
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows.append(json.loads(line))
            int(rows[-1]["step"])
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path}:{number} is not a row that a run wrote. Remove that line.") from error
    return rows
