"""A benchmark's results, their targets, and the table that shows them."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from stagent_jax.errors import InputError

GIB = 2**30


@dataclasses.dataclass(frozen=True)
class Target:
    of: Literal["ours", "ratio"]
    relation: Literal[">=", "<="]
    bound: float


@dataclasses.dataclass(frozen=True)
class Result:
    work: str
    unit: str
    ours: float
    peer: float | None = None
    """The same metric for what ours is compared with."""
    against: str = ""
    """The peer's name."""
    floor: float | None = None
    """The value if the hardware's measured limits were the only cost."""
    target: Target | None = None
    speedup: bool = False
    """Whether the ratio is the peer's time over ours. Otherwise it is ours over the peer's."""
    note: str = ""

    @property
    def ratio(self) -> float | None:
        if self.peer is None:
            return None
        return self.peer / self.ours if self.speedup else self.ours / self.peer

    @property
    def met(self) -> bool | None:
        """None without a target, or without the peer that the target needs."""
        if not self.target or (value := getattr(self, self.target.of)) is None:
            return None
        return value >= self.target.bound if self.target.relation == ">=" else value <= self.target.bound

    def record(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"ratio": self.ratio, "met": self.met}


def without_targets(results: Sequence[Result]) -> list[Result]:
    """Drops the targets, which hold only at the size and on the hardware that they were set for."""
    return [dataclasses.replace(result, target=None) for result in results]


def has_large_gpu(machine: dict[str, Any]) -> bool:
    """Whether `machine.describe` found a GPU that holds the whole 30B model."""
    return machine["platform"] == "gpu" and machine["device_bytes"] >= 70 * GIB


def writable(flag: str, name: str) -> Path:
    """Returns the path of a report, and refuses one that could not be written."""
    path = Path(name).expanduser()
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"{flag}={name} cannot be written. Give a file in a folder that exists.")
    return path


def scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def rate(count: float, seconds: float | None) -> float | None:
    return None if seconds is None else count / seconds


def table(results: Sequence[Result]) -> str:
    """Returns a Markdown table, with the notes below it."""
    rows = [["Work", "Unit", "Ours", "Peer", "Against", "Floor", "Ratio", "Target", "Verdict"]]
    rows += map(_cells, results)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    notes = [f"- {result.work}: {result.note}" for result in results if result.note]
    return "\n".join([*lines, "", *notes]).rstrip()


def _cells(result: Result) -> list[str]:
    times, target, verdict = "x as fast" if result.speedup else "x", "", ""
    if goal := result.target:
        target = f"{goal.relation} {goal.bound:,g}{times if goal.of == 'ratio' else ' ' + result.unit}"
        verdict = {True: "met", False: "missed", None: "no peer"}[result.met]
    ours, peer, floor, ratio = map(_formatted, (result.ours, result.peer, result.floor, result.ratio))
    against = result.against if peer else ""
    return [result.work, result.unit, ours, peer, against, floor, ratio and ratio + times, target, verdict]


def _formatted(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
