"""One trial: its commands, and the record of how they ended."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Literal

from experiments.cascade.travel import IMPLIED
from stagent_jax.files.writing import write_json
from stagent_jax.storage.stages import first_change

type Status = Literal["done", "failed", "unfinished"]

_RECORD, _LOG_TAIL = "trial.json", 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    folder: Path
    labels: dict[str, Any]
    seed: int
    commands: list[list[str]]
    """Each is a module and its arguments. They run in turn."""
    identity: dict[str, Any]
    """The fingerprint of its config. If that changes, the trial runs again on the same workdir."""

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def outcome(self) -> tuple[Status, str]:
        """How it last ended, and the cause of a failure."""
        if (last := self.last_run()) and not first_change(IMPLIED | last[0], self.identity):
            return "failed" if last[1] else "done", last[1]
        return "unfinished", ""

    def last_run(self) -> tuple[dict[str, Any], str] | None:
        """The identity that it last ended with, and the cause if it failed."""
        try:
            record = json.loads((self.folder / _RECORD).read_bytes())
            return dict(record["identity"]), str(record["error"] or "")
        except (OSError, ValueError, TypeError, KeyError):
            return None  # Its commands resume, so running them again repeats no work.

    def begin(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / _RECORD).unlink(missing_ok=True)

    def end(self, exit_status: int) -> None:
        error = self._cause(exit_status) if exit_status else ""
        write_json(self.folder / _RECORD, {"error": error, "identity": self.identity})

    def _cause(self, exit_status: int) -> str:
        if exit_status < 0:
            return f"ended by signal {-exit_status}"
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - _LOG_TAIL))
            lines = list(filter(str.strip, file.read().decode(errors="replace").splitlines()))
        start = max((i + 1 for i, line in enumerate(lines) if line.startswith("$ ")), default=0)
        since_start = lines[start:]  # `launch` logs a line with $ before each command.
        told = [line.removeprefix("error: ") for line in since_start if line.startswith("error: ")]
        return (told or since_start or [f"exit status {exit_status}"])[-1]


def as_text(value: Any) -> str:
    """As the command line takes it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
