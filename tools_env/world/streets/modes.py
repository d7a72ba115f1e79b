"""Who may use a street, in which direction and how fast, according to its OpenStreetMap tags."""

import dataclasses
import enum
import math
import re
from typing import Literal

from tools_env.world.osm import Tags

Preference = Literal[
    "prefer_highways", "avoid_highways", "avoid_tolls", "prefer_main_roads", "avoid_highways+avoid_tolls"
]

# The speed in km/h of each class of road, where no limit is mapped.
_ROAD_SPEEDS = {
    "motorway": 110,
    "trunk": 90,
    "primary": 60,
    "secondary": 50,
    "tertiary": 40,
    "unclassified": 30,
    "residential": 30,
    "service": 15,
    "living_street": 10,
}
_ROADS = frozenset(_ROAD_SPEEDS)
_HIGHWAYS = frozenset({"motorway", "trunk"})
_MAIN_ROADS = _HIGHWAYS | {"primary", "secondary"}
_CYCLEWAYS = _ROADS - {"motorway"} | {"cycleway", "path", "track"}
_FOOTWAYS = _CYCLEWAYS | {"footway", "pedestrian", "steps", "platform", "corridor", "crossing", "elevator"}

_OPEN = frozenset({"yes", "designated", "official", "permissive", "discouraged", "dismount"})
_NOT_THROUGH = frozenset({"destination", "customers"})
# Who passes each kind of barrier, if its tags do not say. Any other kind stops only motor vehicles.
_BARRIERS = {
    barrier: users
    for users, barriers in {
        ("foot", "vehicle"): "arch border_control bump_gate cattle_grid checkpoint coupure entrance gate "
        "hampshire_gate height_restrictor kerb lift_gate no sally_port sliding_beam sliding_gate swing_gate "
        "toll_booth",
        ("foot",): "full-height_turnstile horse_stile kissing_gate stile turnstile",
        (): "city_wall ditch fence hedge retaining_wall wall",
    }.items()
    for barrier in barriers.split()
}
# A closure at some times, as opposed to one for vehicles of some size.
_SOMETIMES_CLOSED = re.compile(r"\b(no|private|destination|delivery|permit) *@[^<>]*$")
_WALKING = 4.8  # km/h
_SIDES = ("forward", "backward")
_SHARE_OF_LIMIT = 0.75  # Junctions and bends keep a vehicle's mean speed below the limit.


class Access(enum.IntEnum):
    CLOSED = 0
    LAST_RESORT = 1  # It may lead to a destination, but is no way through; or it is closed at times.
    OPEN = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mode:
    ways: frozenset[str]  # The classes of way that are open unless a tag closes them.
    access_keys: tuple[str, ...]  # The most specific first.
    top_speed: float  # km/h
    tonnes: float = 0
    height: float = 0  # metres

    @property
    def is_vehicle(self) -> bool:
        return "vehicle" in self.access_keys

    @property
    def motorised(self) -> bool:
        return "motor_vehicle" in self.access_keys

    @property
    def oneway_keys(self) -> tuple[str, ...]:
        """The most specific first."""
        return (*(f"oneway:{key}" for key in self.access_keys if key != "access"), "oneway")

    def may_use(self, tags: Tags) -> bool:
        """Whether the way is open in either direction, one-way rules aside."""
        return any(self._way_access(tags, side) for side in _SIDES)

    def directions(self, tags: Tags) -> tuple[bool, bool]:
        """Whether one-way rules let the way be followed forwards, and backwards."""
        if not self.is_vehicle:
            return True, True
        if not self.motorised and tags.get("cycleway", "").startswith("opposite"):
            return True, True
        implied = tags.get("junction") in ("roundabout", "circular") or tags["highway"] == "motorway"
        oneway = next((tags[key] for key in self.oneway_keys if key in tags), "yes" if implied else "no")
        return oneway not in ("-1", "reverse", "reversible"), oneway not in ("yes", "true", "1", "reversible")

    def along(self, tags: Tags) -> list[Access]:
        """A way's access forwards, and backwards."""
        sides = zip(_SIDES, self.directions(tags), strict=True)
        return [self._way_access(tags, side) if allowed else Access.CLOSED for side, allowed in sides]

    def through(self, tags: Tags) -> Access:
        """A node's access, such as a gate's or a bollard's."""
        key, access = self._tagged(tags)
        if tags.get("locked") == "yes" and key in (None, "access"):
            return Access.CLOSED
        users = _BARRIERS.get(tags.get("barrier", "no"), ("foot", "bicycle"))
        return access if key or not set(users).isdisjoint(self.access_keys) else Access.CLOSED

    def restriction(self, tags: Tags) -> str:
        """What a relation forbids or demands of this mode, at any time, such as "no_left_turn". Or ""."""
        keys = self.access_keys[:-1]
        exempt = set(re.split(r"\s*[;,]\s*", tags.get("except", "")))
        if exempt & {keys[0], "vehicle", *["motor_vehicle"] * self.motorised}:
            return ""
        if tags.get("type", "").partition(":")[2] not in ("", *keys):
            return ""
        for key in (*(f"restriction:{key}" for key in keys), "restriction"):
            for value in (tags.get(key, ""), tags.get(f"{key}:conditional", "")):
                if sign := re.fullmatch(r"((?:no|only)_\w+(?<!_on_red)|none) *(@[^<>]*)?", value):
                    return sign[1].removeprefix("none")
        return ""

    def _way_access(self, tags: Tags, side: str) -> Access:
        kind, (key, access) = _way_class(tags), self._tagged(tags, side)
        if key in (None, "access"):
            is_open = kind in self.ways and (self.motorised or tags.get("motorroad") != "yes")
        else:  # A tag for the mode opens a way of another class, as bicycle=yes does a footway.
            is_open = kind in self.ways or kind in _FOOTWAYS
        return access if is_open else Access.CLOSED

    def _tagged(self, tags: Tags, side: str = "") -> tuple[str | None, Access]:
        """The most specific of the access keys that the tags have, and what they allow."""
        if _limit(tags.get("maxweight", ""), "t") < self.tonnes:
            return "maxweight", Access.CLOSED
        if _limit(tags.get("maxheight", ""), "m") < self.height:
            return "maxheight", Access.CLOSED
        best = Access.OPEN
        for key in self.access_keys:
            if _SOMETIMES_CLOSED.search(tags.get(f"{key}:conditional", "")):
                best = Access.LAST_RESORT
            value = tags.get(f"{key}:{side}") or tags.get(key, "")
            if values := set(value.replace(" ", "").split(";")) - {"", "unknown"}:
                if values & _OPEN:
                    return key, best
                return key, Access.LAST_RESORT if values & _NOT_THROUGH else Access.CLOSED
        return None, best

    def speed(self, tags: Tags) -> float:
        """In metres a second."""
        if not self.motorised:
            return (_WALKING if tags.get("bicycle") == "dismount" else self.top_speed) / 3.6
        return min(self.top_speed, _SHARE_OF_LIMIT * _speed_limit(tags)) / 3.6


