"""What is true in a solved task: the slots that a wording may fill, read without the judge's code."""

import dataclasses
import datetime
import random
import re
from collections.abc import Callable, Sequence
from typing import Any

from stagent_jax.trajectory import Row, ToolUse


@dataclasses.dataclass(frozen=True)
class Slot:
    kind: str
    value: Any
    """Metres, minutes (since midnight for a `clock`), euros or °C; otherwise text, a count or a date."""
    swaps: tuple[Any, ...] = ()
    """Real values of the results that would be false here."""
    source: str = "tool"
    """`tool`, `user`, or the arithmetic that gives it."""


type Scene = dict[str, Slot]
type Table = list[dict[str, Any]]

_KINDS = {
    "name": "name", "mode": "mode", "day": "date", "fare": "price", "duration": "duration",
    "leaves": "clock", "arrives": "clock", "opens": "clock", "closes": "clock",
    "distance": "distance", "along": "distance", "off": "distance",
    "low": "temperature", "high": "temperature",
}  # fmt: skip
_OPPOSITES = [{"leaves", "arrives"}, {"opens", "closes"}, {"low", "high"}, {"along", "off"}]


def _rows(use: ToolUse) -> list[list[str]]:
    return [line.split(" | ") for line in use.result.splitlines() if " | " in line]


def _metres(text: str) -> int:
    number, unit = text.split()[:2]
    return round(float(number) * (1000 if unit == "km" else 1))


def _minutes(text: str) -> int:
    return sum(int(n) * (60 if unit == "h" else 1) for n, unit in re.findall(r"(\d+) (h|min)", text))


def _clocks(text: str) -> list[int]:
    return [int(hour) * 60 + int(minute) for hour, minute in re.findall(r"(\d\d):(\d\d)", text)]


def _pair(table: Table, first: int, second: int) -> Scene:
    """Two rows of a table as `fare` and `fare2`. Another row or the opposite column is a swap."""
    scene = {}
    for row, suffix in [(table[first], ""), (table[second], "2")]:
        for key, value in row.items():
            swaps = [other[key] for other in table if key in other]
            swaps += [
                row[other] for pair in _OPPOSITES if key in pair for other in sorted(pair) if other in row
            ]
            if key == "name":  # Only a name of which nothing said here is true.
                rest = (other for i, other in enumerate(table) if i not in (first, second))
                swaps = [other[key] for other in rest if not other.items() & row.items()]
            scene[key + suffix] = Slot(_KINDS[key], value, tuple(swaps))
    return scene


def _gap(scene: Scene, key: str) -> Slot:
    first, second = scene[key], scene[f"{key}2"]
    kind = "duration" if first.kind == "clock" else first.kind
    return Slot(kind, second.value - first.value, source="difference")


def _asked(row: Row, argument: str) -> Slot:
    """A place of the task's first call, as the user wrote it."""
    spellings = row["check"]["calls"][0]["arguments"][argument]
    return Slot("text", next((s for s in spellings if s and s in row["query"]), None), source="user")


def _places(row: Row, uses: Sequence[ToolUse], rng: random.Random) -> Scene:
    table: Table = []
    for name, _, distance, _, hours in _rows(uses[0]):
        times = _clocks(hours)
        opening = dict(zip(["opens", "closes"], times, strict=True)) if len(times) == 2 else {}
        table.append({"name": name, "distance": _metres(distance), **opening})
    names = [place["name"] for place in table]
    single = [i for i, name in enumerate(names) if names.count(name) == 1]
    if len(single) < 2:
        return {}
    scene = _pair(table, *sorted(rng.sample(single, 2)))
    radius = Slot("distance", uses[0].arguments.get("radius"), source="user")
    count = Slot("count", len(table), source="count")
    return scene | {"gap": _gap(scene, "distance"), "radius": radius, "count": count}


def _nearest(row: Row, uses: Sequence[ToolUse], rng: random.Random) -> Scene:
    (name, _, straight, *_), (mode, length, duration, *_) = _rows(uses[0])[0], _rows(uses[1])[0]
    return {
        "name": Slot("name", name),
        "origin": _asked(row, "center"),
        "mode": Slot("mode", mode),
        "straight": Slot("distance", _metres(straight), (_metres(length),)),
        "length": Slot("distance", _metres(length), (_metres(straight),)),
        "duration": Slot("duration", _minutes(duration)),
    }


def _modes(row: Row, uses: Sequence[ToolUse], rng: random.Random) -> Scene:
    table: Table = [
        {"mode": r[0], "distance": _metres(r[1]), "duration": _minutes(r[2])} for r in _rows(uses[0])
    ]
    scene = _pair(sorted(table, key=lambda route: route["duration"]), 0, 1)
    return (
        scene
        | {"saved": _gap(scene, "duration")}
        | {key: _asked(row, key) for key in ("origin", "destination")}
    )


def _timetable(row: Row, uses: Sequence[ToolUse], rng: random.Random) -> Scene:
    table: Table = [
        {"name": name, "leaves": _clocks(start)[0], "arrives": _clocks(end)[0]}
        | {"duration": _minutes(duration), "fare": int(fare.split()[0])}
        for use in uses
        for _, name, start, end, duration, fare, *_ in _rows(use)
    ]
    if len(table) < 2:
        return {}
    scene = _pair(table, *sorted(rng.sample(range(len(table)), 2), key=lambda i: table[i]["fare"]))
    people = rng.randint(2, 5)
    return scene | {
        "saved": _gap(scene, "fare"),
        "later": _gap(scene, "leaves"),
        "people": Slot("count", people, source="product"),
        "total": Slot("price", people * scene["fare"].value, source="product"),
        "count": Slot("count", len(table), source="count"),
        "day": Slot("date", datetime.date.fromisoformat(uses[0].arguments["date"]), source="user"),
        "limit": Slot("clock", next(iter(_clocks(row["query"])), None), source="user"),
        "origin": _asked(row, "origin"),
        "destination": _asked(row, "destination"),
    }


