"""Reads streets from an OpenStreetMap file, and cuts them at their junctions."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import osmium
from osmium.osm import Node, Relation, Way

from tools_env.errors import DataError
from tools_env.world.osm import Tags, reading
from tools_env.world.streets.modes import KEYS, NODE_KEYS
from tools_env.world.streets.paths import odometer, spans


class Restriction(NamedTuple):
    """A turn restriction's tags, and the ids of its members."""

    tags: Tags
    from_ways: list[int]
    via_nodes: list[int]
    via_ways: list[int]
    to_ways: list[int]


class Sections(NamedTuple):
    """Each stretch of street between two junctions, as a run of consecutive vertices.

    A search visits only the junctions, which in hill country are a twentieth of the vertices.
    """

    points: np.ndarray  # [vertex, (lat, lon)]
    nodes: np.ndarray  # [vertex]: a junction is a vertex of each of its sections, but one node.
    odometer: np.ndarray  # [vertex]: two vertices of one section are their difference apart, in metres.
    bounds: np.ndarray  # [section, (first, last)]: its vertices.
    junctions: np.ndarray  # [section, (first, last)]: its junctions, numbered from 0.
    kinds: np.ndarray  # [section]: its index in `tags`.
    tags: list[Tags]
    ways: np.ndarray  # [section]: the id of its way.
    junction_ids: np.ndarray  # [junction]: the id of its node, in ascending order.
    barriers: dict[int, Tags]  # The junctions that may stop some mode.
    restrictions: list[Restriction]


def read_sections(path: Path) -> Sections:
    ids: list[int] = []
    coordinates: list[tuple[float, float]] = []
    runs = []
    kinds: dict[tuple[tuple[str, str], ...], int] = {}
    barriers: dict[int, Tags] = {}
    restrictions = []
    with reading(path):
        wanted = osmium.filter.KeyFilter("highway", "type", "restriction", *NODE_KEYS)
        for item in osmium.FileProcessor(path).with_locations().with_filter(wanted):
            if isinstance(item, Way) and "highway" in item.tags:
                kind = kinds.setdefault(tuple(sorted((k, v) for k, v in item.tags if k in KEYS)), len(kinds))
                for run in unbroken_runs(item):
                    runs.append((len(run), kind, item.id))
                    ids += [node.ref for node in run]
                    coordinates += [(node.lat, node.lon) for node in run]
            elif isinstance(item, Node) and _may_bar(tags := dict(item.tags)):
                barriers[item.id] = tags
            elif isinstance(item, Relation) and any(tag.k.startswith("restriction") for tag in item.tags):
                restrictions.append(_restriction(item))
    if not runs:
        raise DataError(f"{path}: it has no streets. Give an extract that keeps highways and their nodes.")
    return _cut(
        np.array(ids), np.array(coordinates), np.array(runs), list(map(dict, kinds)), barriers, restrictions
    )


def unbroken_runs(way: Way) -> Iterator[list[osmium.osm.NodeRef]]:
    """A clipped file lacks some of a way's nodes."""
    for present, group in itertools.groupby(way.nodes, lambda node: node.location.valid()):
        if present and len(run := list(group)) > 1:
            yield run


def _may_bar(tags: Tags) -> bool:
    """A crossing's access tags say who may cross the street, and a shop's or a stop's who may use it."""
    is_beside = "crossing" in tags or tags.get("highway") in ("crossing", "traffic_signals", "bus_stop")
    is_beside |= tags.get("amenity", "parking_entrance") != "parking_entrance" or "public_transport" in tags
    return tags.get("barrier", "kerb") != "kerb" or not (is_beside or NODE_KEYS.isdisjoint(tags))


def _restriction(relation: Relation) -> Restriction:
    def ids(role: str, kind: str) -> list[int]:
        return [member.ref for member in relation.members if (member.role, member.type) == (role, kind)]

    return Restriction(
        dict(relation.tags), ids("from", "w"), ids("via", "n"), ids("via", "w"), ids("to", "w")
    )


def _cut(
    ids: np.ndarray,
    points: np.ndarray,
    runs: np.ndarray,
    tags: list[Tags],
    barriers: dict[int, Tags],
    restrictions: list[Restriction],
) -> Sections:
    """Cuts runs of nodes, which lie end to end in `ids` and `points`, at each shared node or rule."""
    lengths, kinds, ways = runs.T
    ruled = [*barriers, *(node for restriction in restrictions for node in restriction.via_nodes)]
    run = np.repeat(np.arange(len(lengths)), lengths)
    _, first_use, node, uses = np.unique(ids, return_index=True, return_inverse=True, return_counts=True)
    is_end = (np.diff(run, prepend=-1) != 0) | (np.diff(run, append=-1) != 0)
    cuts = np.flatnonzero(is_end | (uses[node] > 1) | np.isin(ids, ruled))
    ends = np.column_stack([cuts[:-1], cuts[1:]])[run[cuts[:-1]] == run[cuts[1:]]]
    vertices = spans(*ends.T)
    steps = ends[:, 1] - ends[:, 0]
    lasts = np.cumsum(steps + 1) - 1
    junction_ids, junctions = np.unique(ids[ends], return_inverse=True)
    return Sections(
        points=points[vertices],
        nodes=first_use[node[vertices]],
        odometer=odometer(points[vertices]),
        bounds=np.column_stack([lasts - steps, lasts]),
        junctions=junctions,
        kinds=kinds[run[ends[:, 0]]],
        tags=tags,
        ways=ways[run[ends[:, 0]]],
        junction_ids=junction_ids,
        barriers={
            number: barriers[id_] for number, id_ in enumerate(junction_ids.tolist()) if id_ in barriers
        },
        restrictions=restrictions,
    )