_MOTOR = ("motor_vehicle", "vehicle", "access")
MODES = {
    "walking": Mode(ways=_FOOTWAYS, access_keys=("foot", "access"), top_speed=_WALKING),
    "bicycling": Mode(ways=_CYCLEWAYS, access_keys=("bicycle", "vehicle", "access"), top_speed=15),
    "driving": Mode(ways=_ROADS, access_keys=("motorcar", *_MOTOR), top_speed=130),
    "motorcycle": Mode(ways=_ROADS, access_keys=("motorcycle", *_MOTOR), top_speed=130),
    "truck": Mode(
        ways=_ROADS, access_keys=("hgv", "motorcar", *_MOTOR), top_speed=80, tonnes=7.5, height=3.5
    ),
}
WALKING_SPEED = MODES["walking"].speed({})
NODE_KEYS = frozenset({"barrier"} | {key for mode in MODES.values() for key in mode.access_keys})
"""A node with none of these is open to all."""
KEYS = frozenset(
    {"cycleway", "highway", "junction", "locked", "maxheight", "maxspeed", "maxweight", "motorroad", "toll"}
    | {f"{key}{part}" for key in NODE_KEYS for part in ("", ":forward", ":backward", ":conditional")}
    | {key for mode in MODES.values() for key in mode.oneway_keys}
)
"""The tags that this module reads. Only these are kept."""


def penalty(tags: Tags, preference: Preference | None) -> float:
    """The factor on a way's time when routes are compared. An avoided road is still a last resort."""
    kind = _way_class(tags)
    factors = {
        "avoid_highways": 100 if kind in _HIGHWAYS else 1,
        "avoid_tolls": 100 if tags.get("toll", "no") != "no" else 1,
        "prefer_highways": 1 if kind in _HIGHWAYS else 2,
        "prefer_main_roads": 1 if kind in _MAIN_ROADS else 2,
    }
    return max(factors[wish] for wish in preference.split("+")) if preference else 1


def _way_class(tags: Tags) -> str:
    return tags["highway"].removesuffix("_link")


def _limit(value: str, unit: str) -> float:
    """A limit on weight in tonnes or on height in metres. There is none if it is no number."""
    if feet := re.fullmatch(r"(\d+)'(?: ?(\d+)\")?", value):
        return 0.3048 * (int(feet[1]) + int(feet[2] or 0) / 12)
    number = re.fullmatch(rf"(\d+(?:\.\d+)?) ?({unit}|st|kg|lbs)?", value)
    return (
        float(number[1]) * {"st": 0.907, "kg": 1e-3, "lbs": 4.54e-4}.get(number[2], 1) if number else math.inf
    )


def _speed_limit(tags: Tags) -> float:
    if limit := re.fullmatch(r"([1-9]\d{0,2}) ?(mph)?", tags.get("maxspeed", "")):
        return int(limit[1]) * (1.609 if limit[2] else 1)
    return _ROAD_SPEEDS.get(_way_class(tags), 10)