def _weather(row: Row, uses: Sequence[ToolUse], rng: random.Random) -> Scene:
    table: Table = []
    for day, _, span, *_ in _rows(uses[0]):
        low, high = map(int, re.findall(r"-?\d+", span))
        table.append({"day": datetime.date.fromisoformat(day), "low": low, "high": high})
    swing = Slot("degrees", table[0]["high"] - table[0]["low"], source="difference")
    return _pair(table, 0, 1) | {"swing": swing, "place": _asked(row, "location")}


def _transit(row: Row, uses: Sequence[ToolUse], rng: random.Random) -> Scene:
    _, distance, duration, leave, steps, *_ = _rows(uses[0])[0]
    ride = re.fullmatch(r"walk (\d+) m; [^;]+ from ([^;]+) to ([^;]+); walk (\d+) m", steps)
    if not ride:
        return {}
    leaves, minutes, walks = _clocks(leave)[0], _minutes(duration), (int(ride[1]), int(ride[4]))
    return {
        "leaves": Slot("clock", leaves),
        "arrives": Slot("clock", leaves + minutes, (leaves,), source="sum"),
        "limit": Slot("clock", _clocks(row["query"])[0], source="user"),
        "duration": Slot("duration", minutes),
        "distance": Slot("distance", _metres(distance), walks),
        "walk": Slot("distance", walks[0], (_metres(distance),)),
        "walk2": Slot("distance", walks[1], (_metres(distance),)),
        "walked": Slot("distance", sum(walks), source="sum"),
        "stop": Slot("name", ride[2], (ride[3],)),
        "stop2": Slot("name", ride[3], (ride[2],)),
        "destination": _asked(row, "destination"),
    }


def _legs(row: Row, uses: Sequence[ToolUse], rng: random.Random) -> Scene:
    routes = {(u.arguments["origin"], u.arguments["destination"]): u for u in uses if "origin" in u.arguments}
    ends = list(routes)
    a, b, c = rng.choice([(a, b, c) for a, b in ends for start, c in ends if start == b and c != a])
    table = [
        {"distance": _metres(r[1]), "duration": _minutes(r[2])} for u in routes.values() for r in _rows(u)
    ]
    scene = _pair(table, ends.index((a, b)), ends.index((b, c)))
    for key in ("distance", "duration"):
        scene[f"total_{key}"] = Slot(key, scene[key].value + scene[f"{key}2"].value, source="sum")
    return scene | {
        key: Slot("text", name, source="user") for key, name in zip("abc", (a, b, c), strict=True)
    }


def _along(use: ToolUse, rng: random.Random) -> Scene:
    table: Table = [{"name": r[0], "along": _metres(r[2]), "off": _metres(r[3])} for r in _rows(use)]
    if len({place["name"] for place in table}) < max(2, len(table)):
        return {}
    if not any(place["off"] for place in table):  # "0 m off" is true of every row, so it is left out.
        table = [{"name": place["name"], "along": place["along"]} for place in table]
    scene = _pair(table, *sorted(rng.sample(range(len(table)), 2)))
    return scene | {"gap": _gap(scene, "along")}


def _chargers(row: Row, uses: Sequence[ToolUse], rng: random.Random) -> Scene:
    (_, distance, duration, *_), scene = _rows(uses[0])[0], _along(uses[1], rng)
    return scene and scene | {
        "distance": Slot("distance", _metres(distance), (scene["along2"].value,)),
        "duration": Slot("duration", _minutes(duration)),
        "destination": _asked(row, "destination"),
    }


def _meeting(row: Row, uses: Sequence[ToolUse], rng: random.Random) -> Scene:
    (name, own), *others = [(r[0], [_metres(d) for d in r[2].split(", ")]) for r in _rows(uses[0])]
    rivals = tuple(other for other, theirs in others if not set(theirs) & set(own))
    scene = {"name": Slot("name", name, rivals), "total": Slot("distance", sum(own), source="sum")}
    for i, (key, origin) in enumerate(zip("abc", uses[0].arguments["origins"], strict=False)):
        scene[key] = Slot("text", origin, source="user")
        scene[f"from_{key}"] = Slot("distance", own[i], (*own, *(theirs[i] for _, theirs in others)))
    return scene


SCENES: dict[str, tuple[str, Callable[[Row, Sequence[ToolUse], random.Random], Scene]]] = {
    "open_nearby": ("places", _places),
    "nearest_then_route": ("nearest", _nearest),
    "faster_mode": ("modes", _modes),
    "flight": ("timetable", _timetable),
    "train": ("timetable", _timetable),
    "train_or_flight": ("timetable", _timetable),
    "weather": ("weather", _weather),
    "transit_trip": ("transit", _transit),
    "itinerary": ("legs", _legs),
    "stop_on_route": ("along", lambda row, uses, rng: _along(uses[0], rng)),
    "electric_trip": ("chargers", _chargers),
    "meeting_place": ("meeting", _meeting),
}
"""For each task family, the table of wordings that fits it, and the reader of its results."""
