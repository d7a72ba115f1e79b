"""Who may use a street, in which direction and how fast, according to its OpenStreetMap tags."""

import dataclasses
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

_OPEN = frozenset({"yes", "designated", "permissive", "destination", "customers"})
_SHARE_OF_LIMIT = 0.75  # Junctions and bends keep a vehicle's mean speed below the limit.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mode:
    ways: frozenset[str]  # The classes of way that are open unless a tag closes them.
    access_keys: tuple[str, ...]  # The most specific first.
    top_speed: float  # km/h

    @property
    def motorised(self) -> bool:
        return "motor_vehicle" in self.access_keys

    @property
    def oneway_keys(self) -> tuple[str, ...]:
        """The most specific first."""
        return (*(f"oneway:{key}" for key in self.access_keys if key != "access"), "oneway")

    def may_use(self, tags: Tags) -> bool:
        kind = _way_class(tags)
        for key in self.access_keys:
            if key in tags:
                # Only a mode's own tag opens a way of another class, as bicycle=yes does a footway.
                opened = key == self.access_keys[0] and kind in _FOOTWAYS
                return tags[key] in _OPEN and (kind in self.ways or opened)
        return kind in self.ways and (self.motorised or tags.get("motorroad") != "yes")

    def directions(self, tags: Tags) -> tuple[bool, bool]:
        """Whether the way may be followed forwards, and backwards."""
        if "vehicle" not in self.access_keys:
            return True, True
        if not self.motorised and tags.get("cycleway", "").startswith("opposite"):
            return True, True
        implied = tags.get("junction") in ("roundabout", "circular") or tags["highway"] == "motorway"
        oneway = next((tags[key] for key in self.oneway_keys if key in tags), "yes" if implied else "no")
        return oneway not in ("-1", "reverse", "reversible"), oneway not in ("yes", "true", "1", "reversible")

    def speed(self, tags: Tags) -> float:
        """In metres a second."""
        if not self.motorised:
            return self.top_speed / 3.6
        return min(self.top_speed, _SHARE_OF_LIMIT * _speed_limit(tags)) / 3.6


_MOTOR = ("motor_vehicle", "vehicle", "access")
MODES = {
    "walking": Mode(ways=_FOOTWAYS, access_keys=("foot", "access"), top_speed=4.8),
    "bicycling": Mode(ways=_CYCLEWAYS, access_keys=("bicycle", "vehicle", "access"), top_speed=15),
    "driving": Mode(ways=_ROADS, access_keys=("motorcar", *_MOTOR), top_speed=130),
    "motorcycle": Mode(ways=_ROADS, access_keys=("motorcycle", *_MOTOR), top_speed=130),
    "truck": Mode(ways=_ROADS, access_keys=("hgv", "motorcar", *_MOTOR), top_speed=80),
}
WALKING_SPEED = MODES["walking"].speed({})
KEYS = frozenset(
    {"cycleway", "highway", "junction", "maxspeed", "motorroad", "toll"}
    | {key for mode in MODES.values() for key in (*mode.access_keys, *mode.oneway_keys)}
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


def _speed_limit(tags: Tags) -> float:
    if limit := re.fullmatch(r"([1-9]\d{0,2}) ?(mph)?", tags.get("maxspeed", "")):
        return int(limit[1]) * (1.609 if limit[2] else 1)
    return _ROAD_SPEEDS.get(_way_class(tags), 10)
