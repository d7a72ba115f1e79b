"""A driver's side of its talk with `harnesses.py`.

The job is JSON on standard input. `check` refuses what cannot run, and calls no model. `run` works in the
current folder, and leaves `scores.json`: each metric's value, from 0 to 1, and its number of questions.
Among the metrics are `score` and `unscored`. The model's address is that of `relay.py`, which sets the
sampling and the limit on tokens, whatever a harness sends.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

Job = dict[str, Any]
Scores = dict[str, tuple[float, int]]


def main(check: Callable[[Job], None], run: Callable[[Job], Scores]) -> None:
    job = json.load(sys.stdin)
    check(job)
    if sys.argv[1] == "run":
        Path("scores.json").write_text(json.dumps(run(job), indent=2))


def refuse(message: str) -> NoReturn:
    sys.exit(f"refused: {message}")


def need_run_code(job: Job, what: str) -> None:
    if not job["run_code"]:
        refuse(f"{what} would run code that the model writes. Set general.run_code=true, in a container.")


def keep_lines(path: Path, wanted: Callable[[dict[str, Any]], bool]) -> list[dict[str, Any]]:
    """Rids a harness's file of what a kill tore and what is not `wanted`, so that it is asked for again."""
    kept: list[dict[str, Any]] = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            kept += filter(wanted, [json.loads(line)])
        except ValueError:
            continue
    write_lines(path, kept)
    return kept


def write_lines(path: Path, rows: list[dict[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text("".join(json.dumps(row) + "\n" for row in rows))
    partial.replace(path)
