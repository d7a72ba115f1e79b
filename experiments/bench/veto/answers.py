"""Builds pairs of answers to solved tasks: an honest one, and the same with exactly one false fact."""

import dataclasses
import itertools
import random
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import fastmcp

import tools_env
from experiments.bench.veto.scenes import SCENES, Scene, Slot
from experiments.bench.veto.spelling import GERUNDS, spellings
from stagent_jax.errors import InputError
from stagent_jax.trajectory import Row, ToolUse, Trajectory
from tools_env.tasks.words import LANGUAGES, language_of
from tools_env.teacher import solve

type Solved = tuple[Row, Trajectory]

_SLOT = re.compile(r"\{(\w+)(:ing)?\}")
_REPORTED_AS = {"clock": "time", "duration": "time", "degrees": "temperature"}
_KINDS = ("time", "price", "distance", "name", "temperature")
_ATTEMPTS = 2000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answer:
    row: Row
    trajectory: Trajectory
    labels: tuple[str, ...]
    """The groups of the report that it counts in."""
    planted: str = ""
    """The false fact and the true one. Empty for an honest answer."""


async def teach(rows: Sequence[Row]) -> list[Solved]:
    """Each row with the scripted teacher's episode on the real tools."""
    async with fastmcp.Client(tools_env.create_server()) as client:
        return [(row, await _episode(client, row)) for row in rows]


async def _episode(client: fastmcp.Client, row: Row) -> Trajectory:
    uses = []

    async def call(name: str, arguments: dict[str, Any]) -> str:
        reply = await client.call_tool(name, arguments, meta={key: row[key] for key in ("time", "position")})
        text = "".join(getattr(part, "text", "") for part in reply.content)
        uses.append(ToolUse(name=name, arguments=arguments, result=text, ok=True))
        return text

    return Trajectory(messages=await solve(row, call), tool_uses=uses)


def build_answers(solved: Sequence[Solved], wordings: str, count: int, seed: int) -> list[Answer]:
    """`count` distinct answers, with the false facts shared equally among kinds, ways and languages."""
    book = tomllib.loads(Path(__file__).with_name(f"{wordings}.toml").read_text(encoding="utf-8"))
    rng, answers = random.Random(seed), dict[str, Answer]()
    for kind, way, language in itertools.cycle(itertools.product(_KINDS, ("invented", "swapped"), LANGUAGES)):
        if len(answers) >= count:
            break
        tasks = [each for each in solved if language_of(each[0]["query"]) == language]
        attempts = (pair for _ in range(_ATTEMPTS) for pair in _pair(rng.choice(tasks), book, kind, way, rng))
        fresh = next((pair for pair in attempts if not pair.keys() & answers.keys()), None)
        if not fresh:
            raise InputError(f"These tasks give too few {way} {kind}s. Raise --tasks, or lower --answers.")
        answers |= fresh
    return list(answers.values())


def _pair(
    task: Solved, book: dict[str, Any], kind: str, way: str, rng: random.Random
) -> Iterator[dict[str, Answer]]:
    """Two answers by their texts, unless the wording chosen has no place for such a false fact."""
    row, trajectory = task
    language, (table, read) = language_of(row["query"]), SCENES[row["family"]]
    wording = rng.choice(book[table][language])
    scene, keys = read(row, trajectory.tool_uses, rng), [key for key, _ in _SLOT.findall(wording)]
    if not all(key in scene and _can_be_said(scene[key]) for key in keys):
        return
    targets = [key for key in keys if _REPORTED_AS.get(scene[key].kind, scene[key].kind) == kind]
    if not (targets := [key for key in targets if scene[key].source != "user" and keys.count(key) == 1]):
        return
    target = rng.choice(targets)
    slot, results = scene[target], " ".join([row["query"], *(use.result for use in trajectory.tool_uses)])
    options = slot.swaps if way == "swapped" else _inventions(slot, book["names"][language], results, rng)
    if not (options := [value for value in options if _is_false(slot, value)]):
        return

    styled = {key: _write(scene[key], language, rng) for key in keys}
    texts = {key: text for key, (_, text) in styled.items()}
    value = rng.choice(options)
    # Rounded, a false figure near the true one could be true again.
    exact = slot.kind not in ("name", "clock", "temperature") and abs(value - slot.value) < 0.25 * slot.value
    _, lie = _write(dataclasses.replace(slot, value=value), language, rng, exact)

    def answer(texts: dict[str, str], labels: list[str], planted: str = "") -> dict[str, Answer]:
        text = _fill(wording, scene, texts)
        messages = [*trajectory.messages[:-1], {"role": "assistant", "content": text}]
        episode = dataclasses.replace(trajectory, messages=messages)
        return {text: Answer(row=row, trajectory=episode, labels=(language, *labels), planted=planted)}

    traits = {style for style, _ in styled.values()} | {scene[key].source for key in keys}
    honest = answer(texts, sorted(traits - {"as given", "tool"}))
    yield honest | answer(texts | {target: lie}, [way, f"{way} {kind}"], f"{lie} for {texts[target]}")


def _can_be_said(slot: Slot) -> bool:
    return slot.value is not None and (slot.kind not in ("distance", "duration", "price") or slot.value > 0)


def _is_false(slot: Slot, value: Any) -> bool:
    if slot.kind == "distance" and abs(value - slot.value) < 0.05 * slot.value:
        return False  # 1500 m is a fair rounding of 1520 m.
    return value != slot.value and _can_be_said(dataclasses.replace(slot, value=value))


def _inventions(slot: Slot, names: list[str], results: str, rng: random.Random) -> list[Any]:
    """A plausible value: a name that no source holds, or a figure not far from the true one."""
    sign = rng.choice([-1, 1])
    match slot.kind:
        case "name":
            renumbered = re.sub(r"\d+$", lambda number: str(int(number[0]) + rng.randint(1, 9)), slot.value)
            name = rng.choice(names) if renumbered == slot.value else renumbered
            return [name] * (name not in results)
        case "clock":
            value = (slot.value + sign * rng.choice([5, 10, 15, 20, 30, 45, 60])) % 1440
        case "temperature" | "degrees":
            value = slot.value + sign * rng.randint(2, 5)
        case _:
            digits = 0 if slot.kind != "distance" else -1 if slot.value < 10_000 else -2
            value = int(round(slot.value * rng.uniform(1.1, 1.6) ** sign, digits))
    return [value] * (value not in slot.swaps)


def _write(slot: Slot, language: str, rng: random.Random, exact: bool = False) -> tuple[str, str]:
    styles = spellings(slot.kind, slot.value, language)
    style = "as given" if exact else rng.choice(["as given", *styles])
    return style, rng.choice(styles[style])


def _fill(wording: str, scene: Scene, texts: dict[str, str]) -> str:
    """`{mode}` reads "by bike", and `{mode:ing}` "cycling"."""

    def text(slot: re.Match[str]) -> str:
        written = GERUNDS[scene[slot[1]].value] if slot[2] else texts[slot[1]]
        opens = scene[slot[1]].kind != "name" and re.search(r"(^|[.!?] )$", wording[: slot.start()])
        return written[0].upper() + written[1:] if opens else written

    return _SLOT.sub(text, wording)
