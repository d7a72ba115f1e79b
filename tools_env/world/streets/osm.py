"""Reads streets from an OpenStreetMap file, and cuts them at their junctions."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import osmium
from osmium.osm import Way

from tools_env.errors import DataError
from tools_env.world.osm import Tags, reading
from tools_env.world.streets.modes import KEYS
from tools_env.world.streets.paths import odometer, spans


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


def read_sections(path: Path) -> Sections:
    ids: list[int] = []
    coordinates: list[tuple[float, float]] = []
    runs = []
    kinds: dict[tuple[tuple[str, str], ...], int] = {}
    with reading(path):
        ways = osmium.FileProcessor(path).with_locations().with_filter(osmium.filter.KeyFilter("highway"))
        for way in ways:
            if isinstance(way, Way):
                kind = kinds.setdefault(tuple(sorted((k, v) for k, v in way.tags if k in KEYS)), len(kinds))
                for run in unbroken_runs(way):
                    runs.append((len(run), kind))
                    ids += [node.ref for node in run]
                    coordinates += [(node.lat, node.lon) for node in run]
    if not runs:
        raise DataError(f"{path}: it has no streets. Give an extract that keeps highways and their nodes.")
    return _cut(np.array(ids), np.array(coordinates), *np.array(runs).T, tags=list(map(dict, kinds)))


def unbroken_runs(way: Way) -> Iterator[list[osmium.osm.NodeRef]]:
    """A clipped file lacks some of a way's nodes."""
    for present, group in itertools.groupby(way.nodes, lambda node: node.location.valid()):
        if present and len(run := list(group)) > 1:
            yield run


def _cut(
    ids: np.ndarray, points: np.ndarray, lengths: np.ndarray, kinds: np.ndarray, *, tags: list[Tags]
) -> Sections:
    """Cuts runs of nodes, which lie end to end in `ids` and `points`, wherever a node is shared."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    _, first_use, node, uses = np.unique(ids, return_index=True, return_inverse=True, return_counts=True)
    is_end = (np.diff(run, prepend=-1) != 0) | (np.diff(run, append=-1) != 0)
    cuts = np.flatnonzero(is_end | (uses[node] > 1))
    ends = np.column_stack([cuts[:-1], cuts[1:]])[run[cuts[:-1]] == run[cuts[1:]]]
    vertices = spans(*ends.T)
    steps = ends[:, 1] - ends[:, 0]
    lasts = np.cumsum(steps + 1) - 1
    return Sections(
        points=points[vertices],
        nodes=first_use[node[vertices]],
        odometer=odometer(points[vertices]),
        bounds=np.column_stack([lasts - steps, lasts]),
        junctions=np.unique(node[ends], return_inverse=True)[1],
        kinds=kinds[run[ends[:, 0]]],
        tags=tags,
    )
